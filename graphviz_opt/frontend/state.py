"""Everything that a function can reach: its arguments, `self`, closures and the globals it names.

For the length of a trace, each array, list and generator among them is swapped for a stand-in, and
the script learns where to find it and what to guard. Afterwards all of it is put back, and the
differences are the function's stores.
"""

import argparse
import collections
import enum
import functools
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Spec

from . import namespaces
from .foreign import Foreign, Log, Sink, is_sink
from .holders import MISSING, ClassNamespace, Container, Holder, Namespace, Slots, base_of
from .mentions import Mentions, is_users, is_users_class, mentions
from .proxy import Proxy
from .randomness import Stream, is_generator
from .recording import Reach, Recording
from .script import same
from .standins import (
    Number,
    StateArray,
    checked_spec,
    guard_contents,
    is_traceable_array,
    is_traceable_number,
)
from .values import Source

MOST_OBJECTS = 200_000
_MOST_GUARDED_SINGLY = 64  # plain items in a container. A larger one is compared as a whole.
_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
_RECORDS = (
    types.SimpleNamespace, argparse.Namespace, threading.local,
    collections.UserDict, collections.UserList, collections.ChainMap,
)  # fmt: skip
_CONSTRUCTORS = {"__init__", "__post_init__", "__new__"}
_THREADING = ("threading", "_thread", "concurrent")


class State:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.script, self.choices = recording, recording.script, recording.choices
        self.mentions = Mentions()
        self.holders: list[Holder] = []
        self.logs: list[Log] = []
        self.foreign: list[Foreign] = []
        self.numbers: dict[str, Any] = {}  # by path
        self.sightings: collections.Counter[int] = collections.Counter()
        self._seen: dict[int, tuple[Any, str, Any]] = {}  # an object, its variable, its stand-in
        self._by_stand_in: dict[int, tuple[Any, str, Any]] = {}
        self._unfilled: collections.deque[tuple[Holder, bool]] = collections.deque()
        self._attributes: list[tuple[Namespace, bool]] = []  # and whether to watch every one
        self._modules: dict[int, tuple[Namespace, Mentions]] = {}
        self._classes: dict[type, ClassNamespace] = {}
        self._constructed: set[type] = set()
        self._instances: dict[type, list[str]] = collections.defaultdict(list)

    def see(self, value: Any, variable: str, path: str, is_argument: bool = False) -> Any:
        """What the function gets in place of a value, which the script holds in `variable`."""
        stand_in = self._visit(value, variable, path, is_argument)
        self._settle()
        return stand_in

    def see_constant(self, value: Any, path: str) -> Any:
        if namespaces.is_library_function(value) and not _owner_of(value):
            return namespaces.for_library(value)
        if type(value) in _PLAIN or isinstance(value, types.ModuleType):
            return self._visit(value, self.script.constant(value), "", False)
        return self.see(value, self.script.constant(value), path)

    def variable_of(self, item: Any) -> str | None:
        """Where the script holds an object that was there before the call, or its stand-in."""
        found = self._by_stand_in.get(id(item)) or self._seen.get(id(item))
        return found and found[1]

    def original_of(self, item: Any) -> Any:
        return (self._by_stand_in.get(id(item)) or self._seen[id(item)])[0]

    def restore(self) -> None:
        """Undo every swap, and whatever the function did to the holders."""
        for holder, watches_all in self._attributes:
            for key in holder.added():
                if self._watches(holder, key, watches_all):
                    holder.original.setdefault(key, MISSING)
        for holder, used in self._modules.values():
            for key in holder.added() if used.any_global else ():
                holder.original.setdefault(key, MISSING)
        for holder in reversed(self.holders):
            holder.restore()

    def replacements(self) -> Iterator[tuple[str, Any, Any]]:
        """Each path that the function stored to, with what it found there and what it left."""
        given = {id(h.target): h for h in self.holders if isinstance(h, Container)}

        def pairs(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
            if old is new:
                return
            holder = given.get(id(old._real if isinstance(old, Log) else old))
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

    def guard_structure(self, has_stores: bool) -> None:
        """An attribute may appear, and two objects may turn out to be one."""
        for holder, _ in self._attributes:
            if id(holder.target) not in self._modules:
                self.script.guard(f"len({holder.variable}) == {len(holder.entries())}")
        for kind, variables in self._instances.items():
            if len(variables) > 1 and (has_stores or not issubclass(kind, dict | list)):
                ids = ", ".join(f"id({variable})" for variable in variables)
                self.script.guard(f"len({{{ids}}}) == {len(variables)}")

    # Each kind of value

    def _visit(self, value: Any, variable: str, path: str, is_argument: bool) -> Any:
        if isinstance(value, Proxy):  # a trace inside a trace
            value = value._real
        if is_traceable_number(value) and path:
            return self._number(value, variable, path, is_argument)
        if type(value) in _PLAIN or value is MISSING:
            self.script.guard_value(variable, value)
            return value
        self.sightings[id(value)] += 1
        if id(value) in self._seen and not isinstance(value, tuple | types.MethodType):
            _, first, stand_in = self._seen[id(value)]
            if variable != first:
                self.script.guard(f"{variable} is {first}")
            return stand_in
        if len(self._seen) > MOST_OBJECTS:
            raise Error(
                f"The function can reach more than {MOST_OBJECTS:,} objects, which is the limit:"
                f" {path} is one of them. Stack long lists of arrays into one array."
            )
        self._seen[id(value)] = (value, variable, value)  # for whatever leads back to it
        stand_in = self._object(value, variable, path, is_argument)
        self._seen[id(value)] = self._by_stand_in[id(stand_in)] = (value, variable, stand_in)
        return stand_in

    def _number(self, value: Any, variable: str, path: str, is_argument: bool) -> Any:
        choices, self.numbers[path] = self.choices, value
        if not choices.is_snapshot and not same(choices.latest.setdefault(path, value), value):
            choices.varying.add(family(path))
        varies = family(path) in choices.varying or (is_argument and type(value) is not int)
        if not varies or path in choices.fixed or choices.reach is not Reach.EVERYTHING:
            self.script.guard_value(variable, value)
            return value
        self.script.guard_type(variable, type(value))
        if type(value) is int:
            self.script.guard(f"{-(2**63)} <= {variable} < {2**63}")
        return Number(value, self.recording, Source(path, variable, value, may_fix=True), {path})

    def _object(self, value: Any, variable: str, path: str, is_argument: bool) -> Any:
        recording, script, kind = self.recording, self.script, type(value)
        if isinstance(value, types.ModuleType | type):
            script.guard_identity(variable, value)
            return (
                self._module(value)
                if isinstance(value, types.ModuleType)
                else self._class(value, path)
            )
        script.guard_type(variable, kind)
        if is_argument and isinstance(value, Spec | np.ndarray | np.generic):
            if isinstance(value, Spec):
                raise Error("A Spec can be traced, but a call needs an array")
            checked_spec(path, value)
        if is_traceable_array(value):
            return self._array(value, variable, path, is_argument)
        if is_generator(value):
            self._instances[kind].append(variable)
            return Stream(value, recording, path, variable)
        if is_users_class(kind):
            self._class(kind, path, is_named=False)
        if isinstance(value, tuple | slice):
            return self._tuple(value, variable, path, is_argument)
        if (callee := self._callable(value, variable, path)) is not MISSING:
            return callee
        if base_of(value):
            self._instances[kind].append(variable)
            if kind in (list, collections.deque) and self.choices.reach is Reach.EVERYTHING:
                return self._log(value, variable, path, is_argument)
            self._hold(Container(value, variable, path), is_argument)
            if hasattr(value, "__dict__") and vars(value) is not value:
                self._instance(value, variable, path)
        elif _is_record(value):
            self._instances[kind].append(variable)
            self._instance(value, variable, path)
        elif is_sink(value):
            return Sink(value, recording, path)
        elif kind.__hash__ not in (None, object.__hash__):  # by convention, it never changes
            script.guard_value(variable, value)
        elif kind is object or kind.__module__.startswith((*_THREADING, "graphviz_opt")):
            script.guard_identity(variable, value)
        else:
            self.foreign.append(Foreign(value, recording, variable, path))
            return self.foreign[-1]
        return value

    def _array(self, array: Any, variable: str, path: str, is_argument: bool) -> Any:
        if self.choices.reach is Reach.WEIGHTS and not is_argument and array.dtype.kind != "f":
            return guard_contents(self.recording, variable, array)
        may_fix = not is_argument or self.choices.is_one_off
        return StateArray(array, self.recording, Source(path, variable, array, may_fix))

    def _tuple(self, value: Any, variable: str, path: str, is_argument: bool) -> Any:
        if isinstance(value, slice):
            items = (value.start, value.stop, value.step)
            parts = self.script.read(f"{variable}.start, {variable}.stop, {variable}.step")
            return slice(*self._tuple(items, parts, path, False))
        names = self.script.unpack(variable, len(value))
        labels = [f".{name}" for name in getattr(value, "_fields", ())] or [
            f"[{i}]" for i in range(len(value))
        ]
        items = [
            self._visit(item, name, path + label, is_argument)
            for item, name, label in zip(value, names, labels, strict=True)
        ]
        return (
            value
            if all(a is b for a, b in zip(items, value, strict=True))
            else tuple.__new__(type(value), items)
        )

    def _log(self, value: Any, variable: str, path: str, is_argument: bool) -> Log:
        def on_read() -> None:
            self._hold(Container(value, variable, path), is_argument)
            self._settle()

        self.logs.append(Log(value, self.recording, variable, path, on_read))
        return self.logs[-1]

    def _instance(self, value: Any, variable: str, path: str) -> None:
        """A library's code is not read, so it may use any attribute."""
        bases = [base for base in type(value).__mro__ if base.__module__ not in ("abc", "typing")]
        if (
            hasattr(type(value), "__dict__")
            and type(value).__dictoffset__
            or isinstance(value, threading.local)
        ):
            holder = Namespace(vars(value), self.script.read(f"{variable}.__dict__"), path)
            self.holders.append(holder)
            self._attributes.append((holder, not all(map(is_users_class, bases[:-1]))))
        slots = [
            name
            for base in filter(is_users_class, bases)
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType)
        ]
        if slots:
            self._hold(Slots(value, variable, path, slots))

    def _class(self, kind: type, path: str, is_named: bool = True) -> Any:
        if is_named:
            self._constructed.update(kind.__mro__)
        for base in filter(is_users_class, kind.__mro__):
            if base not in self._classes:
                self._seen.setdefault(id(base), (base, self.script.constant(base), base))
                self._classes[base] = ClassNamespace(
                    base, self.script.constant(vars(base)), base.__name__
                )
                self.holders.append(self._classes[base])
                self._attributes.append((self._classes[base], False))
        return namespaces.for_class(kind) if is_named and self.mentions.may_replace(path) else kind

    def _module(self, module: types.ModuleType) -> Any:
        if not is_users(vars(module)):
            return namespaces.for_library(module)
        self._attributes.append((self._globals(vars(module))[0], False))
        return module

    def _globals(self, names: dict[str, Any]) -> tuple[Namespace, Mentions]:
        if id(names) not in self._modules:
            self._modules[id(names)] = Namespace(names, self.script.constant(names), ""), Mentions()
            self.holders.append(self._modules[id(names)][0])
        return self._modules[id(names)]

    def _callable(self, value: Any, variable: str, path: str) -> Any:
        """Functions, and the objects that wrap one. MISSING for any other value."""

        def part(name: str, path: str = path) -> Any:
            return self._visit(
                getattr(value, name), self.script.read(f"{variable}.{name}"), path, False
            )

        if owner := _owner_of(value):
            found = part("__self__", path.rpartition(".")[0] or "self")
            if isinstance(value, types.MethodType) and not is_generator(owner[0]):
                return types.MethodType(part("__func__"), found)
            self.script.guard_value(self.script.read(f"{variable}.__name__"), value.__name__)
            return getattr(found, value.__name__)
        if isinstance(value, types.FunctionType) and is_users(value.__globals__):
            return self._function(value, variable, path)
        if isinstance(value, functools.partial):
            return functools.partial(
                part("func"), *part("args", "args"), **dict(self._keywords(value, variable))
            )
        if isinstance(value, functools._lru_cache_wrapper):
            self.script.guard_identity(variable, value)
            cached = namespaces.Function(value, namespaces.read_anew)
            return lambda *args, **kwargs: cached(*args, **kwargs)  # type: ignore[operator]
        if isinstance(value, weakref.ref):
            self._visit(value(), self.script.read(f"{variable}()"), path, False)
            return value
        if (
            namespaces.is_library_function(value)
            and (stand_in := namespaces.for_library(value)) is not value
        ):
            self.script.guard_identity(variable, value)
            return stand_in
        if isinstance(value, types.FunctionType):  # a library's, which may wrap one of the user's
            self.script.guard_identity(self.script.read(f"{variable}.__code__"), value.__code__)
            self._closure(value, variable)
            return value
        if isinstance(
            value,
            staticmethod
            | classmethod
            | property
            | functools.cached_property
            | functools.partialmethod,
        ):
            for name in ("__func__", "fget", "fset", "fdel", "func"):
                if getattr(value, name, None) is not None:
                    part(name)
            return value
        if type(value).__module__.startswith("graphviz_opt.api"):
            self.script.guard_identity(variable, value)
            self._hold(Slots(value, variable, path, ["__wrapped__"]))
            return value
        if (
            namespaces.is_library_function(value)
            or hasattr(type(value), "__get__")
            and not is_users_class(type(value))
        ):
            self.script.guard_identity(variable, value)
            return value
        return MISSING

    def _keywords(self, partial: Any, variable: str) -> Iterable[tuple[str, Any]]:
        self.script.guard(f"len({variable}.keywords) == {len(partial.keywords)}")
        for key, item in partial.keywords.items():
            source = self.script.read(f"{variable}.keywords[{self.script.constant(key)}]")
            yield key, self._visit(item, source, key, False)

    def _function(self, function: types.FunctionType, variable: str, path: str) -> Any:
        self.script.guard(f"{variable}.__code__ is {self.script.constant(function.__code__)}")
        used = mentions(function.__code__)
        self.mentions.update(used)
        self._globals(function.__globals__)[1].update(used)
        self._closure(function, variable)
        for name in used.imports & sys.modules.keys():
            self._visit(sys.modules[name], self.script.constant(sys.modules[name]), name, False)
        if defaults := [n for n in ("__defaults__", "__kwdefaults__") if getattr(function, n)]:
            self._hold(Slots(function, variable, function.__name__, defaults))
        if vars(function) or function.__name__ in {*used.globals, *function.__code__.co_freevars}:
            self._instance_dict(function, variable)
        return function

    def _instance_dict(self, function: types.FunctionType, variable: str) -> None:
        holder = Namespace(
            vars(function), self.script.read(f"{variable}.__dict__"), function.__name__
        )
        self.holders.append(holder)
        self._attributes.append((holder, False))

    def _closure(self, function: types.FunctionType, variable: str) -> None:
        for at, name in enumerate(function.__code__.co_freevars):
            cell = (function.__closure__ or ())[at]
            if name == "__class__":  # only there for `super()`
                continue
            source = self.script.read(f"{variable}.__closure__[{at}]")
            if id(cell) in self._seen:
                self.script.guard(f"{source} is {self._seen[id(cell)][1]}")
            else:
                self._seen[id(cell)] = (cell, source, cell)
                self._hold(Slots(cell, source, name, ["cell_contents"]))

    # Swapping

    def _hold(self, holder: Holder, is_argument: bool = False) -> None:
        self.holders.append(holder)
        self._unfilled.append((holder, is_argument))

    def _settle(self) -> None:
        """Each function that is found names more attributes, which may hold more functions."""
        count = -1
        while self._unfilled or count != (
            count := sum(len(h.original) for h in self.holders) + len(self.holders)
        ):
            while self._unfilled:
                self._fill(*self._unfilled.popleft())
            for holder, used in list(self._modules.values()):
                wanted = [k for k in holder.keys if used.any_global and not _is_special(k)]
                for key in sorted({*used.globals, *wanted} - holder.original.keys()):
                    self._swap(holder, key)
            for holder, watches_all in list(self._attributes):
                for key in [key for key in holder.entries() if key not in holder.original]:
                    if key in holder.keys and self._watches(holder, key, watches_all):
                        self._swap(holder, key)
        for holder, used in self._modules.values():
            self._shadow_builtins(holder, used)

    def _watches(self, holder: Namespace, key: Any, watches_all: bool) -> bool:
        if not _is_special(key):
            return watches_all or self.mentions.any_attribute or key in self.mentions.attributes
        if key in _CONSTRUCTORS:
            copies_itself = (
                "type" in self.mentions.called or "__class__" in self.mentions.attributes
            )
            is_made = isinstance(holder.target, type) and holder.target in self._constructed
            return is_made or copies_itself or key in self.mentions.attributes
        return isinstance(holder, ClassNamespace) and callable(holder.entries().get(key))

    def _swap(
        self, holder: Holder, key: Any, source: str | None = None, is_argument: bool = False
    ) -> None:
        value = holder.original[key] = (
            holder.entries().get(key, MISSING) if source is None else holder.original[key]
        )
        if value is MISSING and isinstance(holder, Namespace):
            self.script.guard(f"{self.script.constant(key)} not in {holder.variable}")
            return
        source = source or self.script.read(holder.fetch(self.script, self.script.constant(key)))
        if isinstance(value, classmethod):
            self._constructed.add(holder.target)
        stand_in = holder.given[key] = self._visit(value, source, holder.path_of(key), is_argument)
        if stand_in is not value:
            holder.put(key, stand_in)

    def _fill(self, holder: Holder, is_argument: bool) -> None:
        if not isinstance(holder, Container):
            for key in holder.entries():
                self._swap(holder, key)
            return
        script, entries = self.script, holder.original
        is_mapping = issubclass(holder.base, dict)
        if holder.base is set or self._is_table(holder):
            holder.given = dict(entries)
            contents = holder.base(holder.target)
            script.guard(
                f"{script.call(holder.base.__eq__, [holder.variable, script.constant(contents)])} is True"
            )
            return
        if is_mapping:
            keys = script.read(f"[*{script.call(holder.base.keys, [holder.variable])}]")
            if all(type(key) in _PLAIN for key in entries):
                script.guard(f"{keys} == {script.constant(list(entries))}")
            else:
                for key, source in zip(entries, script.unpack(keys, len(entries)), strict=True):
                    self._key(key, source, holder.path)
        items = script.call(
            holder.base.values if is_mapping else holder.base.__iter__, [holder.variable]
        )
        for key, source in zip(entries, script.unpack(items, len(entries)), strict=True):
            self._swap(holder, key, source, is_argument)

    def _key(self, key: Any, source: str, path: str) -> None:
        self.script.guard_value(source, key)
        if _is_record(key):  # so that it is also the object that the function looks up
            self._visit(key, source, f"{path}.key", False)

    def _is_table(self, holder: Container) -> bool:
        """A long run of plain values, such as a vocabulary, that has not been seen to change."""
        values = list(holder.original.values())
        if len(values) <= _MOST_GUARDED_SINGLY or not _PLAIN.issuperset(map(type, values)):
            return False
        if self.choices.latest.setdefault(f"{holder.path}[]", values) != values:
            self.choices.varying.add(family(f"{holder.path}[0]"))
        return family(f"{holder.path}[0]") not in self.choices.varying and all(
            v == v for v in values
        )

    def _shadow_builtins(self, holder: Namespace, used: Mentions) -> None:
        for name, stand_in in namespaces.BUILTINS.items():
            if name in used.globals and name not in holder.keys:
                given = stand_in if used.may_replace(name) else MISSING
                if holder.given.get(name, MISSING) is not given:
                    holder.put(name, given)
                    holder.given[name] = given


def family(path: str) -> str:
    """Where `layers[0].t` changes, so will `layers[1].t`."""
    return re.sub(r"\[\d+\]", "[]", path)


def _is_special(key: Any) -> bool:
    return type(key) is str and key.startswith("__") and key.endswith("__")


def _owner_of(value: Any) -> list[Any]:
    """The object that a method is bound to, in a list. A module's functions have none."""
    if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        owner = value.__self__
        return [] if owner is None or isinstance(owner, types.ModuleType) else [owner]
    return []


def _is_record(value: Any) -> bool:
    """Whether its attributes are all that there is to it."""
    if isinstance(value, enum.Enum | np.ndarray | int | float | str | frozenset):
        return False
    return isinstance(value, _RECORDS) or is_users_class(type(value))
