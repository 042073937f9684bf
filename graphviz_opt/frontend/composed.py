"""NumPy functions that need no op of their own: each is written with others that can be traced."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ops.sorting import ArgSort, Sort

from .indexing import arange
from .location import untraceable
from .shaping import axes_of, full_like
from .tracer import Tracer, handles, lift, record, recording_of
from .ufuncs import result_type

handles(np.real)(lambda val: val)
handles(np.iscomplexobj)(lambda x: False)
handles(np.isrealobj)(lambda x: True)
handles(np.fix)(lambda x: np.trunc(x))
handles(np.fliplr)(lambda m: m[:, ::-1])
handles(np.flipud)(lambda m: m[::-1])
handles(np.append)(lambda arr, values, axis=None: np.concatenate([arr, values], axis))
handles(np.unstack)(lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)))
handles(np.dstack)(lambda tup: np.concatenate([np.atleast_3d(part) for part in tup], 2))
handles(np.atleast_3d)(lambda a: a if a.ndim > 2 else np.atleast_2d(a)[..., None])
handles(np.linalg.multi_dot)(lambda arrays: functools.reduce(np.matmul, arrays))
handles(np.allclose)(lambda *args, **kwargs: _python_bool(np.all(isclose(*args, **kwargs))))
handles(np.array_equal)(lambda a, b: np.shape(a) == np.shape(b) and _python_bool(np.all(a == b)))
handles(np.isin)(lambda x, options: np.any(np.expand_dims(x, -1) == np.ravel(options), -1))
handles(np.nansum)(lambda a, *args, **kw: np.sum(_without_nan(a, 0), *args, **kw))
handles(np.nanmax)(lambda a, *args, **kw: _ignoring_nan(np.max, -math.inf, a, *args, **kw))
handles(np.nanmin)(lambda a, *args, **kw: _ignoring_nan(np.min, math.inf, a, *args, **kw))
# With `like=x`, NumPy hands over its functions that make new arrays.
handles(np.asarray, np.asanyarray)(lambda a, dtype=None, *, like: lift(like.recording, a, dtype))
handles(np.array)(lambda a, dtype=None, *, like: lift(like.recording, a, dtype).copy())
handles(np.full)(lambda shape, fill, dtype=None, *, like, **_: _new(like, shape, fill, dtype))
handles(np.zeros, np.empty)(lambda shape, dtype=None, *, like, **_: _new(like, shape, 0.0, dtype))
handles(np.ones)(lambda shape, dtype=None, *, like, **_: _new(like, shape, 1.0, dtype))
handles(np.eye)(lambda *args, like, **kw: lift(like.recording, np.eye(*args, **kw)).copy())


def _python_bool(answer: Any) -> Any:
    answer.weak = True
    return answer


def _new(like: Tracer, shape: Any, fill: Any, dtype: Any) -> Any:
    return full_like(like, fill, dtype or result_type(fill), shape=shape)


@handles(np.arange)
def arange_like(*bounds: Any, like: Tracer, dtype: Any = None) -> Any:
    if len(bounds) == 1 and isinstance(bounds[0], Tracer) and bounds[0].dtype.kind == "i":
        return lift(like.recording, arange(bounds[0]), dtype)
    return lift(like.recording, np.arange(*bounds, dtype=dtype)).copy()


def _without_nan(a: Any, value: float) -> Any:
    return np.where(np.isnan(a), value, a) if a.dtype.kind == "f" else a


def _ignoring_nan(reduce: Any, neutral: float, a: Any, *args: Any, **kwargs: Any) -> Any:
    result = reduce(_without_nan(a, neutral), *args, **kwargs)
    if a.dtype.kind != "f":
        return result
    return np.where(np.all(np.isnan(a), *args, **kwargs), math.nan, result)[()]


@handles(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if a.dtype.kind != "f":
        return np.mean(a, axis, keepdims=keepdims)
    count = np.sum(~np.isnan(a), axis, keepdims=keepdims)
    return (np.nansum(a, axis, keepdims=keepdims) / count).astype(a.dtype, copy=False)


@handles(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = (lift(recording_of(a, weights), item) for item in (a, weights))
    if weights.ndim != a.ndim:
        (along,) = axes_of(a.ndim, axis)
        weights = weights[(..., *[None] * (a.ndim - 1 - along))][(None,) * along]
    dtype = np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind != "f"))
    total = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims)
    return total / weights.sum(axis, dtype, keepdims=keepdims)


@handles(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    close = (abs(a - b * 1.0) <= atol + rtol * abs(b * 1.0)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@handles(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    recording = recording_of(condlist, choicelist)
    result = lift(recording, default, result_type(*choicelist, default))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = np.where(condition, choice, result)
    return result


@handles(np.sinc)
def sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.where(x == 0, 1, np.sin(angle) / np.where(x == 0, 1, angle))


@handles(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    recording = recording_of(p, x)
    p, x = lift(recording, p), lift(recording, x)
    return functools.reduce(lambda total, term: total * x + term, p, np.zeros_like(x))


@handles(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(a if np.shape(a) == shape else np.broadcast_to(a, shape) for a in arrays)


@handles(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    spread = [
        np.reshape(x, [-1 if axis == own else 1 for axis in range(len(xi))])
        for x, own in zip(xi, axes, strict=True)
    ]
    return tuple(grid.copy() for grid in broadcast_arrays(*spread))


@handles(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = np.swapaxes(np.flip(m, axes[1]), *axes)
    return m


@handles(np.cross)
def cross(a: Any, b: Any) -> Any:
    if np.shape(a)[-1] != 3 or np.shape(b)[-1] != 3:
        raise untraceable("np.cross is traced for vectors of length 3 along the last axis")
    a, b = (lift(recording_of(a, b), item) for item in (a, b))
    pairs = [(1, 2), (2, 0), (0, 1)]
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


@handles(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    matrices = np.moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = np.eye(matrices.shape[-2], matrices.shape[-1], offset, bool).nonzero()
    return _as_view_of(a, matrices[..., rows, columns])


def _as_view_of(source: Any, copy: Any) -> Any:
    """NumPy gives a read-only view here. A gather is the same unless the source is written."""
    copy.view_of = (source.memory, source.memory.writes)
    return copy


@handles(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1)


@handles(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return diagonal(v, k)
    padded = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(np.eye(len(padded), k=k, dtype=bool), padded, v.dtype.type(0))


@handles(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        raise untraceable("np.fill_diagonal is traced for matrices")
    if np.ndim(val):
        a[(np.arange(min(a.shape)),) * 2] = val
    else:
        a[...] = np.where(
            arange(a.shape[0])[:, None] == arange(a.shape[1]), lift(a.recording, val, a.dtype), a
        )


@handles(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    axes = range(x.ndim) if axis is None else [axes_of(x.ndim, a)[0] for a in np.atleast_1d(axis)]
    result = x
    for along, size in zip(axes, np.atleast_1d(window_shape).tolist(), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(np.arange(result.shape[along]), size)
        result = np.moveaxis(np.take(result, windows, along), along + 1, -1)
    return _as_view_of(x, result)


@handles(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted(
        (lift(recording_of(a, v), item, result_type(a, v)) for item in (a, v)),
        key=len,
        reverse=True,
    )
    spare = len(v) - 1
    padding: Any = {"full": spare, "same": (spare - spare // 2, spare // 2), "valid": 0}[mode]
    return sliding_window_view(np.pad(a, padding), len(v)) @ v[::-1]


@handles(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if len(v) > len(a):
        return correlate(v, a, mode)[::-1]
    return convolve(a, np.flip(v), mode)


def _scan(combine: Callable[[Any, Any], Any], a: Any, axis: int | None) -> Any:
    """A running result in log(n) steps, each joining elements twice as far apart as the last."""
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    a, distance = np.moveaxis(a, axis, 0).copy(), 1
    while distance < len(a):
        a = np.concatenate([a[:distance], combine(a[:-distance], a[distance:])])
        distance *= 2
    return np.moveaxis(a, 0, axis)


@handles(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return _scan(np.multiply, a.astype(dtype or np.ones(0, a.dtype).prod().dtype, copy=False), axis)


@handles("accumulate")
def accumulate(ufunc: np.ufunc, a: Any, axis: int = 0) -> Any:
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(a, axis)
    if ufunc not in (np.maximum, np.minimum):
        raise untraceable(f"np.{ufunc.__name__}.accumulate cannot be traced")
    return _scan(ufunc, a, axis)


@handles("at")
def at(ufunc: np.ufunc, target: Any, index: Any, values: Any = None) -> None:
    """`np.add.at(target, index, values)`, where repeated indices add up."""
    if ufunc not in (np.add, np.subtract):
        raise untraceable(f"np.{ufunc.__name__}.at cannot be traced")
    if not isinstance(target, Tracer):
        recording_of(index, values).refuse_concrete_target()
    recording = target.recording
    values = lift(recording, values, target.dtype)
    values = values if ufunc is np.add else -values
    if isinstance(index, Tracer | np.ndarray) and index.dtype.kind != "b":
        base: Any = target
        places = lift(recording, index)
        shape = (*places.shape, *target.shape[1:])
    else:
        base, places = np.ravel(target), record(ops.Positions, target)[index]
        shape = places.shape
    total = record(ops.ScatterAdd, base, places, np.broadcast_to(values, shape), axis=0)
    target[...] = total if base is target else total.reshape(target.shape)


@handles(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if not minlength:
        raise untraceable("the length of np.bincount depends on the values. Give minlength=.")
    x = lift(recording_of(x, weights), x)
    counts = np.zeros_like(x, "int64" if weights is None else "float64", shape=minlength)
    at(
        np.add,
        counts,
        np.where(x < 0, minlength, x.astype("int64")),
        1 if weights is None else weights,
    )
    return counts


@handles(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axes_of(a.ndim, axis)[0])
    return record(ArgSort, a, axis=axis)


@handles(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axes_of(a.ndim, axis)[0])
    if a.recording.depth:  # a gather has a gradient
        return np.take_along_axis(a, argsort(a, axis), axis)
    return record(Sort, a, axis=axis)


@handles(np.median)
def median(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    ordered = np.moveaxis(sort(a, axis), axis or 0, 0)
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(0)
    result = np.where(np.isnan(ordered[-1]), math.nan, middle)[()]
    return np.expand_dims(result, axes_of(a.ndim, axis)) if keepdims else result
