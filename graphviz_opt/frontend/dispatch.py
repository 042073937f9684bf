"""How each use of a stand-in reaches its handler: proxies, and the table of NumPy's functions."""

import copy
import functools
import math
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .location import untraceable

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_BINARY = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift", "and",
    "or", "xor",
)  # fmt: skip
_COMPARING_OR_UNARY = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert")
_OTHERS = (*_COMPARING_OR_UNARY, "index", "getitem", "setitem", "delitem", "contains", "call")
_REFLECTED: dict[str, Any] = {name: getattr(operator, f"__{name}__") for name in _BINARY}
_REFLECTED["divmod"] = divmod
_PROTOCOLS: dict[str, Any] = {
    **_REFLECTED,
    **{name: getattr(operator, f"__{name}__") for name in (*_OTHERS, *(f"i{n}" for n in _BINARY))},
    **{f.__name__: f for f in (len, iter, next, reversed, hash, round, format, str, repr)},
    **{f.__name__: f for f in (bool, int, float, complex, math.floor, math.ceil, math.trunc)},
    "pow": pow,
}
IN_PLACE = {_PROTOCOLS[f"i{name}"] for name in _BINARY}
ELEMENTWISE = {
    pow,
    *(getattr(operator, f"__{n}__") for n in (*_BINARY, *_COMPARING_OR_UNARY) if n != "matmul"),
}
# Python's own operations, which go through an operand's special methods.
OPERATIONS = {*_PROTOCOLS.values(), operator.pow, copy.copy, copy.deepcopy}


@dataclass(frozen=True)
class Member:
    """`x.name(...)` as a function of `x`, or `x.name` if it is not a method."""

    name: str
    is_method: bool = True

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(owner, self.name)
        return found(*args, **kwargs) if self.is_method else found


class Proxy:
    """Its own attributes start with `_`, since every other name belongs to the real object."""

    _real: Any
    _meets_arrays: ClassVar[bool] = False  # whether NumPy must hand its functions over too

    def __new__(cls, real: Any, *args: Any, **kwargs: Any) -> Any:
        base: type = cls
        proxy = object.__new__(_with_protocols(base, real.__class__))
        proxy._real = real
        return proxy

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._real.__class__

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        """Stand in for `function(*args, **kwargs)`, where this proxy is among the arguments."""
        return function(*lowered(args), **lowered(kwargs))

    def _lower(self) -> Any:
        """What an operation gets in its place: a tracer, or a plain value."""
        return self._real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):  # NumPy would read the real object's memory through these
            raise AttributeError(name)
        if callable(getattr(self._real.__class__, name, None)):
            return lambda *args, **kwargs: self._apply(Member(name), (self, *args), kwargs)
        return self._apply(Member(name, is_method=False), (self,), {})

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            self._apply(Member("__setattr__"), (self, name, value), {})

    def __copy__(self) -> Any:
        return self._apply(copy.copy, (self,), {})

    def __deepcopy__(self, memo: Any) -> Any:
        return self._apply(copy.deepcopy, (self,), {})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._apply(Member("__reduce_ex__"), (self, protocol), {})


def _forward(function: Any) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: self._apply(function, (self, *args), kwargs)


def _forward_reflected(function: Any) -> Callable[..., Any]:
    return lambda self, other: self._apply(function, (other, self), {})


def _array_ufunc(self: Proxy, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    return self._apply(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)


def as_ndarray(item: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(item, dtype, copy=copy or None)


@functools.cache
def _with_protocols(base: type[Proxy], kind: type) -> type[Proxy]:
    """A subclass with the special methods that `kind` has: a number's proxy has no length."""
    methods: dict[str, Any] = {"__hash__": None}
    for name, function in (_PROTOCOLS | {n: Member(f"__{n}__") for n in ("enter", "exit")}).items():
        if any(vars(owner).get(f"__{name}__") for owner in kind.__mro__):
            methods[f"__{name}__"] = _forward(function)
            if name in _REFLECTED:
                methods[f"__r{name}__"] = _forward_reflected(function)
    if base._meets_arrays:
        methods["__array__"] = _forward(as_ndarray)
        methods["__array_ufunc__"] = _array_ufunc
        methods["__array_function__"] = lambda self, f, types, *given: self._apply(f, *given)
    return type(base.__name__, (base,), methods)


class ListProxy(Proxy):
    """Stands for a list, which functions of nested arguments must look into."""


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Nested arguments with each leaf changed. A container with no change is kept as it is."""
    if isinstance(value, ListProxy):
        value = value._lower()
    kind: Any = type(value)
    if kind is slice:
        return slice(change(value.start), change(value.stop), change(value.step))
    if kind is not dict and kind is not list and not issubclass(kind, tuple):
        return change(value)
    old = list(value.values()) if kind is dict else value
    new = [mapped(change, item) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    if kind is dict:
        return dict(zip(value, new, strict=True))
    return new if kind is list else tuple.__new__(kind, new)


def detached(value: Any) -> Any:
    """Nested arguments in new lists and dicts, which the user's code cannot change later."""
    if type(value) is dict:
        return {key: detached(item) for key, item in value.items()}
    return type(value)(map(detached, value)) if type(value) in (list, tuple) else value


def leaves(value: Any) -> Iterator[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    mapped(note, value)
    return iter(found)


def lower(item: Any) -> Any:
    return item._lower() if isinstance(item, Proxy) else item


def lowered(value: Any) -> Any:
    return mapped(lower, value)


# What each NumPy function, and each of the few methods with no function, does to tracers.
HANDLERS: dict[Any, Callable[..., Any]] = {}


def handles(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(keys, handler))
        return handler

    return register


def dispatch(name: str, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return HANDLERS[key](*lowered(args), **lowered(kwargs))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = re.sub(r"^\S+\(\) ", "it ", str(error))
        raise untraceable(f"{name} cannot be traced with these arguments: {cause}") from error
