"""What the user's code finds under `np`, `math`, `print` and the like while it is traced.

NumPy asks a tracer only about calls that it is an argument of. These stand-ins see the others too:
`np.zeros(n)`, `np.random.rand()`, `float(x)`. In any other thread they are the real thing.
"""

import builtins
import functools
import operator
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .calls import call, convert, is_traced, run_now
from .dispatch import HANDLERS, Args, Kwargs, Member, Proxy, detached, leaves, lowered, mapped
from .location import untraceable
from .randomness import GlobalStreams, new_stream
from .recording import Recording, current_recording, recording_as
from .standins import StandIn, fixed, repeated
from .tracer import Tracer

Handler = Callable[[Recording, Any, Args, Kwargs], Any]

_NUMERIC = ("numpy", "scipy", "math")
_WATCHED = (
    *_NUMERIC,
    "logging",
    "os",
    "pprint",
    "random",
    "secrets",
    "sys",
    "time",
    "uuid",
    "warnings",
)
_READ_ANEW = {"numpy.load", "numpy.loadtxt", "numpy.genfromtxt", "numpy.fromfile", "os.getenv"}
_POSTPONED = {
    "numpy.save", "numpy.savetxt", "numpy.savez", "numpy.savez_compressed", "_warnings.warn",
    "pprint.pp", "pprint.pprint",
    *(f"logging.{level}" for level in ("debug", "info", "warning", "error", "critical", "log")),
}  # fmt: skip
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time"}
_UNREPEATABLE = {
    "posix.urandom", "nt.urandom", "uuid.uuid1", "uuid.uuid4",
    *(f"time.{clock}{unit}" for clock in _CLOCKS for unit in ("", "_ns")),
}  # fmt: skip
_INDEX_TRICKS = (np.r_, np.c_, np.mgrid, np.ogrid)


class Shared(Proxy):
    """A stand-in that belongs to no one trace."""


class Module(Shared):
    def __getattr__(self, name: str) -> Any:
        value, recording = getattr(self._real, name), current_recording.get()
        if recording is None:
            if name == "random" or self._real in (random, np.random):
                GlobalStreams.used_elsewhere = True
            return value
        if self._real is np.random and name in ("seed", "sample", "ranf"):
            value = getattr(np.random.rand.__self__, "seed" if name == "seed" else "random_sample")  # type: ignore[attr-defined]
        if isinstance(value, type):
            return for_class(value) if recording.state.swaps.mentions.may_replace(name) else value
        path, script = f"{self._real.__name__}.{name}", recording.script
        if self._real is sys and not callable(value):  # such as stdout, which may be redirected
            fetch = script.call(getattr, map(script.constant, (sys, name)))
            return recording.state.see(value, script.read(fetch), path)
        return recording.state.see_constant(value, path)


class Function(Shared):
    def __init__(self, real: Any, handler: Handler) -> None:
        self._handler = handler

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        recording = current_recording.get()
        if recording is None:
            return function(*mapped(_shared_as_real, args), **kwargs)
        if function is operator.call:
            return self._handler(recording, self._real, args[1:], kwargs)
        if isinstance(function, Member) and function.is_method:  # np.add.reduce
            return self._handler(recording, getattr(self._real, function.name), args[1:], kwargs)
        if function is operator.getitem:
            return _index_trick(recording, self._real, args[1])
        return function(*lowered(args), **kwargs)


def _shared_as_real(item: Any) -> Any:
    return item._real if isinstance(item, Shared) else item


def _index_trick(recording: Recording, trick: Any, key: Any) -> Any:
    key = mapped(real_of, key)
    parts = [
        fixed(part) if type(part) is slice else part
        for part in (key if type(key) is tuple else (key,))
    ]
    if trick in (np.r_, np.c_) and any(isinstance(x, Tracer) for x in leaves(lowered(parts))):
        return HANDLERS[type(trick)](lowered(parts))
    return run_now(recording, operator.getitem, (trick, fixed(key)), {})


def real_of(item: Any) -> Any:
    """The module, function or class behind one of this file's stand-ins."""
    return item._real if isinstance(item, Shared | _Class) else item


def _numeric(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    return call(recording, function, *mapped(real_of, (args, kwargs)))


def read_anew(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The script makes this call, and what it gives is state like any other."""

    def plain(item: Any) -> Any:
        return item.known() if isinstance(item, Tracer) else item

    args, kwargs = mapped(plain, lowered(mapped(real_of, fixed((args, kwargs)))))
    with recording_as(None):
        value, variable = repeated(recording, function, args, kwargs)
    return recording.state.see(value, variable, f"{getattr(function, '__name__', 'call')}()")


def postpone(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> None:
    """The script makes this call after the graph has run, with the values as they are now."""

    def as_it_is_now(item: Any) -> Any:
        return item.copy("K") if isinstance(item, np.ndarray) else item

    recording.postponed.append((function, *detached(mapped(as_it_is_now, (args, kwargs)))))


def _print(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> None:
    recording.postponed.append((function, tuple(map(str, args)), kwargs))


def refuse(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    raise untraceable(
        f"{function.__name__}() would only run once, while the function is traced. Call it outside"
        " the function, and pass in what it gives."
    )


def for_library(value: Any) -> Any:
    """The stand-in for a library's module or function. Most need none."""
    if isinstance(value, types.ModuleType):
        return _shared(Module, value) if value.__name__.partition(".")[0] in _WATCHED else value
    if any(value is trick for trick in _INDEX_TRICKS):
        return _shared(Function, value, _numeric)
    module = "scipy" if isinstance(value, np.ufunc) else str(getattr(value, "__module__", ""))
    if getattr(value, "__globals__", {}).get("__name__", "").startswith("graphviz_opt"):
        return value  # `grad(np.sum)` has taken the name of what it wraps
    name = f"{module}.{getattr(value, '__name__', '')}"
    if value is np.random.default_rng or value is np.seterr:
        return _shared(Function, value, _error_state if value is np.seterr else new_stream)
    for names, handler in (
        (_READ_ANEW, read_anew),
        (_POSTPONED, postpone),
        (_UNREPEATABLE, refuse),
    ):
        if name in names:
            return _shared(Function, value, handler)
    if module == "secrets" or value is print:
        return _shared(Function, value, _print if value is print else refuse)
    return _shared(Function, value, _numeric) if module.partition(".")[0] in _NUMERIC else value


def is_library_function(value: Any) -> bool:
    kinds = (types.BuiltinFunctionType, types.FunctionType, np.ufunc, type(np.sum))
    is_compiled = type(value).__name__.endswith("cython_function_or_method")
    return isinstance(value, kinds) or is_compiled or any(value is t for t in _INDEX_TRICKS)


@functools.cache
def _shared(kind: type, *arguments: Any) -> Any:
    """One for each object, so that `self.activation is np.tanh` holds."""
    return kind(*arguments)


class _Class(type):
    """Stands for a class in `isinstance`, in `==` and as a dtype, and sees the calls of it."""

    _real: type
    _handler: Handler

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if recording := current_recording.get():
            return cls._handler(recording, cls._real, args, kwargs)
        return cls._real(*args, **kwargs)

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, cls._real)

    def __subclasscheck__(cls, other: Any) -> bool:
        return issubclass(real_of(other), cls._real)

    def __eq__(cls, other: object) -> bool:
        return real_of(other) is cls._real or NotImplemented

    def __hash__(cls) -> int:
        return hash(cls._real)

    def __repr__(cls) -> str:
        return repr(cls._real)

    def __getattr__(cls, name: str) -> Any:
        return np.dtype(cls._real) if name == "dtype" else getattr(cls._real, name)


@functools.cache
def for_class(real: type) -> type:
    if real in (int, float) or issubclass(real, np.number | np.bool_):
        handler: Handler = _convert
    elif real in (random.Random, random.SystemRandom, np.random.RandomState, np.random.Generator):
        handler = new_stream
    elif issubclass(real, np.random.BitGenerator | np.random.SeedSequence):
        handler = _seeded
    elif real is np.errstate:
        handler = _error_state
    elif real in (type, np.ndarray):
        handler = _type if real is type else _new_ndarray
    else:
        return real
    return _Class(real.__name__, (), {"_real": real, "_handler": staticmethod(handler)})


def _convert(recording: Recording, kind: type, args: Args, kwargs: Kwargs) -> Any:
    if len(args) == 1 and not kwargs and is_traced(args):
        return convert(recording, kind, args[0])
    return run_now(recording, kind, args, kwargs)


def _seeded(recording: Recording, kind: type, args: Args, kwargs: Kwargs) -> Any:
    if all(part is None for part in leaves((args, kwargs))):
        raise untraceable(f"{kind.__name__}() needs a seed here. Or use np.random.default_rng().")
    return kind(*lowered(fixed(args)), **lowered(fixed(kwargs)))


def _error_state(recording: Recording, kind: type, args: Args, kwargs: Kwargs) -> Any:
    if "raise" in kwargs.values():
        raise untraceable("a program raises no FloatingPointError. Test np.isfinite afterwards.")
    return kind(*args, **kwargs)


def _new_ndarray(recording: Recording, kind: type, args: Args, kwargs: Kwargs) -> Any:
    is_empty = len(args) <= 2 and kwargs.keys() <= {"shape", "dtype", "order"}
    return _numeric(recording, np.empty if is_empty else kind, args, kwargs)


def _type(recording: Recording, kind: type, args: Args, kwargs: Kwargs) -> Any:
    is_stand_in = len(args) == 1 and isinstance(args[0], Tracer | Proxy)
    return args[0].__class__ if is_stand_in else type(*args, **kwargs)


def _lacks(item: Any, name: str) -> bool:
    """A tracer has attributes of its own, and the same ones for an array as for a number."""
    return isinstance(item, Tracer | StandIn) and not hasattr(item.__class__, name)


def _hasattr(item: Any, name: str, /) -> bool:
    return not _lacks(item, name) if isinstance(item, Tracer | StandIn) else hasattr(item, name)


def _getattr(item: Any, name: str, /, *default: Any) -> Any:
    return default[0] if default and _lacks(item, name) else getattr(item, name, *default)


def _len(item: Any, /) -> Any:
    """Python's own must give a plain number, which a symbolic size is not."""
    is_array = isinstance(item, Tracer | StandIn) and isinstance(item, np.ndarray)
    return item.shape[0] if is_array and item.ndim else len(item)


def _id(item: Any, /) -> int:
    """State that is kept by `id(parameter)` must find the same key as without a trace."""
    real = item._real if isinstance(item, Proxy) else item
    if (recording := current_recording.get()) and (variable := recording.state.variable_of(item)):
        recording.script.guard_identity(variable, real)
    return id(real)


BUILTINS: dict[str, Any] = {
    **{kind.__name__: for_class(kind) for kind in (int, float, type)},
    **{name: Function(getattr(builtins, name), refuse) for name in ("open", "input")},
    "print": for_library(print),
    "hasattr": _hasattr,
    "getattr": _getattr,
    "id": _id,
    "len": _len,
}
