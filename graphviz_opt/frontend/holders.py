"""The objects that hold state, behind one interface: read an entry, replace it, put it back."""

import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .script import Script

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
