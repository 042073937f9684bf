"""NumPy's functions that join, split, repeat or pad arrays, on tracers."""

import itertools
from typing import Any

import numpy as np

from graphviz_opt import ops

from .creation import copy, full_like
from .dispatch import handles
from .location import untraceable
from .shaping import axes_of, broadcast_to, expand_dims, flat_or_along, reshape
from .tracer import Tracer, as_arrays, lift, record, record_many, recording_of, unlisted
from .ufuncs import result_type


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
