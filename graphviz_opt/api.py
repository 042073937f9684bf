"""The entry points that join tracing, optimizing and running."""

import functools
import types
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .backends.arguments import as_array
from .backends.backend import check_choice
from .backends.cache import BoundedCache
from .backends.program import Program
from .backends.shortcut import MISSED, Prepared, no_shortcut, shortcut
from .frontend import trace
from .frontend.gradients import differentiate
from .frontend.location import TracingError
from .frontend.recording import current_recording
from .frontend.tracer import Tracer
from .frontend.tracing import bind, is_input, parameters_of
from .ir import Error, Graph, Spec
from .ir.spec import is_on_gpu
from .ir.tree import flatten
from .passes import optimize
from .rewrite import levels

_MOST_SIGNATURES, _SUSPICIOUSLY_MANY = 64, 40


def compile(graph: Graph, mode: str = "fused", device: str = "auto") -> Program:
    """A callable program. It runs the graph as it stands, so optimize first.

    "eager" makes one NumPy or CuPy call for each op, and "fused" generates a kernel for each node.
    The device "auto" runs where the arguments live.
    """
    return Program(graph, mode, device)


@dataclass
class _Entry:
    prepared: Prepared
    shortcut: Callable[..., Any] | None = None


class Jitted:
    """A function that is traced, optimized and compiled once for each signature of a call."""

    def __init__(
        self,
        fn: Callable[..., Any],
        level: str = "default",
        device: str = "auto",
        mode: str = "fused",
        passes: Iterable[str] | None = None,
    ) -> None:
        if not callable(fn):
            raise Error(f"jit takes a function, not {type(fn).__name__}")
        levels.permissions(level)
        check_choice(mode, device)
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._level, self._passes = fn, level, passes
        self._mode, self._device, self._parameters = mode, device, parameters_of(fn)
        self._by_signature: BoundedCache[_Entry] = BoundedCache(_MOST_SIGNATURES)
        self._shortcut: Callable[..., Any] = no_shortcut

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (result := self._shortcut(*args)) is not MISSED:
            return result
        if kwargs:  # a graph's inputs are in the order of the parameters
            bound = bind(self._fn, self._parameters, args, kwargs)
            args, kwargs = bound.args, bound.kwargs
        leaves: list[Any] = []
        key = _describe((args, kwargs), leaves)
        if current_recording.get() and (self._mode == "fused" or _any_traced(leaves)):
            return self._fn(*args, **kwargs)
        try:
            found = self._by_signature.get(key)
        except TypeError as error:
            raise Error(
                f"An argument that is not an array is fixed, so it must be hashable: {error}"
            ) from None
        entry = found or self._by_signature.keep(key, self._prepare(args, kwargs, leaves))
        if found and not kwargs:  # only a call that has been repeated is worth a shortcut
            self._shortcut = entry.shortcut = entry.shortcut or shortcut(args, entry.prepared)
        arrays = [leaf if is_on_gpu(leaf) else np.asarray(leaf) for leaf in leaves]
        return entry.prepared.call(arrays, args, kwargs)

    def _prepare(self, args: Any, kwargs: Any, leaves: list[Any]) -> _Entry:
        if len(self._by_signature) == _SUSPICIOUSLY_MANY and self._mode == "fused":
            warnings.warn(
                f"{self!r} has been compiled {_SUSPICIOUSLY_MANY} times, once for each new shape or"
                " Python int among its arguments. Pass a counter as float(t) or np.int64(t).",
                stacklevel=3,
            )
        graph = optimize(trace(self._fn, *args, **kwargs), self._level, self._passes).graph
        arrays = list(map(as_array, leaves, graph.inputs))
        return _Entry(Program(graph, self._mode, self._device).prepare(arrays))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        name = getattr(self._fn, "__name__", self._fn)
        return f"jit({name}, level={self._level!r}, device={self._device!r})"


def _any_traced(leaves: Sequence[Any]) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in leaves)


def _describe(value: Any, leaves: list[Any]) -> Any:
    """What a compiled program depends on in an argument. Its arrays are added to `leaves`."""
    kind = type(value)
    if kind is not np.ndarray:
        if isinstance(value, tuple | list):
            return (kind, *[_describe(item, leaves) for item in value])
        if isinstance(value, dict):
            return (kind, *[(key, _describe(item, leaves)) for key, item in value.items()])
        if not is_input(value):
            return kind, value.__reduce__() if kind is slice else value
        if isinstance(value, Spec):
            raise Error("A Spec can be traced, but a call needs an array")
        if not hasattr(type(value), "strides"):
            leaves.append(value)
            return kind
    leaves.append(value)
    return kind, value.shape, value.strides, value.dtype


def jit(fn: Callable[..., Any] | None = None, level: str = "default", device: str = "auto") -> Any:
    """Trace, optimize and compile a NumPy function on first use. It is also a decorator."""
    return (
        functools.partial(jit, level=level, device=device)
        if fn is None
        else Jitted(fn, level, device)
    )


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the value of `fn` and its gradient, as in JAX.

    On arrays it traces `fn` on every call, so captured arrays are read afresh. Use `jit` for speed.
    """
    if not callable(fn):
        raise Error(f"grad takes a function, not {type(fn).__name__}")

    @functools.wraps(fn, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        if recording := current_recording.get():
            return differentiate(recording, fn, argnums, args, kwargs, has_aux)
        try:
            graph = trace(both, *args, **kwargs)
        except TracingError as error:
            return _with_other_arguments_concrete(both, argnums, args, kwargs, error)
        return compile(graph, "eager")(*args, **kwargs)

    return both


def _with_other_arguments_concrete(
    both: Callable[..., Any], argnums: Any, args: Sequence[Any], kwargs: Any, first: Error
) -> Any:
    """JAX does not trace the arguments outside `argnums`, so code may branch or index on them."""
    chosen = {position % len(args): args[position] for position in np.ravel(argnums).tolist()}
    leaves, others = flatten((args, kwargs), lambda item: type(item) is np.ndarray)
    frozen_args, frozen_kwargs = others.build(np.broadcast_to(x, x.shape) for _, x in leaves)

    def of_chosen(own: dict[int, Any]) -> Any:
        return both(*(own.get(i, item) for i, item in enumerate(frozen_args)), **frozen_kwargs)

    try:
        graph = trace(of_chosen, chosen)
    except (Error, ValueError):
        raise first from None
    return compile(graph, "eager")(chosen)


def grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of the scalar function `fn`, as in JAX."""
    both = value_and_grad(fn, argnums, has_aux)

    @functools.wraps(fn, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient
