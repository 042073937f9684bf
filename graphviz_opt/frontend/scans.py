"""NumPy's functions that work along one axis, on tracers: running results and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir.spec import BOOL

from .dispatch import handles
from .reductions import accumulator
from .shaping import axes_of, flat_or_along, size_vector
from .tracer import Tracer, lift, record


@handles(np.cumsum)
def cumsum(a: Tracer, axis: int | None = None, dtype: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    return record(ops.CumSum, lift(a.recording, a, accumulator(a, dtype)), axis=axis)


@handles(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    before = [slice(None)] * axes_of(a.ndim, axis)[0]
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


def _scan(combine: Callable[[Any, Any], Any], a: Any, axis: int | None) -> Any:
    """A running result in log(n) steps, each joining elements twice as far apart as the last."""
    a, axis = flat_or_along(a, axis)
    a, distance = np.moveaxis(a, axis, 0).copy(), 1
    while distance < len(a):
        a = np.concatenate([a[:distance], combine(a[:-distance], a[distance:])])
        distance *= 2
    return np.moveaxis(a, 0, axis)


@handles(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return _scan(np.multiply, a.astype(accumulator(a, dtype), copy=False), axis)


@handles("accumulate")
def accumulate(ufunc: np.ufunc, a: Any, axis: int = 0) -> Any:
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(a, axis)
    return _scan(ufunc, a, axis)


@handles(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    return record(ops.ArgSort, a, axis=axis)


@handles(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    if a.recording.depth:  # a gather has a gradient
        return np.take_along_axis(a, argsort(a, axis), axis)
    return record(ops.Sort, a, axis=axis)


@handles(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = axes_of(a.ndim, axis)
    ordered = np.moveaxis(a, axes, range(len(axes)))
    if len(axes) != 1:
        ordered = record(
            ops.Reshape,
            ordered,
            shape=size_vector((math.prod(ordered.shape[: len(axes)]), *ordered.shape[len(axes) :])),
        )
    ordered = sort(ordered, 0)
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(0)
    result = np.where(np.isnan(ordered[-1]), math.nan, middle)[()]
    return np.expand_dims(result, axes) if keepdims else result
