"""Everything that a function can reach: its arguments, `self`, closures and the globals it names.

For the length of a trace, each array, list and generator among them has a stand-in, and the script
learns where to find it and what to guard. Afterwards all of it is put back, and the differences
are the function's stores.
"""

from __future__ import annotations

import argparse
import collections
import enum
import functools
import sys
import threading
import types
import weakref
from typing import Any, NamedTuple

import numpy as np

from graphviz_opt.ir import Error, Spec

from . import namespaces
from .dispatch import Proxy
from .foreign import Foreign, Log, Sink, is_sink
from .location import is_users, is_users_class, mentions
from .randomness import Stream, is_generator
from .recording import Reach, Recording, Source
from .script import PLAIN, same
from .standins import (
    Number,
    StateArray,
    checked_spec,
    guard_contents,
    is_traceable_array,
    is_traceable_number,
)
from .swaps import MISSING, ClassNamespace, Container, Namespace, Slots, Swaps, base_of

MOST_OBJECTS = 200_000
_RECORDS = (
    types.SimpleNamespace, argparse.Namespace, threading.local,
    collections.UserDict, collections.UserList, collections.ChainMap,
)  # fmt: skip
_SAFE_TO_SHARE = ("_abc", "threading", "_thread", "concurrent", "graphviz_opt")  # types' modules


class _Seen(NamedTuple):
    original: Any
    variable: str  # where the script holds it
    stand_in: Any


class State:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.script, self.choices = recording, recording.script, recording.choices
        self.swaps = Swaps(recording, self.visit)
        self.logs: list[Log] = []
        self.foreign: list[Foreign] = []
        self.numbers: dict[str, Any] = {}  # by path
        self.assumed_steady: set[str] = set()  # the paths of those that have not been seen to vary
        self.sightings: collections.Counter[int] = collections.Counter()
        self._seen: dict[int, _Seen] = {}  # by the id of an original, and of its stand-in
        self._classes: set[type] = set()
        self._instances: dict[type, list[str]] = collections.defaultdict(list)

    def see(self, value: Any, variable: str, path: str, is_argument: bool = False) -> Any:
        """What the function gets in place of a value, which the script holds in `variable`."""
        stand_in = self.visit(value, variable, path, is_argument)
        self.swaps.settle()
        return stand_in

    def see_constant(self, value: Any, path: str) -> Any:
        if namespaces.is_library_function(value) and not is_bound(value):
            return namespaces.for_library(value)
        if type(value) in PLAIN or isinstance(value, types.ModuleType):
            return self.visit(value, self.script.constant(value), "")
        return self.see(value, self.script.constant(value), path)

    def variable_of(self, item: Any) -> str | None:
        """Where the script holds an object that was there before the call, or its stand-in."""
        return self._seen[id(item)].variable if id(item) in self._seen else None

    def original_of(self, item: Any) -> Any:
        return self._seen[id(item)].original

    def guard_structure(self, has_stores: bool) -> None:
        """Two objects that were apart in the trace may be one in another call."""
        self.swaps.guard_attribute_counts()
        for kind, variables in self._instances.items():
            if len(variables) > 1 and (has_stores or not issubclass(kind, dict | list)):
                ids = ", ".join(f"id({variable})" for variable in variables)
                self.script.guard(f"len({{{ids}}}) == {len(variables)}")

    def visit(self, value: Any, variable: str, path: str, is_argument: bool = False) -> Any:
        """As `see`, but what the value holds is only swapped at the next `settle`."""
        if isinstance(value, Proxy):  # a trace inside a trace
            value = value._real
        if is_traceable_number(value) and path:
            return self._number(value, variable, path, is_argument)
        if type(value) in PLAIN or value is MISSING:
            self.script.guard_value(variable, value)
            return value
        self.sightings[id(value)] += 1
        if (seen := self._seen.get(id(value))) and not isinstance(value, tuple | types.MethodType):
            if variable != seen.variable:
                self.script.guard(f"{variable} is {seen.variable}")
            return seen.stand_in
        if len(self.sightings) > MOST_OBJECTS:
            raise Error(
                f"The function can reach more than {MOST_OBJECTS:,} objects, which is the limit:"
                f" {path} is one of them. Stack long lists of arrays into one array."
            )
        self._seen[id(value)] = _Seen(value, variable, value)  # for whatever leads back to it
        stand_in = self._object(value, variable, path, is_argument)
        self._seen[id(value)] = self._seen[id(stand_in)] = _Seen(value, variable, stand_in)
        return stand_in

    def _number(self, value: Any, variable: str, path: str, is_argument: bool) -> Any:
        choices, self.numbers[path] = self.choices, value
        if not choices.is_snapshot and not same(choices.latest.setdefault(path, value), value):
            choices.vary(path)
        varies = choices.varies(path) or (is_argument and type(value) is not int)
        if not varies:
            self.assumed_steady.add(path)
        if not varies or path in choices.fixed or choices.reach is not Reach.EVERYTHING:
            self.script.guard_value(variable, value)
            return value
        self.script.guard_type(variable, type(value))
        if type(value) is int:
            self.script.guard(f"{-(2**63)} <= {variable} < {2**63}")
        return Number(value, self.recording, Source(path, variable, value, may_fix=True), {path})

    def _object(self, value: Any, variable: str, path: str, is_argument: bool) -> Any:
        kind = type(value)
        if isinstance(value, types.ModuleType | type):
            self.script.guard_identity(variable, value)
            return self._class(value, path) if isinstance(value, type) else self._module(value)
        if isinstance(value, types.CellType):
            self.swaps.watch_all(Slots(value, variable, path, ["cell_contents"]))
            return value
        self.script.guard_type(variable, kind)
        if is_argument and isinstance(value, Spec):
            raise Error("A Spec can be traced, but a call needs an array")
        if is_argument and isinstance(value, np.ndarray | np.generic):
            checked_spec(path, value)
        if is_traceable_array(value):
            return self._array(value, variable, path, is_argument)
        self._watch_class(kind)
        if isinstance(value, tuple | slice):
            return self._tuple(value, variable, path, is_argument)
        if (callee := visit_callable(self, value, variable, path)) is not MISSING:
            return callee
        if not (is_generator(value) or base_of(value) or _is_record(value)):
            return self._opaque(value, variable, path)
        self._instances[kind].append(variable)
        if is_generator(value):
            return Stream(value, self.recording, path, variable)
        if kind in (list, collections.deque) and self.choices.reach is Reach.EVERYTHING:
            return self._log(value, variable, path, is_argument)
        if base_of(value):
            self.swaps.watch_all(Container(value, variable, path), is_argument)
        self._attributes(value, variable, path)
        return value

    def _opaque(self, value: Any, variable: str, path: str) -> Any:
        kind: Any = type(value)
        if is_sink(value):
            return Sink(value, self.recording, path)
        if kind.__hash__ not in (None, object.__hash__):  # by convention, it never changes
            self.script.guard_value(variable, value)
        elif kind is object or kind.__module__.startswith(_SAFE_TO_SHARE):
            self.script.guard_identity(variable, value)
        else:
            self.foreign.append(value := Foreign(value, self.recording, variable, path))
        return value

    def _array(self, array: Any, variable: str, path: str, is_argument: bool) -> Any:
        if self.choices.reach is Reach.WEIGHTS and not is_argument and array.dtype.kind != "f":
            return guard_contents(self.recording, variable, array)
        may_fix = not is_argument or self.choices.is_one_off
        return StateArray(array, self.recording, Source(path, variable, array, may_fix))

    def _tuple(self, value: Any, variable: str, path: str, is_argument: bool) -> Any:
        if isinstance(value, slice):
            parts = self.script.read(f"{variable}.start, {variable}.stop, {variable}.step")
            return slice(*self._tuple((value.start, value.stop, value.step), parts, path, False))
        fields = getattr(value, "_fields", None)
        items = [
            self.visit(
                item, name, f"{path}.{fields[at]}" if fields else f"{path}[{at}]", is_argument
            )
            for at, (item, name) in enumerate(
                zip(value, self.script.unpack(variable, len(value)), strict=True)
            )
        ]
        is_unchanged = all(a is b for a, b in zip(items, value, strict=True))
        return value if is_unchanged else tuple.__new__(type(value), items)

    def _log(self, value: Any, variable: str, path: str, is_argument: bool) -> Log:
        def on_read() -> None:
            self.swaps.watch_all(Container(value, variable, path), is_argument)
            self.swaps.settle()

        self.logs.append(Log(value, self.recording, variable, path, on_read))
        return self.logs[-1]

    def _attributes(self, value: Any, variable: str, path: str) -> None:
        kind = type(value)
        bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
        if (kind.__dictoffset__ or isinstance(value, threading.local)) and vars(value) is not value:
            holder = Namespace(vars(value), self.script.read(f"{variable}.__dict__"), path)
            # A library's code is not read, so it may use any attribute.
            self.swaps.watch_attributes(holder, every_one=not all(map(is_users_class, bases)))
        if slots := [
            name
            for base in filter(is_users_class, bases)
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType)
        ]:
            self.swaps.watch_all(Slots(value, variable, path, slots))

    def _class(self, kind: type, path: str) -> Any:
        self.swaps.constructed.update(kind.__mro__)
        self._watch_class(kind)
        return namespaces.for_class(kind) if self.swaps.mentions.may_replace(path) else kind

    def _watch_class(self, kind: type) -> None:
        for base in kind.__mro__ if kind not in self._classes else ():
            if base not in self._classes and is_users_class(base):
                self._seen.setdefault(id(base), _Seen(base, self.script.constant(base), base))
                names = self.script.constant(vars(base))
                self.swaps.watch_attributes(ClassNamespace(base, names, base.__name__))
            self._classes.add(base)

    def _module(self, module: types.ModuleType) -> Any:
        if not is_users(vars(module)):
            return namespaces.for_library(module)
        self.swaps.watch_globals(vars(module))
        return module


def _is_record(value: Any) -> bool:
    """Whether its attributes are all that there is to it."""
    if isinstance(value, enum.Enum | np.ndarray | int | float | str | frozenset):
        return False
    return isinstance(value, _RECORDS) or is_users_class(type(value))


_WRAPPERS = (
    staticmethod, classmethod, property, functools.cached_property, functools.partialmethod,
)  # fmt: skip


def is_bound(value: Any) -> bool:
    """Whether it is an object's method. A module's compiled function looks like one."""
    kinds = types.MethodType | types.BuiltinMethodType | types.MethodWrapperType
    return isinstance(value, kinds) and not isinstance(value.__self__, types.ModuleType | None)


def visit_callable(state: State, value: Any, variable: str, path: str) -> Any:
    """The stand-in for a function, or for an object that wraps one. MISSING for any other value."""
    script = state.script

    def part(name: str, path: str = path) -> Any:
        item, is_fixed = getattr(value, name), variable in script.names  # no part can be assigned
        held = script.constant(item) if is_fixed else script.read(f"{variable}.{name}")
        return state.visit(item, held, path)

    if is_bound(value):
        owner = part("__self__", path.rpartition(".")[0] or "self")
        if isinstance(value, types.MethodType) and not is_generator(value.__self__):
            return types.MethodType(part("__func__"), owner)
        script.guard_value(script.read(f"{variable}.__name__"), value.__name__)
        return getattr(owner, value.__name__)
    if isinstance(value, functools.partial):
        keywords = _keywords(state, value, variable)
        return functools.partial(part("func"), *part("args", "args"), **keywords)
    if isinstance(value, types.FunctionType) and (
        is_users(value.__globals__) or namespaces.for_library(value) is value
    ):
        _function(state, value, variable)
    elif isinstance(value, _WRAPPERS):
        for name in ("__func__", "fget", "fset", "fdel", "func"):
            if getattr(value, name, None) is not None:
                part(name)
    elif isinstance(value, weakref.ref):
        state.visit(value(), script.read(f"{variable}()"), path)
    else:
        return _fixed_callable(state, value, variable, path)
    return value


def _fixed_callable(state: State, value: Any, variable: str, path: str) -> Any:
    """One that must be the same object on every call."""
    stand_in, kind = value, type(value)
    if isinstance(value, functools._lru_cache_wrapper):
        cached: Any = namespaces.Function(value, namespaces.read_anew)
        stand_in = lambda *args, **kwargs: cached(*args, **kwargs)  # noqa: E731 (it must bind)
    elif namespaces.is_library_function(value):
        stand_in = namespaces.for_library(value)
    elif kind.__module__.startswith("graphviz_opt.api"):
        state.swaps.watch_all(Slots(value, variable, path, ["__wrapped__"]))
    elif not hasattr(kind, "__get__") or is_users_class(kind):
        return MISSING
    state.script.guard_identity(variable, value)
    return stand_in


def _keywords(state: State, partial: functools.partial[Any], variable: str) -> dict[str, Any]:
    script = state.script
    script.guard(f"len({variable}.keywords) == {len(partial.keywords)}")
    return {
        key: state.visit(item, script.read(f"{variable}.keywords[{script.constant(key)}]"), key)
        for key, item in partial.keywords.items()
    }


def _function(state: State, function: types.FunctionType, variable: str) -> None:
    """Of a library's function only the closure is followed, which may hold one of the user's."""
    script, swaps, code = state.script, state.swaps, function.__code__
    script.guard(f"{variable}.__code__ is {script.constant(code)}")
    for at, (name, cell) in enumerate(
        zip(code.co_freevars, function.__closure__ or (), strict=True)
    ):
        if name != "__class__":  # which is only there for `super()`
            state.visit(cell, script.read(f"{variable}.__closure__[{at}]"), name)
    if not is_users(function.__globals__):
        return
    used, name = mentions(code), function.__name__
    swaps.watch_globals(function.__globals__, used)
    for module in used.imports & sys.modules.keys():
        state.visit(sys.modules[module], script.constant(sys.modules[module]), module)
    if defaults := [key for key in ("__defaults__", "__kwdefaults__") if getattr(function, key)]:
        swaps.watch_all(Slots(function, variable, name, defaults))
    if vars(function) or name in {*used.globals, *code.co_freevars}:
        swaps.watch_attributes(Namespace(vars(function), script.read(f"{variable}.__dict__"), name))
