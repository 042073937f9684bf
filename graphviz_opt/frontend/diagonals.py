"""NumPy's diagonals, triangles and sliding windows, on tracers."""

import operator
from typing import Any

import numpy as np

from .creation import arange
from .dispatch import handles
from .location import untraceable
from .shaping import axes_of
from .tracer import Tracer, as_arrays, lift


def _as_view_of(source: Any, copy: Any) -> Any:
    """NumPy gives a read-only view here. A gather is the same unless the source is written."""
    copy.view_of = (source.memory, source.memory.writes)
    return copy


@handles(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    matrices = np.moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = np.eye(matrices.shape[-2], matrices.shape[-1], offset, bool).nonzero()
    return _as_view_of(a, matrices[..., rows, columns])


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
        on_diagonal = arange(a.shape[0])[:, None] == arange(a.shape[1])
        a[...] = np.where(on_diagonal, lift(a.recording, val, a.dtype), a)


def _triangle(keep: np.ufunc) -> Any:
    def handler(m: Tracer, k: int = 0) -> Any:
        rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2
        return np.where(keep(arange(columns) - k, arange(rows)[:, None]), m, m.dtype.type(0))

    return handler


handles(np.triu)(_triangle(np.greater_equal))
handles(np.tril)(_triangle(np.less_equal))


@handles(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    axes = range(x.ndim) if axis is None else [axes_of(x.ndim, a)[0] for a in np.atleast_1d(axis)]
    result = x
    for along, size in zip(axes, np.atleast_1d(window_shape).tolist(), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(np.arange(result.shape[along]), size)
        result = np.moveaxis(np.take(result, windows, along), along + 1, -1)
    return _as_view_of(x, result)


@handles(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any, strides: Any, subok: bool = False, writeable: bool = True
) -> Any:
    """Finds which of the array's elements lies at each offset in memory."""

    def offsets(sizes: Any, steps: Any) -> Any:
        grids = np.indices(tuple(map(operator.index, sizes)), sparse=True)
        return sum((g * operator.index(s) for g, s in zip(grids, steps, strict=True)), np.int64(0))

    own, wanted = np.ravel(offsets(x.shape, x.strides)), offsets(shape, strides)
    order = np.argsort(own)
    found = order[np.minimum(np.searchsorted(own, wanted, sorter=order), own.size - 1)]
    if not np.array_equal(own[found], wanted):
        raise untraceable("these strides reach outside the array")
    return _as_view_of(x, np.take(x, found))


@handles(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = (np.atleast_1d(item) for item in as_arrays(a, v))
    a, v = (v, a) if len(v) > len(a) else (a, v)
    spare = len(v) - 1
    padding: Any = {"full": spare, "same": (spare - spare // 2, spare // 2), "valid": 0}[mode]
    return sliding_window_view(np.pad(a, padding), len(v)) @ v[::-1]


@handles(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if len(v) > len(a):
        return correlate(v, a, mode)[::-1]
    return convolve(a, np.flip(v), mode)
