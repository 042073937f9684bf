"""NumPy's functions that join, split, repeat or pad arrays, or take diagonals, on tracers."""

import itertools
import operator
from typing import Any

import numpy as np

from graphviz_opt import ops

from .dispatch import handles
from .elementwise import result_type
from .location import untraceable
from .shaping import (
    arange,
    axes_of,
    broadcast_to,
    copy,
    expand_dims,
    flat_or_along,
    full_like,
    reshape,
)
from .tracer import Tracer, as_arrays, lift, record, record_many, recording_of, unlisted


@handles(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Any:
    arrays = [unlisted(part) for part in arrays]
    recording, common = recording_of(*arrays), dtype or result_type(*arrays)
    parts = [lift(recording, part, common) for part in arrays]
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    return record(ops.Concat, *parts, axis=axes_of(parts[0].ndim, axis)[0])


handles(np.append)(lambda arr, values, axis=None: concatenate(as_arrays(arr, values), axis))
handles(np.unstack)(lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)))
handles(np.dstack)(lambda tup: np.concatenate([np.atleast_3d(part) for part in tup], 2))


@handles(np.stack)
def stack(arrays: Any, axis: int = 0, dtype: Any = None) -> Any:
    return concatenate([np.expand_dims(unlisted(part), axis) for part in arrays], axis, dtype)


@handles(np.vstack)
def vstack(tup: Any) -> Any:
    return concatenate([np.atleast_2d(part) for part in as_arrays(*tup)])


@handles(np.hstack)
def hstack(tup: Any) -> Any:
    parts = [np.atleast_1d(part) for part in as_arrays(*tup)]
    return concatenate(parts, int(parts[0].ndim > 1))


@handles(np.column_stack)
def column_stack(tup: Any) -> Any:
    columns = [part if np.ndim(part) > 1 else np.reshape(part, (-1, 1)) for part in tup]
    return concatenate(columns, 1)


def _plain_pieces(parts: Any) -> Any:
    if any(isinstance(part, str) for part in parts):
        raise untraceable("np.r_ and np.c_ are traced without a directive. Use np.concatenate.")
    return [np.r_[part] if isinstance(part, slice) else unlisted(part) for part in parts]


@handles(type(np.r_))
def _r(parts: Any) -> Any:
    parts = _plain_pieces(parts)
    return concatenate([np.atleast_1d(part) for part in parts], 0, result_type(*parts))


@handles(type(np.c_))
def _c(parts: Any) -> Any:
    parts = _plain_pieces(parts)
    columns = [part if np.ndim(part) > 1 else np.reshape(part, (-1, 1)) for part in parts]
    return concatenate(columns, -1, result_type(*parts))


@handles(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    (axis,), rows = axes_of(arr.ndim, axis), np.moveaxis(arr, axis, -1)
    results = [
        lift(arr.recording, func1d(rows[at], *args, **kwargs)) for at in np.ndindex(rows.shape[:-1])
    ]
    whole = stack(results).astype(results[0].dtype).reshape(rows.shape[:-1] + results[0].shape)
    made = range(results[0].ndim)
    return np.moveaxis(whole, [arr.ndim - 1 + at for at in made], [axis + at for at in made])


@handles(np.split)
def split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> Any:
    (axis,), cuts = axes_of(ary.ndim, axis), indices_or_sections
    if np.ndim(cuts) == 0:
        if cuts <= 0:
            raise untraceable("the number of sections must be above 0")
        return record_many(ops.Split, ary, axis=axis, count=int(cuts))
    edges: list[Any] = list(itertools.pairwise([0, *map(int, cuts), ary.dims[axis]]))
    if isinstance(ary.dims[axis], int) and all(0 <= start <= stop for start, stop in edges):
        sizes = tuple(stop - start for start, stop in edges)
        return record_many(ops.Split, ary, axis=axis, count=len(sizes), sizes=sizes)
    bounds = itertools.pairwise([0, *cuts, None])
    return [ary[(*[slice(None)] * axis, slice(start, stop))] for start, stop in bounds]


@handles(np.array_split)
def array_split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) == 0:
        parts = np.array_split(np.empty((ary.shape[axis], 0)), indices_or_sections)
        indices_or_sections = np.cumsum([len(part) for part in parts])[:-1]
    return split(ary, indices_or_sections, axis)


handles(np.hsplit)(lambda ary, sections: split(ary, sections, int(ary.ndim > 1)))
handles(np.vsplit)(lambda ary, sections: split(ary, sections, 0))


@handles(np.roll)
def roll(a: Tracer, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return reshape(roll(reshape(a, -1), shift, 0), a.shape)
    for steps, along in np.broadcast(shift, axis):
        before = [slice(None)] * axes_of(a.ndim, along)[0]
        cut = -int(steps) % a.shape[along] if a.dims[along] != 0 else 0
        a = concatenate([a[(*before, slice(cut, None))], a[(*before, slice(cut))]], along)
    return a


@handles(np.tile)
def tile(A: Tracer, reps: Any) -> Any:
    counts = [int(count) for count in np.atleast_1d(reps)]
    counts = [1] * (A.ndim - len(counts)) + counts
    sizes = [1] * (len(counts) - A.ndim) + list(A.shape)
    spaced = reshape(A, [item for size in sizes for item in (1, size)])
    pairs = list(zip(counts, sizes, strict=True))
    tiled = copy(broadcast_to(spaced, [item for pair in pairs for item in pair]), "C")
    return reshape(tiled, [count * size for count, size in pairs])


@handles(np.repeat)
def repeat(a: Tracer, repeats: Any, axis: int | None = None) -> Any:
    a, axis = flat_or_along(a, axis)
    if np.ndim(repeats):
        return np.take(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    repeated = broadcast_to(expand_dims(a, axis + 1), (*before, size, repeats, *after))
    return reshape(copy(repeated, "C"), (*before, size * repeats, *after))


@handles(np.pad)
def pad(array: Tracer, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise untraceable(f"np.pad cannot be traced in mode {mode!r}")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    fills = np.broadcast_to(constant_values, (array.ndim, 2))
    for axis in (axis for axis in range(array.ndim) if any(widths[axis])):
        if mode != "constant":
            array = np.take(array, np.pad(np.arange(array.shape[axis]), widths[axis], mode), axis)  # type: ignore[call-overload]
            continue
        shapes = [(*array.shape[:axis], width, *array.shape[axis + 1 :]) for width in widths[axis]]
        before, after = (full_like(array, fills[axis][end], shape=shapes[end]) for end in (0, 1))
        array = concatenate([before, array, after], axis)
    return array if np.any(widths) else copy(array)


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
