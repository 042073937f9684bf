"""NumPy's functions that view an array under another shape, on tracers."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, dims
from graphviz_opt.ir.spec import INT64

from . import layout
from .dispatch import handles
from .location import TracingError, untraceable
from .tracer import Tracer, as_arrays, lift, record, recording_of, unlisted
from .ufuncs import result_type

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
    layout.note_reshape(a, result)
    return result


@handles(np.ravel)
def ravel(a: Tracer, order: str = "C") -> Any:
    """Unlike `reshape(-1)`, it copies whatever is not contiguous."""
    if order != "C":
        return ravel(a.T) if order == "F" else reshape(a, -1, order)
    return reshape(a if layout.ravel_is_view(a) else a.copy(), -1)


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
