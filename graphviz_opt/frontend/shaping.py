"""NumPy's functions that copy, convert, fill or view arrays, on tracers."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, dims
from graphviz_opt.ir.spec import INT64, checked_dtype

from . import memory
from .dispatch import HANDLERS, handles
from .elementwise import result_type
from .location import TracingError, untraceable
from .memory import write
from .tracer import Tracer, as_arrays, lift, record, recording_of, unlisted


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
        recording_of(src, where).refuse_concrete_target()
    write(dst, src if where is True else np.where(where, src, dst))


@handles(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if isinstance(fill_value, Tracer) or np.ndim(fill_value):
        value = lift(a.recording, fill_value, dtype)
        return copy(np.broadcast_to(value, a.shape if shape is None else shape), "C")
    if shape is not None:
        a = np.broadcast_to(lift(a.recording, 0, dtype), shape)
    result = record(ops.FullLike, a, value=np.array(fill_value).astype(dtype).item(), dtype=dtype)
    result.scalar = False
    return result


handles(np.zeros_like, np.empty_like)(
    lambda a, dtype=None, shape=None: full_like(a, 0, dtype, shape)
)
handles(np.ones_like)(lambda a, dtype=None, shape=None: full_like(a, 1, dtype, shape))


@handles("convert")
def convert(x: Tracer, kind: Any) -> Any:
    """`np.float32(x)`, or `float(x)`, whose result adapts to other operands as Python's does."""
    if issubclass(kind, np.generic):
        result = astype(x, kind, copy=x.ndim == 0)
        result.scalar = x.ndim == 0
        return result
    if any(size != 1 for size in x.dims):
        raise untraceable("only an array with one element can become a Python number")
    result = astype(x.reshape(()) if x.ndim else x, kind)
    if kind is int and (x.dtype.kind == "f" or x.dtype == np.uint64):
        result = HANDLERS["library"](x.recording, _whole_number, (x.reshape(()),), {})
    result.scalar = result.weak = True
    return result


def _whole_number(x: Any) -> int:
    """Unlike a cast, it raises on NaN and on what does not fit."""
    return int(np.int64(int(x)))


def _new(like: Tracer, shape: Any, fill: Any, dtype: Any, order: str = "C") -> Any:
    if order != "C":
        return copy(_new(like, shape, fill, dtype), order)
    dtype = (
        result_type(np.asarray(fill, like=like) if isinstance(fill, Tracer) else fill)
        if dtype is None
        else dtype
    )
    return full_like(like, fill, dtype, shape=shape)


@handles(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, like: Tracer) -> Any:
    return _new(like, shape, fill_value, dtype, order)


handles(np.zeros, np.empty)(lambda shape, *args, **kwargs: full(shape, 0.0, *args, **kwargs))
handles(np.ones)(lambda shape, *args, **kwargs: full(shape, 1.0, *args, **kwargs))


def _diagonals(function: Any, keep: np.ufunc) -> None:
    @handles(function)
    def handler(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Tracer) -> Any:
        if not any(map(_is_symbolic, (N, M, k))):
            sizes = (None if size is None else operator.index(size) for size in (N, M, k))
            return lift(like.recording, function(*sizes, dtype)).copy()
        like.recording.expect(lambda: N >= 0 and (M is None or M >= 0))
        return keep(arange(N if M is None else M) - k, arange(N)[:, None]).astype(dtype)


_diagonals(np.eye, np.equal)
_diagonals(np.tri, np.less_equal)


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, Tracer) and size.dtype.kind == "i" and not size.may_fix


def arange(size: Any) -> Any:
    if isinstance(size, Tracer):
        return record(ops.Range, start=0, stop=size, step=1, dtype=INT64)
    return np.arange(size)


@handles(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Tracer,
) -> Any:
    result = lift(like.recording, object, dtype)
    is_new = result.scalar or not isinstance(object, np.ndarray)  # as from a number or a list
    in_order = order in (None, "K", "A") or result.ndim == 0
    if not (copy or is_new or in_order):
        in_order = memory.ravel_is_view(result if order == "C" else result.T)
    if copy or is_new or not in_order:
        result = np.copy(result, order or "K")  # type: ignore[call-overload]
        result.scalar = False
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@handles(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, like: Tracer) -> Any:
    return array(a, dtype, copy=copy, order=order, like=like)


handles(np.ascontiguousarray)(
    lambda a, dtype=None, *, like: array(a, dtype, copy=None, order="C", ndmin=1, like=like)
)


@handles(np.arange)
def arange_like(*bounds: Any, like: Tracer, dtype: Any = None) -> Any:
    if len(bounds) == 1 and _is_symbolic(bounds[0]):
        return lift(like.recording, arange(bounds[0]), dtype)
    if any(map(_is_symbolic, bounds)) and all(isinstance(bound, int) for bound in bounds):
        start, stop, step = (*bounds, 1)[:3]
        counts = record(ops.Range, start=start, stop=stop, step=step, dtype=INT64)
        return lift(like.recording, counts, dtype)
    if any(isinstance(bound, Tracer) for bound in bounds):
        return HANDLERS["library"](like.recording, np.arange, bounds, {"dtype": dtype})
    return lift(like.recording, np.arange(*bounds, dtype=dtype)).copy()


handles(np.shape)(lambda a: a.shape)
handles(np.ndim)(lambda a: a.ndim)
handles(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
handles(np.result_type)(result_type)
handles(np.matrix_transpose)(lambda x: x.mT)
handles(np.atleast_1d)(lambda a: a if a.ndim else a[None])
handles(np.atleast_2d)(lambda a: a if a.ndim > 1 else a[(None,) * (2 - a.ndim)])


def axes_of(rank: int, axis: Any) -> tuple[int, ...]:
    """An `axis` argument as a tuple counted from 0. None means every axis."""
    if axis is None:
        return tuple(range(rank))
    listed = axis if isinstance(axis, Sequence) else [axis]
    try:
        return dims.axes_in(rank, list(map(operator.index, listed)))
    except TracingError:
        raise
    except Error as error:
        raise untraceable(str(error)) from None


def flat_or_along(a: Any, axis: int | None) -> tuple[Any, int]:
    """An array and one of its axes, for the functions in which `axis=None` means flattened."""
    if axis is None:
        return record(ops.Reshape, a, shape=(-1,)), 0
    return a, axes_of(a.ndim, axis)[0]


def size_vector(sizes: Any) -> Any:
    """Sizes as an attribute: a tuple, or a traced vector if any of them is traced."""
    if isinstance(sizes, Tracer) and sizes.ndim == 1:
        sizes = sizes.tolist() if sizes.may_fix else list(sizes)
    listed = list(sizes) if isinstance(sizes, Sequence) or np.ndim(sizes) else [sizes]
    listed = [s.known() if isinstance(s, Tracer) and s.may_fix else s for s in listed]
    if not any(isinstance(size, Tracer) for size in listed):
        return tuple(map(operator.index, listed))
    recording = recording_of(*listed)
    parts = [
        lift(recording, size, INT64)[None] if isinstance(size, Tracer) else np.array([size])
        for size in listed
    ]
    return record(ops.Concat, *parts, axis=0) if len(parts) > 1 else parts[0]


@handles(np.reshape)
def reshape(a: Tracer, shape: Any, order: str = "C") -> Any:
    if order == "F":
        return reshape(a.T, shape[::-1] if isinstance(shape, Sequence) else shape).T
    if order != "C":
        raise untraceable(f"order={order!r} depends on the layout in memory: use 'C' or 'F'")
    result = record(ops.Reshape, a, shape=size_vector(shape))
    memory.note_reshape(a, result)
    return result


@handles(np.ravel)
def ravel(a: Tracer, order: str = "C") -> Any:
    """Unlike `reshape(-1)`, it copies whatever is not contiguous."""
    if order != "C":
        return ravel(a.T) if order == "F" else reshape(a, -1, order)
    return reshape(a if memory.ravel_is_view(a) else a.copy(), -1)


@handles(np.transpose)
def transpose(a: Tracer, axes: Any = None) -> Any:
    order = tuple(reversed(range(a.ndim))) if axes is None else axes_of(a.ndim, axes)
    if a.ndim < 2 and len(order) == a.ndim:
        return as_arrays(a)[0]
    return record(ops.Transpose, a, perm=order)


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
    return as_arrays(a)[0] if a.scalar else record(ops.Squeeze, a, axes=axes_of(a.ndim, axes))


@handles(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    sizes = size_vector(shape)
    result = record(ops.BroadcastTo, array, shape=sizes)
    if not (isinstance(sizes, tuple) and result.value.spec.is_static):
        wanted = list(shape) if np.iterable(shape) else [shape]
        pairs = list(zip(np.shape(array)[::-1], wanted[::-1], strict=False))
        result.recording.expect(lambda: all(own == size or own == 1 for own, size in pairs))
    if isinstance(sizes, tuple) and ops.enlarges(result.dims, sizes):
        raise untraceable(f"shape {dims.show(array.dims)} does not broadcast to {sizes}")
    return result


@handles(np.flip)
def flip(m: Tracer, axis: Any = None) -> Any:
    axes = axes_of(m.ndim, axis)
    return m[tuple(slice(None, None, -1 if index in axes else 1) for index in range(m.ndim))]


handles(np.fliplr)(lambda m: m[:, ::-1])
handles(np.flipud)(lambda m: m[::-1])
handles(np.atleast_3d)(lambda a: a if a.ndim > 2 else np.atleast_2d(a)[..., None])


@handles(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = np.swapaxes(np.flip(m, axes[1]), *axes)
    return m


@handles(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    # Concrete operands stay concrete, so their values can still be looked at.
    parts = [
        np.asarray(a, like=a if isinstance(a, Tracer) else None) for a in map(unlisted, arrays)
    ]
    return tuple(part if part.shape == shape else np.broadcast_to(part, shape) for part in parts)


@handles(np.rollaxis)
def rollaxis(a: Tracer, axis: int, start: int = 0) -> Any:
    (axis,), start = axes_of(a.ndim, axis), start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - (axis < start))


@handles(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    spread = [
        np.reshape(x, [-1 if axis == own else 1 for axis in range(len(xi))])
        for x, own in zip(xi, axes, strict=True)
    ]
    return tuple(grid.copy() for grid in broadcast_arrays(*spread))
