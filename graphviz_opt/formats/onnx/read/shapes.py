"""Constants, shapes and indexing: the ops that arrange elements and compute none."""

from typing import Any

import numpy as np
from onnx import NodeProto, SparseTensorProto, TensorProto

from graphviz_opt import ops
from graphviz_opt.formats.importing import Unsupported, require, static_rank
from graphviz_opt.ir import Error, Node, Value, dims
from graphviz_opt.ir.spec import BOOL, FLOAT32, INT64

from ..schemas import SCATTER_COMBINERS
from ..tensors import DTYPE_OF, array_of, dense_array_of
from .table import Context, dtype_of, integer, integers, known, length_of, reads, scalar

_LITERALS = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


@reads("Constant")
def _constant(ctx: Context, **attrs: Any) -> Value:
    if len(attrs) != 1:
        raise Error("it needs exactly one value")
    ((kind, value),) = attrs.items()
    if isinstance(value, SparseTensorProto):
        return ctx.builder.constant(dense_array_of(value, ctx.path))
    if isinstance(value, TensorProto):
        require(value.data_type in DTYPE_OF)
        return ctx.builder.constant(array_of(value, ctx.path))
    require(kind in _LITERALS and np.array(value).dtype.kind in "if")
    return ctx.builder.constant(np.array(value, _LITERALS[kind]))


@reads("ConstantOfShape")
def _constant_of_shape(ctx: Context, shape: Value, value: TensorProto | None = None) -> Value:
    require(value is None or value.data_type in DTYPE_OF)
    fill = np.zeros((), FLOAT32) if value is None else array_of(value, ctx.path)
    return ops.BroadcastTo(scalar(ctx.builder.constant(fill)), shape=integers(shape))


@reads("Range")
def _range(ctx: Context, start: Value, stop: Value, step: Value, stash_type: int = 1) -> Value:
    dtype = dtype_of(start, stop, step)
    return ops.Range(start=scalar(start), stop=scalar(stop), step=scalar(step), dtype=dtype)


@reads("Shape")
def _shape(ctx: Context, x: Value, start: int = 0, end: int = ops.AFTER_LAST) -> Value:
    if (start, end) == (0, ops.AFTER_LAST):
        return ops.Shape(x)
    return ops.Slice(ops.Shape(x), starts=(start,), stops=(end,), steps=(1,), axes=(0,))


reads("Size")(lambda ctx, x: ops.Prod(ops.Shape(x), axes=(0,)))
reads("Unsqueeze")(lambda ctx, x, axes: ops.ExpandDims(x, axes=integers(axes)))
reads("Expand")(lambda ctx, x, shape: ops.BroadcastTo(x, shape=integers(shape)))
reads("Tile")(lambda ctx, x, repeats: ops.Tile(x, repeats=integers(repeats)))


@reads("Reshape")
def _reshape(ctx: Context, x: Value, shape: Value, allowzero: int = 0) -> Value:
    sizes = known(shape)
    if allowzero or (sizes is not None and 0 not in sizes):
        return ops.Reshape(x, shape=integers(shape))
    return ops.Reshape(x, shape=integers(shape), copy_zeros=True)


@reads("Flatten")
def flatten(ctx: Context, x: Value, axis: int = 1) -> Value:
    halves = ops.Flatten.infer(x.spec, axis).shape  # type: ignore[union-attr]
    shape = tuple(size if isinstance(size, int) else -1 for size in halves or ())
    if shape in ((-1, -1), (-1, 0), (0, -1)):
        return ops.Flatten(x, axis=axis)
    return ops.Reshape(x, shape=shape)


@reads("Squeeze")
def _squeeze(ctx: Context, x: Value, axes: Any = None) -> Value:
    require(axes is None or known(axes) != ())  # runtimes disagree about an empty list
    return ops.Squeeze(x) if axes is None else ops.Squeeze(x, axes=integers(axes))


@reads("Transpose")
def _transpose(ctx: Context, x: Value, perm: Any = None) -> Value:
    return ops.Transpose(x, perm=tuple(reversed(range(static_rank(x)))) if perm is None else perm)


@reads("Pad")
def _pad(
    ctx: Context, x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Value:
    attrs = {"pads": integers(pads)}
    attrs |= {} if mode == "constant" else {"mode": mode}
    attrs |= {} if axes is None else {"axes": integers(axes)}
    if isinstance(value, float):
        value = x.lift(np.array(value, dtype_of(x)))
    is_used = value is not None and mode == "constant" and value.spec.size != 0
    return ops.Pad(x, *([scalar(value)] if is_used else []), **attrs)


@reads("Trilu")
def _trilu(ctx: Context, x: Value, k: Value | None = None, upper: int = 1) -> Value:
    return ops.Triangle(x, upper=bool(upper), diagonal=0 if k is None else integer(k))


reads("Concat")(lambda ctx, *parts, axis: ops.Concat(*parts, axis=axis))
reads("Gather")(lambda ctx, x, indices, axis=0: ops.Gather(x, indices, axis=axis))
reads("GatherElements")(lambda ctx, x, indices, axis=0: ops.GatherElements(x, indices, axis=axis))
reads("GatherND")(
    lambda ctx, x, indices, batch_dims=0: ops.GatherND(x, indices, batch_axes=batch_dims)
)


@reads("ScatterElements", "Scatter")
def _scatter_elements(
    ctx: Context, *operands: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    require(reduction in SCATTER_COMBINERS)
    return ops.ScatterElements(*operands, axis=axis, combine=SCATTER_COMBINERS[reduction])


@reads("ScatterND")
def _scatter_nd(ctx: Context, *operands: Value, reduction: str = "none") -> Value:
    require(reduction in SCATTER_COMBINERS)
    return ops.ScatterND(*operands, combine=SCATTER_COMBINERS[reduction])


@reads("NonZero")
def _non_zero(ctx: Context, x: Value) -> Value:
    dtype_of(x)
    require(static_rank(x) > 0)  # for a scalar, ONNX Runtime gives one row and the standard none
    flags = (x if x.dtype == BOOL else ops.NotEqual(x, 0)).cast(INT64)
    return ops.NonZero(x, count=ops.Sum(flags, axes=tuple(range(static_rank(x)))))


@reads("Compress")
def _compress(ctx: Context, x: Value, condition: Value, axis: int | None = None) -> Value:
    x = ops.Reshape(x, shape=(-1,)) if axis is None else x
    return ops.Gather(x, ops.Squeeze(_non_zero(ctx, condition), axes=(0,)), axis=axis or 0)


@reads("Slice")
def _slice(
    ctx: Context, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Value:
    starts, stops = integers(starts), integers(ends)
    axes = tuple(range(length_of(starts))) if axes is None else integers(axes)
    steps = (1,) * length_of(axes) if steps is None else integers(steps)
    if isinstance(stops, tuple) and isinstance(steps, tuple) and len(stops) == len(steps):
        stops = tuple(  # or ONNX's inference would find the slice empty
            ops.BEFORE_FIRST if step < 0 and stop in ops.OPEN_STOPS else stop
            for stop, step in zip(stops, steps, strict=True)
        )
    dialect = {"dialect": "onnx"} if ops.dialects_may_differ(starts, stops, steps) else {}
    return ops.Slice(x, starts=starts, stops=stops, steps=steps, axes=axes, **dialect)


@reads("Split")
def _split(
    ctx: Context, x: Value, split: Any = None, axis: int = 0, num_outputs: int | None = None
) -> Any:
    count = len(ctx.node.output)
    if split is not None:
        return ops.Split.many(x, axis=axis, count=count, sizes=integers(split))
    if num_outputs not in (None, count):
        raise Error(f"num_outputs is {num_outputs}, but it has {count} outputs")
    size = dims.fresh() if x.shape is None else x.shape[dims.axis_in(len(x.shape), axis)]
    if num_outputs is None or dims.quotient(size, count) is not None:
        return ops.Split.many(x, axis=axis, count=count)
    # Parts are rounded up, and the last takes what is left.
    if isinstance(size, int):
        part = -(-size // count)
        sizes: Any = (*[part] * (count - 1), size - part * (count - 1))
    else:
        whole = ops.Gather(ops.Shape(x), np.array([axis], INT64), axis=0)
        most = ops.TruncDiv(whole + (count - 1), count)
        others = most if count == 2 else most * (count - 1)
        sizes = ops.Concat(*[most] * (count - 1), whole - others, axis=0)
    return ops.Split.many(x, axis=axis, count=count, sizes=sizes)


def is_sequence(node: Node) -> bool:
    """Whether a node makes a sequence that SequenceAt can see through."""
    is_standard = node.op is ops.Opaque and "domain" not in node.attrs
    return is_standard and node.attrs["label"] in ("SplitToSequence", "SequenceConstruct")


@reads("SequenceAt")
def _sequence_at(ctx: Context, sequence: Value, position: Value) -> Value:
    """Sequences are opaque, but an element at a fixed position can be taken from their source."""
    positions, operands = known(position), sequence.inputs
    require(is_sequence(sequence.node) and operands)
    require(not any(value.tensor in ctx.opaque.foreign for value in operands))
    if positions is None or len(positions) != 1:
        raise Unsupported
    if sequence.attrs["label"] == "SequenceConstruct":
        return operands[_position_in(len(operands), positions[0])]
    attrs = {a.name: a.i for a in NodeProto.FromString(sequence.attrs["_onnx_node"]).attribute}
    x, *split = operands
    require(x.shape is not None)
    axis = dims.axis_in(len(x.shape or ()), attrs.get("axis", 0))
    start, stop = _part_bounds((x.shape or ())[axis], split[0] if split else None, positions[0])
    part = ops.Slice(x, starts=(start,), stops=(stop,), steps=(1,), axes=(axis,))
    return part if split or attrs.get("keepdims", 1) else ops.Squeeze(part, axes=(axis,))


def _position_in(count: int, position: int) -> int:
    if not -count <= position < count:
        raise Error(f"position {position} is out of range for a sequence of {count}")
    return position % count


def _part_bounds(size: dims.Dim, split: Value | None, position: int) -> tuple[int, int]:
    """`split` lists the length of each part, or is a scalar that is the length of them all."""
    lengths = (1,) if split is None else known(split)
    if not lengths:
        raise Unsupported
    if split is not None and split.shape != ():
        position = _position_in(len(lengths), position)
        return sum(lengths[:position]), sum(lengths[: position + 1])
    require(lengths[0] > 0 and (isinstance(size, int) or position >= 0))
    if isinstance(size, int):
        position = _position_in(-(-size // lengths[0]), position)
    return position * lengths[0], (position + 1) * lengths[0]
