"""The state behind a function: its closure, defaults and globals, and whatever it wraps."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from typing import TYPE_CHECKING, Any

from . import namespaces
from .holders import MISSING, Namespace, Slots
from .mentions import is_users, is_users_class, mentions
from .randomness import is_generator

if TYPE_CHECKING:
    from .state import State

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
