"""Shapes, fills and slicing: the ops that arrange elements and compute none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphviz_opt import ops
from graphviz_opt.formats.importing import require, static_rank
from graphviz_opt.ir import Error, Value, dims
from graphviz_opt.ir.spec import INT64
from graphviz_opt.ops.indexing import AFTER_LAST, BEFORE_FIRST

from ..records import MOST_OUTPUTS
from . import sizes
from .context import Context, Converter, is_integer
from .sizes import Size, choose, packed

_MASK_BITS = 32


def _shape(ctx: Context, x: Value) -> Value:
    return ops.Shape(x).cast(ctx.dtype("out_type", "int32"))


def _size(ctx: Context, x: Value) -> Value:
    return ops.Prod(ops.Shape(x), axes=(0,)).cast(ctx.dtype("out_type", "int32"))


def _rank(ctx: Context, x: Value) -> Value:
    rank = sizes.rank_of(x)
    return rank.cast(np.dtype("int32")) if isinstance(rank, Value) else x.lift(np.int32(rank))


def _filled_like(number: int) -> Converter:
    def convert(ctx: Context, x: Value) -> Value:
        require(x.dtype is not None)
        return ops.FullLike(x, value=number, dtype=x.dtype)

    return convert


def _fill(ctx: Context, shape: Value, value: Value) -> Value:
    return ops.BroadcastTo(_number(value), shape=sizes.flat(shape))


def _number(x: Value) -> Value:
    return x if x.shape == () else ops.Reshape(x, shape=())


def _range(ctx: Context, start: Value, limit: Value, delta: Value) -> Value:
    dtype = ctx.dtype("Tidx", "int32")
    if dtype.kind != "f":
        first, stop, step = map(sizes.scalar, (start, limit, delta))
        return ctx.builder.emit(
            ops.Range, (), {"start": first, "stop": stop, "step": step, "dtype": dtype}
        )[0]
    # The length is worked out in the dtype: in float32, 0.3 is exactly 3 steps of 0.1.
    start, limit, delta = map(_number, (start, limit, delta))
    length = ops.Ceil((limit - start) / delta).cast(INT64)
    return start + ops.Range(start=0, stop=length, step=1, dtype=dtype) * delta


def _transpose(ctx: Context, x: Value, order: Value) -> Value:
    perm = sizes.flat(order)
    return ops.Transpose(x, perm=dims.axes_in(len(perm), perm) if isinstance(perm, tuple) else perm)


def _squeeze(ctx: Context, x: Value) -> Value:
    axes: tuple[int, ...] = ctx.attr("squeeze_dims", ())
    if x.spec.rank:
        axes = tuple(axis + x.spec.rank if -x.spec.rank <= axis < 0 else axis for axis in axes)
    return ops.Squeeze(x, axes=tuple(dict.fromkeys(axes))) if axes else ops.Squeeze(x)


def _widths(paddings: Value) -> object:
    """TensorFlow has a (before, after) for each axis; Pad takes the befores, then the afters."""
    widths = sizes.flat(ops.Transpose(paddings, perm=(1, 0)))
    if isinstance(widths, tuple) and any(width < 0 for width in widths):
        raise Error("paddings must not be negative")
    return widths


def _mirror_pad(ctx: Context, x: Value, paddings: Value) -> Value:
    return ops.Pad(
        x, pads=_widths(paddings), mode=ctx.choice("mode", "REFLECT", "SYMMETRIC").lower()
    )


def _one_hot(ctx: Context, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    if not is_integer(indices):
        raise Error(f"the indices must be integers, not {indices.dtype}")
    axis = ctx.attr("axis", -1)
    classes = sizes.arange(sizes.scalar(depth), indices)
    if axis != -1:
        classes = sizes.with_trailing_axes(classes, sizes.rank_of(indices) - axis)
    return ops.Where(ops.Equal(ops.ExpandDims(indices.cast(INT64), axes=(axis,)), classes), on, off)


class _Cut(NamedTuple):
    """`start:stop:step` along one axis."""

    axis: Size
    start: Size
    stop: Size
    step: Size = 1


def _sliced(x: Value, cuts: Sequence[_Cut], drop: Sequence[int] = (), **attrs: str) -> Value:
    cuts = [cut for cut in cuts if cut[1:] != (0, AFTER_LAST, 1)]
    if not cuts:
        return x
    axes, starts, stops, steps = map(packed, zip(*cuts, strict=True))
    dropped = {"drop": tuple(drop)} if drop else {}
    return ops.Slice(x, starts=starts, stops=stops, steps=steps, axes=axes, **dropped, **attrs)


def _slice(ctx: Context, x: Value, begin: Value, size: Value) -> Value:
    starts, lengths = _equally_long([begin, size], x.spec.rank)
    if x.spec.rank not in (None, len(starts)):
        raise Error(f"{x.spec} needs a start and a size for each axis")
    cuts = []
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        cuts.append(_Cut(axis, start, choose(length < 0, AFTER_LAST, start + length)))
    return _sliced(x, cuts, dialect="strict")


def _equally_long(vectors: Sequence[Value], count: int | None = None) -> list[list[Size]]:
    lengths = {vector.spec.size for vector in vectors} - {None}
    if len(lengths) > 1:
        raise Error(f"{' and '.join(vector.name for vector in vectors)} differ in length")
    return [sizes.items(vector, next(iter(lengths), count)) for vector in vectors]


def _strided_slice(ctx: Context, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """Python's `x[...]`. Bit i of each mask says what the i-th entry between the brackets is."""
    starts, stops, steps = _equally_long([begin, end, strides])
    entries = range(len(starts))
    if len(entries) > _MASK_BITS:
        raise Error(f"a slice has {len(entries)} entries, and its masks only {_MASK_BITS} bits")

    def marked(mask: str) -> set[int]:
        return {entry for entry in entries if ctx.attr(f"{mask}_mask", 0) >> entry & 1}

    ellipses = marked("ellipsis")
    if len(ellipses) > 1:
        raise Error("a slice can have only one ellipsis")
    ellipsis = min(ellipses, default=len(entries))
    new = marked("new_axis") - ellipses
    indexed = marked("shrink_axis") - ellipses - new
    open_start, open_stop = marked("begin"), marked("end")
    taking = [entry for entry in entries if entry not in ellipses | new]
    if x.spec.rank is not None and len(taking) > x.spec.rank:
        raise Error(f"{x.spec} has fewer axes than the {len(taking)} that are sliced")

    def axis_of(entry: int, among: list[int]) -> int:
        """Entries after the ellipsis count from the end, so the rank need not be known."""
        return among.index(entry) - (len(among) if entry > ellipsis else 0)

    cuts = []
    for entry in taking:
        axis, start, stop, step = axis_of(entry, taking), starts[entry], stops[entry], steps[entry]
        if entry in indexed:
            stop, step = choose(start < 0, choose(start < -1, start + 1, AFTER_LAST), start + 1), 1
        else:
            start = choose(step > 0, 0, AFTER_LAST) if entry in open_start else start
            stop = choose(step > 0, AFTER_LAST, BEFORE_FIRST) if entry in open_stop else stop
        cuts.append(_Cut(axis, start, stop, step))
    result = _sliced(x, cuts, drop=[axis_of(entry, taking) for entry in sorted(indexed)])
    giving = [entry for entry in entries if entry not in ellipses | indexed]
    added = tuple(axis_of(entry, giving) for entry in sorted(new))
    return ops.ExpandDims(result, axes=added) if added else result


def _reverse(ctx: Context, x: Value, axes: Value) -> Value:
    return _sliced(x, [_Cut(axis, AFTER_LAST, BEFORE_FIRST, -1) for axis in sizes.items(axes)])


def _blocks(x: Value, block: Value, margins: Value) -> tuple[list[Size], list[Size], list[Size]]:
    """The size of a block along each spatial axis, and the margins before and after those axes."""
    blocks = sizes.items(block)
    widths = sizes.items(sizes.checked(margins, "margins", must_be="0 or more"), 2 * len(blocks))
    if len(widths) != 2 * len(blocks) or not 0 < len(blocks) < static_rank(x):
        raise Error(f"the blocks {block.spec} and the margins {margins.spec} do not fit {x.spec}")
    if any(isinstance(size, int) and size < 1 for size in blocks):
        raise Error("a block's sizes must be 1 or more")
    return blocks, widths[::2], widths[1::2]


def _space_to_batch(ctx: Context, x: Value, block: Value, paddings: Value) -> Value:
    blocks, before, after = _blocks(x, block, paddings)
    count, (batch, *rest) = len(blocks), sizes.sizes_of(x)
    x = ops.Pad(x, pads=packed(before + after), axes=tuple(range(1, 1 + count)))
    space = [sizes.quotient(sizes.size_along(x, at), n) for at, n in enumerate(blocks, 1)]
    pairs = (size for pair in zip(space, blocks, strict=True) for size in pair)
    x = ops.Reshape(x, shape=packed([batch, *pairs, *rest[count:]]))
    end = 1 + 2 * count
    order = (*range(2, end, 2), 0, *range(1, end, 2), *range(end, static_rank(x)))
    shape = packed([sizes.product([batch, *blocks]), *space, *rest[count:]])
    return ops.Reshape(ops.Transpose(x, perm=order), shape=shape)


def _batch_to_space(ctx: Context, x: Value, block: Value, crops: Value) -> Value:
    blocks, before, after = _blocks(x, block, crops)
    count, (stacked, *rest) = len(blocks), sizes.sizes_of(x)
    batch = sizes.quotient(stacked, sizes.product(blocks))
    x = ops.Reshape(x, shape=packed([*blocks, batch, *rest]))
    pairs = (axis for first in range(count) for axis in (count + 1 + first, first))
    x = ops.Transpose(x, perm=(count, *pairs, *range(1 + 2 * count, static_rank(x))))
    space = [size * n for size, n in zip(rest, blocks, strict=False)]
    x = ops.Reshape(x, shape=packed([batch, *space, *rest[count:]]))
    cuts = [_Cut(1 + at, before[at], space[at] - after[at]) for at in range(count)]
    return _sliced(x, cuts, dialect="strict")


def _count(ctx: Context, name: str) -> int:
    count: int = ctx.field(name, "i")
    if not 1 <= count <= MOST_OUTPUTS:
        raise Error(f"{name} is {count}, but a node has from 1 to {MOST_OUTPUTS:,} outputs")
    return count


def _split(ctx: Context, axis: Value, x: Value) -> Sequence[Value]:
    return ops.Split.many(x, axis=sizes.scalar(axis), count=_count(ctx, "num_split"))


def _split_by_sizes(ctx: Context, x: Value, parts: Value, index: Value) -> Sequence[Value]:
    count, axis = _count(ctx, "num_split"), sizes.scalar(index)
    lengths = sizes.items(parts, count)
    rest = sizes.size_along(x, axis) - (sum(lengths) + 1)  # what a size of -1 stands for
    lengths = [choose(length < 0, rest, length) for length in lengths]
    return ops.Split.many(x, axis=axis, count=count, sizes=packed(lengths))


def _unpack(ctx: Context, x: Value) -> Sequence[Value]:
    count, axis = _count(ctx, "num"), ctx.attr("axis", 0)
    if dims.differ(length := sizes.size_along(x, axis), count):
        raise Error(f"axis {axis} has {length} elements, not {count}")
    return [_sliced(x, [_Cut(axis, index, index + 1)], drop=[axis]) for index in range(count)]


def _pack(ctx: Context, first: Value, *rest: Value) -> Value:
    axis = ctx.attr("axis", 0)
    parts = [ops.ExpandDims(x, axes=(axis,)) for x in (first, *rest)]
    return ops.Concat(*parts, axis=axis) if rest else parts[0]


def _concat(ctx: Context, axis: Value, first: Value, *rest: Value) -> Value:
    return ops.Concat(first, *rest, axis=sizes.scalar(axis))


def _concat_with_axis_last(ctx: Context, first: Value, second: Value, *rest: Value) -> Value:
    *others, axis = second, *rest
    return _concat(ctx, axis, first, *others)


def _gather(ctx: Context, x: Value, indices: Value, index: Value | None = None) -> Value:
    indices = sizes.checked(indices, "indices", must_be="0 or more")
    batch_rank = ctx.attr("batch_dims", 0)
    if batch_rank < 0:
        batch_rank += static_rank(indices)
    axis = batch_rank if index is None else sizes.scalar(index)
    if batch_rank == 0:
        return ops.Gather(x, indices, axis=axis)
    return _batched_gather(x, indices, sizes.static(axis), batch_rank)


def _batched_gather(x: Value, indices: Value, axis: int, batch_rank: int) -> Value:
    """Each batch has its own indices. Merging every axis up to `axis` makes that a plain gather."""
    shape, own_rank = sizes.sizes_of(x), static_rank(indices) - batch_rank
    axis = dims.axis_in(len(shape), axis)
    if not 0 <= batch_rank <= axis or own_rank < 0:
        raise Error(f"batch_dims is {batch_rank}, more than the axis or the rank of the indices")
    outer, length, inner = shape[:axis], shape[axis], shape[axis + 1 :]
    merged = ops.Reshape(x, shape=packed([sizes.product([*outer, length]), *inner]))
    rows = ops.Reshape(sizes.arange(sizes.product(outer), x), shape=packed(outer + [1] * own_rank))
    if axis > batch_rank:
        indices = ops.ExpandDims(indices, axes=tuple(range(batch_rank, axis)))
    # An index that is out of range must be an error, not an element of the next batch.
    checked = ops.Gather(sizes.arange(length, x), indices.cast(INT64), axis=0)
    return ops.Gather(merged, rows * length + checked, axis=0)


TABLE: dict[str, Converter] = {
    "Shape": _shape,
    "ShapeN": lambda ctx, first, *rest: [_shape(ctx, x) for x in (first, *rest)],
    "Size": _size,
    "Rank": _rank,
    "ZerosLike": _filled_like(0),
    "OnesLike": _filled_like(1),
    "Fill": _fill,
    "Range": _range,
    "OneHot": _one_hot,
    "Reshape": lambda ctx, x, shape: ops.Reshape(x, shape=sizes.flat(shape)),
    "Transpose": _transpose,
    "ExpandDims": lambda ctx, x, axis: ops.ExpandDims(x, axes=sizes.packed([sizes.scalar(axis)])),
    "Squeeze": _squeeze,
    "BroadcastTo": lambda ctx, x, shape: ops.BroadcastTo(x, shape=sizes.flat(shape)),
    "Tile": lambda ctx, x, multiples: ops.Tile(x, repeats=sizes.flat(multiples)),
    "Pad": lambda ctx, x, paddings: ops.Pad(x, pads=_widths(paddings)),
    "PadV2": lambda ctx, x, paddings, value: ops.Pad(x, value, pads=_widths(paddings)),
    "MirrorPad": _mirror_pad,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "ReverseV2": _reverse,
    "SpaceToBatchND": _space_to_batch,
    "BatchToSpaceND": _batch_to_space,
    "Split": _split,
    "SplitV": _split_by_sizes,
    "Unpack": _unpack,
    "Pack": _pack,
    "Concat": _concat,
    "ConcatV2": _concat_with_axis_last,
    "Gather": lambda ctx, x, indices: _gather(ctx, x, indices),
    "GatherV2": lambda ctx, x, indices, axis: _gather(ctx, x, indices, axis),
    "ResourceGather": lambda ctx, handle, indices: _gather(ctx, handle, indices),
}
