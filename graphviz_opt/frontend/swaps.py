"""Puts stand-ins into the objects that hold a function's state, and takes them out again."""

import collections
import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import namespaces
from .foreign import Log
from .location import Mentions
from .recording import Choices, Recording
from .script import PLAIN, Script

MISSING = object()
Entries = dict[Any, Any]
Spell = Callable[[Any, str], str]  # from a value and its path to an expression in the script


class Holder:
    """`original` has the entries that are watched, and `given` what the function found there."""

    def __init__(self, target: Any, variable: str, path: str) -> None:
        self.target, self.variable, self.path = target, variable, path
        self.original: Entries = {}
        self.given: Entries = {}
        self.final: Entries = {}

    def entries(self) -> Mapping[Any, Any]:
        raise NotImplementedError

    def put(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def path_of(self, key: Any) -> str:
        return f"{self.path}.{key}" if self.path else str(key)

    def restore(self) -> None:
        """Put back what was there, and keep in `final` what the function left."""
        now = self.entries()
        self.final = {key: now.get(key, MISSING) for key in self.original}
        for key, value in self.original.items():
            if self.final[key] is not value:
                self.put(key, value)

    def changes(self) -> Entries:
        return {k: v for k, v in self.final.items() if v is not self.given.get(k, MISSING)}

    def stores(self, script: Script, spell: Spell) -> Iterator[str]:
        """The lines that make the same changes."""
        for key, value in self.changes().items():
            new = None if value is MISSING else spell(value, self.path_of(key))
            yield self.store(script, script.constant(key), new)

    def fetch(self, script: Script, key: str) -> str:
        return f"{self.variable}[{key}]"

    def store(self, script: Script, key: str, value: str | None) -> str:
        return f"{self.variable}[{key}] = {value}" if value else f"{self.variable}.pop({key}, None)"


class Namespace(Holder):
    """An object's `__dict__`, or a module's globals. Only the names in use are watched."""

    def __init__(self, target: Any, variable: str, path: str) -> None:
        super().__init__(target, variable, path)
        self.keys = set(self.entries())

    def entries(self) -> Mapping[Any, Any]:
        entries: Entries = self.target
        return entries

    def added(self) -> list[Any]:
        return [key for key in self.entries() if key not in self.keys]

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            del self.target[key]
        else:
            self.target[key] = value


class ClassNamespace(Namespace):
    def entries(self) -> Mapping[Any, Any]:
        entries: Entries = vars(self.target)
        return entries

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            type.__delattr__(self.target, key)
        else:
            type.__setattr__(self.target, key, value)

    def store(self, script: Script, key: str, value: str | None) -> str:
        arguments = [script.constant(self.target), key, *([value] if value else [])]
        return script.call(type.__setattr__ if value else type.__delattr__, arguments)


class Slots(Holder):
    """Attributes outside a `__dict__`: `__slots__`, a closure's cell, a function's defaults."""

    def __init__(self, target: Any, variable: str, path: str, names: Iterable[str]) -> None:
        super().__init__(target, variable, path)
        self.names = list(names)

    def entries(self) -> Mapping[Any, Any]:
        return {name: slot(self.target, name) for name in self.names}

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            object.__delattr__(self.target, key)
        else:
            object.__setattr__(self.target, key, value)

    def path_of(self, key: Any) -> str:
        return self.path if key == "cell_contents" else super().path_of(key)

    def fetch(self, script: Script, key: str) -> str:
        name = script.names[key]
        if name in ("cell_contents", "__defaults__") and self.original[name] is not MISSING:
            return f"{self.variable}.{name}"
        return script.call(slot, [self.variable, key])

    def store(self, script: Script, key: str, value: str | None) -> str:
        arguments = [self.variable, key, *([value] if value else [])]
        return script.call(object.__setattr__ if value else object.__delattr__, arguments)


def slot(target: Any, name: str) -> Any:
    try:
        return object.__getattribute__(target, name)
    except (AttributeError, ValueError):
        return MISSING


class Container(Holder):
    """A dict, list, deque or set, watched whole. A subclass's own methods are passed over."""

    def __init__(self, target: Any, variable: str, path: str) -> None:
        super().__init__(target, variable, path)
        self.base = base_of(target)
        self.original = dict(self.entries())

    def entries(self) -> Mapping[Any, Any]:
        if issubclass(self.base, dict):
            return dict(self.base.items(self.target))
        items = self.base.__iter__(self.target)
        return dict.fromkeys(items) if self.base is set else dict(enumerate(items))

    def put(self, key: Any, value: Any) -> None:
        self.base.__setitem__(self.target, key, value)

    def path_of(self, key: Any) -> str:
        return f"{self.path}[{key!r}]" if type(key) in (str, int) else f"{self.path}[...]"

    def restore(self) -> None:
        self.final = dict(self.entries())
        are_same = map(operator.is_, self.final.values(), self.original.values())
        if not (self._keeps_keys(exactly=True) and all(are_same)):
            refill(self.target, self.original.items())

    def _keeps_keys(self, exactly: bool) -> bool:
        keys = list(self.final) if exactly else list(self.final)[: len(self.original)]
        return keys == list(self.original)

    def stores(self, script: Script, spell: Spell) -> Iterator[str]:
        def pair(key: Any, value: Any) -> tuple[str, str]:
            return spell(key, self.path), spell(value, self.path_of(key))

        if not self._keeps_keys(exactly=not issubclass(self.base, dict)):
            pairs = (f"({', '.join(pair(*entry))})" for entry in self.final.items())
            yield script.call(refill, [self.variable, f"[{', '.join(pairs)}]"])
        elif self.base is not set:
            for entry in self.changes().items():
                yield script.call(self.base.__setitem__, [self.variable, *pair(*entry)])


def base_of(container: Any) -> Any:
    return next(
        (k for k in (OrderedDict, dict, list, deque, set) if isinstance(container, k)), None
    )


def refill(container: Any, entries: Iterable[tuple[Any, Any]]) -> None:
    base = base_of(container)
    base.clear(container)
    for key, value in entries:
        if issubclass(base, dict):
            base.__setitem__(container, key, value)
        elif base is set:
            base.add(container, key)
        else:
            base.append(container, value)


_MOST_GUARDED_SINGLY = 64  # plain items in a container. A larger one is compared as a whole.
_CONSTRUCTORS = {"__init__", "__post_init__", "__new__"}

Visit = Callable[[Any, str, str, bool], Any]  # see `State.visit`


class Swaps:
    """Of objects and modules, it watches only the names that the code seen so far mentions."""

    def __init__(self, recording: Recording, visit: Visit) -> None:
        self.script, self.choices, self.visit = recording.script, recording.choices, visit
        self.holders: list[Holder] = []
        self.mentions = Mentions()
        self.constructed: set[type] = set()  # the classes that the code may call
        self._unfilled: collections.deque[tuple[Holder, bool]] = collections.deque()
        self._objects: list[tuple[Namespace, bool]] = []  # and whether to watch every attribute
        self._modules: dict[int, tuple[Namespace, Mentions]] = {}

    def watch_all(self, holder: Holder, is_argument: bool = False) -> None:
        self.holders.append(holder)
        self._unfilled.append((holder, is_argument))

    def watch_attributes(self, holder: Namespace, every_one: bool = False) -> None:
        self.holders.append(holder)
        self._objects.append((holder, every_one))

    def watch_globals(self, names: dict[str, Any], used: Mentions | None = None) -> None:
        """For code that uses them, or without it for a module that is reached as an object."""
        if id(names) not in self._modules:
            self._modules[id(names)] = Namespace(names, self.script.constant(names), ""), Mentions()
            self.holders.append(self._modules[id(names)][0])
        holder, so_far = self._modules[id(names)]
        if used is None:
            self._objects.append((holder, False))
        else:
            so_far.update(used)
            self.mentions.update(used)

    def settle(self) -> None:
        """Each function that is found names more attributes, which may hold more functions."""
        progress = None
        while self._unfilled or progress != self._progress():
            progress = self._progress()
            while self._unfilled:
                self._fill(*self._unfilled.popleft())
            for module, used in list(self._modules.values()):
                others = [key for key in module.keys if used.any_global and not _is_special(key)]
                for key in sorted({*used.globals, *others} - module.original.keys()):
                    self._swap(module, key)
            for holder, every_one in list(self._objects):
                for key in [key for key in holder.entries() if key not in holder.original]:
                    if key in holder.keys and self._is_watched(holder, key, every_one):
                        self._swap(holder, key)
        for module, used in self._modules.values():
            _shadow_builtins(module, used)

    def restore(self) -> None:
        """Undo every swap, and whatever the function did to the holders."""
        for holder, every_one in self._objects:
            for key in holder.added():
                if self._is_watched(holder, key, every_one):
                    holder.original.setdefault(key, MISSING)
        for module, used in self._modules.values():
            for key in module.added() if used.any_global else ():
                module.original.setdefault(key, MISSING)
        for each in reversed(self.holders):
            each.restore()

    def replacements(self) -> Iterator[tuple[str, Any, Any]]:
        """Each path that the function stored to, with what it found there and what it left."""
        containers = {id(h.target): h for h in self.holders if isinstance(h, Container)}

        def pairs(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
            if old is new:
                return
            holder = containers.get(id(old._real if isinstance(old, Log) else old))
            if type(old) is type(new) is tuple and len(old) == len(new):
                for at, both in enumerate(zip(old, new, strict=True)):
                    yield from pairs(f"{path}[{at}]", *both)
            elif holder and type(new) is type(holder.target) and holder.base is not set:
                entries = Container(new, "", "").original
                for key in holder.given if entries.keys() == holder.given.keys() else ():
                    yield from pairs(holder.path_of(key), holder.given[key], entries[key])
            else:
                yield path, old, new

        for holder in self.holders:
            for key, new in holder.changes().items():
                yield from pairs(holder.path_of(key), holder.given.get(key, MISSING), new)

    def guard_attribute_counts(self) -> None:
        """An attribute that appears later may be one that the code asks for."""
        for holder, _ in self._objects:
            if id(holder.target) not in self._modules:
                self.script.guard(f"len({holder.variable}) == {len(holder.entries())}")

    def _progress(self) -> int:
        return sum(1 + len(holder.original) for holder in self.holders)

    def _is_watched(self, holder: Namespace, key: Any, every_one: bool) -> bool:
        used = self.mentions
        if not _is_special(key):
            return every_one or used.any_attribute or key in used.attributes
        if key in _CONSTRUCTORS:
            copies_itself = "type" in used.called or "__class__" in used.attributes
            is_made = isinstance(holder.target, type) and holder.target in self.constructed
            return is_made or copies_itself or key in used.attributes
        return isinstance(holder, ClassNamespace) and callable(holder.entries().get(key))

    def _swap(self, holder: Holder, key: Any) -> None:
        value = holder.original[key] = holder.entries().get(key, MISSING)
        name = self.script.constant(key)
        if value is MISSING and isinstance(holder, Namespace):
            self.script.guard(f"{name} not in {holder.variable}")
            return
        if isinstance(value, classmethod):
            self.constructed.add(holder.target)
        self._give(holder, key, self.script.read(holder.fetch(self.script, name)))

    def _give(self, holder: Holder, key: Any, variable: str, is_argument: bool = False) -> None:
        value = holder.original[key]
        stand_in = holder.given[key] = self.visit(value, variable, holder.path_of(key), is_argument)
        if stand_in is not value:
            holder.put(key, stand_in)

    def _fill(self, holder: Holder, is_argument: bool) -> None:
        script = self.script
        if not isinstance(holder, Container):
            for key in holder.entries():
                self._swap(holder, key)
        elif holder.base is set or _is_table(holder, self.choices):
            holder.given = dict(holder.original)
            contents = script.constant(holder.base(holder.target))
            script.guard(f"{script.call(holder.base.__eq__, [holder.variable, contents])} is True")
        else:
            is_mapping = issubclass(holder.base, dict)
            if is_mapping:
                self._guard_keys(holder)
            listing = holder.base.values if is_mapping else holder.base.__iter__
            items = script.unpack(script.call(listing, [holder.variable]), len(holder.original))
            for key, variable in zip(holder.original, items, strict=True):
                self._give(holder, key, variable, is_argument)

    def _guard_keys(self, holder: Container) -> None:
        script, keys = self.script, list(holder.original)
        listed = script.read(f"[*{script.call(holder.base.keys, [holder.variable])}]")
        if PLAIN.issuperset(map(type, keys)):
            script.guard(f"{listed} == {script.constant(keys)}")
            return
        for key, variable in zip(keys, script.unpack(listed, len(keys)), strict=True):
            script.guard_value(variable, key)
            if hasattr(key, "__dict__"):  # the function may look into it, or reach it another way
                self.visit(key, variable, f"{holder.path}.key", False)


def _is_table(holder: Container, choices: Choices) -> bool:
    """A long run of plain values, such as a vocabulary, that has not been seen to change."""
    values = list(holder.original.values())
    if len(values) <= _MOST_GUARDED_SINGLY or not PLAIN.issuperset(map(type, values)):
        return False
    if choices.latest.setdefault(f"{holder.path}[]", values) != values:
        choices.vary(f"{holder.path}[0]")
    return not choices.varies(f"{holder.path}[0]") and all(value == value for value in values)


def _shadow_builtins(module: Namespace, used: Mentions) -> None:
    for name, stand_in in namespaces.BUILTINS.items():
        if name in used.globals and name not in module.keys:
            given = stand_in if used.may_replace(name) else MISSING
            if module.given.get(name, MISSING) is not given:
                module.put(name, given)
                module.given[name] = given


def _is_special(key: Any) -> bool:
    return type(key) is str and key.startswith("__") and key.endswith("__")
