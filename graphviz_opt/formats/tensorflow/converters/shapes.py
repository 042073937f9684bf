"""Ops that ask about shapes, fill them or change them."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.formats.importing import require
from graphviz_opt.ir import Error, Value, dims
from graphviz_opt.ir.spec import INT64

from . import sizes
from .call import Call, Converter, is_integer


def _shape(call: Call, x: Value) -> Value:
    return ops.Shape(x).cast(call.dtype("out_type", "int32"))


def _size(call: Call, x: Value) -> Value:
    return ops.Prod(ops.Shape(x), axes=(0,)).cast(call.dtype("out_type", "int32"))


def _rank(call: Call, x: Value) -> Value:
    rank = sizes.rank_of(x)
    return rank.cast(np.dtype("int32")) if isinstance(rank, Value) else x.lift(np.int32(rank))


def _filled_like(number: int) -> Converter:
    def convert(call: Call, x: Value) -> Value:
        require(x.dtype is not None)
        return ops.FullLike(x, value=number, dtype=x.dtype)

    return convert


def _fill(call: Call, shape: Value, value: Value) -> Value:
    return ops.BroadcastTo(_number(value), shape=sizes.flat(shape))


def _number(x: Value) -> Value:
    return x if x.shape == () else ops.Reshape(x, shape=())


def _range(call: Call, start: Value, limit: Value, delta: Value) -> Value:
    dtype = call.dtype("Tidx", "int32")
    if dtype.kind != "f":
        first, stop, step = map(sizes.scalar, (start, limit, delta))
        return call.builder.emit(
            ops.Range, (), {"start": first, "stop": stop, "step": step, "dtype": dtype}
        )[0]
    # The length is worked out in the dtype: in float32, 0.3 is exactly 3 steps of 0.1.
    start, limit, delta = map(_number, (start, limit, delta))
    length = ops.Ceil((limit - start) / delta).cast(INT64)
    return start + ops.Range(start=0, stop=length, step=1, dtype=dtype) * delta


def _transpose(call: Call, x: Value, order: Value) -> Value:
    perm = sizes.flat(order)
    return ops.Transpose(x, perm=dims.axes_in(len(perm), perm) if isinstance(perm, tuple) else perm)


def _squeeze(call: Call, x: Value) -> Value:
    axes: tuple[int, ...] = call.attr("squeeze_dims", ())
    if x.spec.rank:
        axes = tuple(axis + x.spec.rank if -x.spec.rank <= axis < 0 else axis for axis in axes)
    return ops.Squeeze(x, axes=tuple(dict.fromkeys(axes))) if axes else ops.Squeeze(x)


def _widths(paddings: Value) -> object:
    """TensorFlow has a (before, after) for each axis; Pad takes the befores, then the afters."""
    widths = sizes.flat(ops.Transpose(paddings, perm=(1, 0)))
    if isinstance(widths, tuple) and any(width < 0 for width in widths):
        raise Error("paddings must not be negative")
    return widths


def _mirror_pad(call: Call, x: Value, paddings: Value) -> Value:
    return ops.Pad(
        x, pads=_widths(paddings), mode=call.choice("mode", "REFLECT", "SYMMETRIC").lower()
    )


def _one_hot(call: Call, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    if not is_integer(indices):
        raise Error(f"the indices must be integers, not {indices.dtype}")
    axis = call.attr("axis", -1)
    classes = sizes.count_to(sizes.scalar(depth), indices)
    if axis != -1:
        classes = sizes.with_trailing_axes(classes, sizes.rank_of(indices) - axis)
    return ops.Where(ops.Equal(ops.ExpandDims(indices.cast(INT64), axes=(axis,)), classes), on, off)


TABLE: dict[str, Converter] = {
    "Shape": _shape,
    "ShapeN": lambda call, first, *rest: [_shape(call, x) for x in (first, *rest)],
    "Size": _size,
    "Rank": _rank,
    "ZerosLike": _filled_like(0),
    "OnesLike": _filled_like(1),
    "Fill": _fill,
    "Range": _range,
    "OneHot": _one_hot,
    "Reshape": lambda call, x, shape: ops.Reshape(x, shape=sizes.flat(shape)),
    "Transpose": _transpose,
    "ExpandDims": lambda call, x, axis: ops.ExpandDims(x, axes=sizes.packed([sizes.scalar(axis)])),
    "Squeeze": _squeeze,
    "BroadcastTo": lambda call, x, shape: ops.BroadcastTo(x, shape=sizes.flat(shape)),
    "Tile": lambda call, x, multiples: ops.Tile(x, repeats=sizes.flat(multiples)),
    "Pad": lambda call, x, paddings: ops.Pad(x, pads=_widths(paddings)),
    "PadV2": lambda call, x, paddings, value: ops.Pad(x, value, pads=_widths(paddings)),
    "MirrorPad": _mirror_pad,
}
