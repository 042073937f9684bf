"""NumPy's functions that view, copy, join or fill arrays, on tracers."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, Value, dims
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import INT64, Array, checked_dtype

from .location import TracingError, untraceable
from .tracer import Tracer, handles, lift, record, record_many, recording_of, unlisted
from .ufuncs import result_type
from .writes import write

_LAYOUT_DECIDES = (
    "whether a reshape of this array is a view or a copy depends on its layout in memory, so a"
    " write to it cannot be traced. Reshape a .copy() of it."
)

handles(np.shape)(lambda a: a.shape)
handles(np.ndim)(lambda a: a.ndim)
handles(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
handles(np.result_type)(result_type)
handles(np.matrix_transpose)(lambda x: x.mT)
handles(np.atleast_1d)(lambda a: a if a.ndim else a[None])
handles(np.atleast_2d)(lambda a: a if a.ndim > 1 else a[(None,) * (2 - a.ndim)])


def _strong(a: Tracer) -> Any:
    """A Python number that passes through a NumPy function comes out as NumPy's."""
    return record(ops.Snapshot, a) if a.weak else a


def axes_of(rank: int, axis: Any) -> tuple[int, ...]:
    """An `axis` argument as a tuple counted from 0. None means every axis."""
    listed = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    try:
        return dims.axes_in(rank, list(map(operator.index, listed)))
    except TracingError:
        raise
    except Error as error:
        raise untraceable(str(error)) from None


def size_vector(sizes: Any) -> Any:
    """Sizes as an attribute: a tuple, or a traced vector if any of them is traced."""
    if isinstance(sizes, Tracer) and sizes.ndim == 1:
        sizes = list(sizes)
    listed = list(sizes) if isinstance(sizes, Sequence) or np.ndim(sizes) else [sizes]
    if not any(isinstance(size, Tracer) for size in listed):
        return tuple(map(operator.index, listed))
    recording = recording_of(*listed)
    parts = [
        lift(recording, size, INT64)[None] if isinstance(size, Tracer) else np.array([size])
        for size in listed
    ]
    return record(ops.Concat, *parts, axis=0) if len(parts) > 1 else parts[0]


@handles("astype", np.astype)
def astype(x: Tracer, dtype: Any, copy: bool = True) -> Any:
    try:
        dtype = checked_dtype(dtype)
    except Error as error:
        raise untraceable(str(error)) from None
    if dtype == x.dtype and not copy:
        return x
    result = record(ops.Snapshot, x) if dtype == x.dtype else record(ops.Cast, x, dtype=dtype)
    result.scalar = x.scalar
    return result


@handles(np.copy)
def copy(a: Tracer, order: str = "K") -> Any:
    result = record(ops.Snapshot, a)
    result.scalar = a.scalar and order == "C"
    result.permuted = result.memory.layout_unsure = order == "F" or (order != "C" and a.permuted)
    return result


@handles(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Tracer):
        src.__array__()
    write(dst, src if where is True else np.where(where, src, dst))


@handles(np.reshape)
def reshape(a: Tracer, shape: Any, order: str = "C") -> Any:
    if order == "F":
        return reshape(a.T, shape[::-1] if isinstance(shape, Sequence) else shape).T
    if order != "C":
        raise untraceable(f"order={order!r} depends on the layout in memory: use 'C' or 'F'")
    result = record(ops.Reshape, a, shape=size_vector(shape))
    regroups = [size for size in a.dims if size != 1] != [size for size in result.dims if size != 1]
    if regroups and a.memory.layout_unsure:
        a.memory.unwritable = _LAYOUT_DECIDES
    elif (
        regroups
        and (a.permuted or a.recording.depth)
        and not (_is_whole(a) and a.memory.example is None)
    ):
        like = _laid_out_like(a) if result.value.spec.is_static else None
        try:
            is_view = like is not None and like.reshape(result.dims, copy=False) is not None
        except ValueError:
            is_view = result.permuted = False  # the copy is row-major
        if a.recording.depth and not is_view:  # under grad, a write is carried through every view
            a.memory.unwritable = _LAYOUT_DECIDES
    return result


@handles(np.ravel)
def ravel(a: Tracer, order: str = "C") -> Any:
    """Unlike `reshape(-1)`, it copies whatever is not contiguous."""
    if order != "C":
        return ravel(a.T) if order == "F" else reshape(a, -1, order)
    like = _laid_out_like(a)
    if a.memory.layout_unsure or (like is None and not _is_whole(a)):
        a.memory.unwritable = _LAYOUT_DECIDES
    return reshape(a if like is None or like.flags.c_contiguous else copy(a, "C"), -1)


def _views(a: Tracer) -> tuple[Value, list[Value]]:
    """The tensor that owns an array's memory, and the views that lead from it to the array."""
    views, value = [], a.recording.read(a)
    while value.op.aliases:
        views += [value] if value.op.is_view and value.op is not ops.Identity else []
        value = value.inputs[0]
    return value, views[::-1]


def _is_whole(a: Tracer) -> bool:
    return all(view.op in (ops.Reshape, ops.Squeeze, ops.ExpandDims) for view in _views(a)[1])


def _laid_out_like(a: Tracer) -> Array | None:
    """A real array with the strides that NumPy would give this one. None if a symbol decides."""
    owner, views = _views(a)
    if not owner.spec.is_static or any(view.node.dynamic for view in views):
        return None
    array = np.empty(owner.spec.sizes, bool) if a.memory.example is None else a.memory.example
    for view in views:
        array = evaluate(view.node, [array], np)[view.tensor.slot]
    return array


@handles(np.transpose)
def transpose(a: Tracer, axes: Any = None) -> Any:
    order = tuple(reversed(range(a.ndim))) if axes is None else axes_of(a.ndim, axes)
    return (
        _strong(a) if a.ndim < 2 and len(order) == a.ndim else record(ops.Transpose, a, perm=order)
    )


@handles(np.swapaxes)
def swapaxes(a: Tracer, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    (first,), (second,) = axes_of(a.ndim, axis1), axes_of(a.ndim, axis2)
    order[first], order[second] = second, first
    return transpose(a, order)


@handles(np.moveaxis)
def moveaxis(a: Tracer, source: Any, destination: Any) -> Any:
    moved = dict(zip(axes_of(a.ndim, destination), axes_of(a.ndim, source), strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in moved.values())
    return transpose(a, [moved[place] if place in moved else next(rest) for place in range(a.ndim)])


@handles(np.expand_dims)
def expand_dims(a: Tracer, axis: Any) -> Any:
    return record(ops.ExpandDims, a, axes=axes_of(a.ndim + int(np.size(axis)), axis))


@handles(np.squeeze)
def squeeze(a: Tracer, axis: Any = None) -> Any:
    if axis is None and not dims.all_ints(a.dims):
        raise untraceable("a symbolic size may or may not be 1. Say which axis to squeeze.")
    axes = [index for index, size in enumerate(a.dims) if size == 1] if axis is None else axis
    return _strong(a) if a.scalar else record(ops.Squeeze, a, axes=axes_of(a.ndim, axes))


@handles(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    sizes = size_vector(shape)
    result = record(ops.BroadcastTo, array, shape=sizes)
    if isinstance(sizes, tuple) and ops.enlarges(result.dims, sizes):
        raise untraceable(f"shape {dims.show(array.dims)} does not broadcast to {sizes}")
    return result


@handles(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Any:
    arrays = [unlisted(part) for part in arrays]
    recording, common = recording_of(*arrays), dtype or result_type(*arrays)
    parts = [lift(recording, part, common) for part in arrays]
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    return record(ops.Concat, *parts, axis=axes_of(parts[0].ndim, axis)[0])


@handles(np.stack)
def stack(arrays: Any, axis: int = 0, dtype: Any = None) -> Any:
    return concatenate([np.expand_dims(unlisted(part), axis) for part in arrays], axis, dtype)


@handles(np.vstack)
def vstack(tup: Any) -> Any:
    return concatenate([np.atleast_2d(part) for part in tup])


@handles(np.hstack)
def hstack(tup: Any) -> Any:
    parts = [np.atleast_1d(part) for part in tup]
    return concatenate(parts, int(parts[0].ndim > 1))


@handles(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate(
        [part if np.ndim(part) > 1 else np.reshape(part, (-1, 1)) for part in tup], 1
    )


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


@handles(np.full_like)
def full_like(a: Tracer, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if isinstance(fill_value, Tracer) or np.ndim(fill_value):
        value = lift(a.recording, fill_value, dtype)
        return copy(broadcast_to(value, a.shape if shape is None else shape), "C")
    if shape is not None:
        a = broadcast_to(lift(a.recording, 0, dtype), shape)
    result = record(ops.FullLike, a, value=np.array(fill_value).astype(dtype).item(), dtype=dtype)
    result.scalar = False
    return result


handles(np.zeros_like, np.empty_like)(
    lambda a, dtype=None, shape=None: full_like(a, 0, dtype, shape)
)
handles(np.ones_like)(lambda a, dtype=None, shape=None: full_like(a, 1, dtype, shape))


@handles(np.flip)
def flip(m: Tracer, axis: Any = None) -> Any:
    axes = axes_of(m.ndim, axis)
    return m[tuple(slice(None, None, -1 if index in axes else 1) for index in range(m.ndim))]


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
    a, axis = (reshape(a, -1), 0) if axis is None else (a, axes_of(a.ndim, axis)[0])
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
