"""Shapes, fills and indexing: the ops that arrange elements and compute none."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, Spec, dims
from graphviz_opt.ir.spec import INT64, DType, accumulator_dtype

from ..schemas import SCATTER_COMBINERS
from .draft import Draft, Expand, Wire, equal, fixed, rank_of, shape_of, where, writes

# ONNX's tensors are values, so none of these has anything left to do.
writes("Identity", "Snapshot", "CheckProbability", "CheckIntegers")(lambda out, x, **_: x)
writes("NoOp")(lambda out: out.constant(np.array(True)))
writes("Const")(lambda out, value: out.constant(value))
writes("Shape")(lambda out, x: out.add("Shape", x))
writes("BroadcastTo")(lambda out, x, shape: out.add("Expand", x, out.ints(shape)))
writes("Tile")(lambda out, x, repeats: out.add("Tile", x, out.ints(repeats)) if repeats else x)


@writes("FullLike")
def _full_like(out: Draft, x: Wire, value: Any, dtype: DType) -> Wire:
    fill = np.asarray(value).astype(dtype)
    if dims.all_ints(x.spec.shape):
        return out.constant(np.broadcast_to(fill, x.spec.sizes))
    return out.add("Expand", out.constant(fill), shape_of(x))


@writes("Positions")
def positions(out: Draft, x: Wire) -> Wire:
    count = (
        out.add("Size", x) if x.spec.size is None else out.constant(np.array(x.spec.size, INT64))
    )
    return reshape(out, out.add("Range", 0, count, 1), shape_of(x))


@writes("Range")
def _range(out: Draft, dtype: DType, **bounds: Any) -> Wire:
    """Bounds are kept in a dtype that holds them, which the result's may not be."""
    given = [bounds[key] for key in ("start", "stop", "step")]
    if not any(isinstance(bound, Wire) for bound in given):
        return out.constant(ops.Range.evaluate(np, *given, dtype))  # type: ignore[misc]
    common = np.result_type(*(b.dtype if isinstance(b, Wire) else b for b in given))
    wires = (b.cast(common) if isinstance(b, Wire) else np.array(b, common) for b in given)
    return out.add("Range", *wires).cast(dtype)


@writes("Reshape")
def reshape(out: Draft, x: Wire, shape: Any, copy_zeros: bool = False) -> Wire:
    sizes = out.ints(shape)
    has_zero = sizes.array is not None and 0 in sizes.array
    if not copy_zeros and sizes.array is None and x.spec.size == 0:
        out.need(14)
    if copy_zeros or not (has_zero or (sizes.array is None and out.opset >= 14)):
        return out.add("Reshape", x, sizes)
    if out.opset < 14 and sizes.array is not None and x.dtype is not None:
        return out.constant(np.zeros(sizes.array, x.dtype))
    return out.add("Reshape", x, sizes, allowzero=1)


writes("Flatten")(lambda out, x, axis: out.add("Flatten", x, axis=out.axis_for(axis, x)))


@writes("ExpandDims")
def _expand_dims(out: Draft, x: Wire, axes: Any) -> Wire:
    rank = None if x.spec.rank is None or isinstance(axes, Wire) else x.spec.rank + len(axes)
    return out.with_axes("Unsqueeze", x, axes, 13, rank) if axes else x


@writes("Squeeze")
def squeeze(out: Draft, x: Wire, axes: Any = "all") -> Wire:
    if axes == "all":
        return out.add("Squeeze", x)
    return out.with_axes("Squeeze", x, axes, 13, x.spec.rank) if axes else x


@writes("Transpose")
def transpose(out: Draft, x: Wire, perm: Any) -> Wire:
    """It joins a transpose before it, such as the one that a product's flag was taken from."""
    order = dims.axes_in(len(fixed(perm, "order of axes")), perm)
    if (earlier := x.made_by("Transpose")) and earlier.inputs[0] is not None:
        x, order = earlier.inputs[0], tuple(earlier.attrs["perm"][axis] for axis in order)
    if list(order) == sorted(order):
        return x
    return out.shared("Transpose", x, perm=order)  # several products may have it as their flag


@writes("Pad")
def _pad(
    out: Draft, x: Wire, *fill: Wire, pads: Any, mode: str = "constant", axes: Any = "all"
) -> Wire:
    if x.spec.shape is not None and not isinstance(pads, Wire) and not isinstance(axes, Wire):
        widths = ops.pad_widths(len(x.spec.shape), pads, axes)
        pads, axes = [*(pair[0] for pair in widths), *(pair[1] for pair in widths)], "all"
        if not any(pads):
            return x
        pairs = zip(widths, x.spec.shape, strict=True)
        if mode in ("reflect", "wrap") and any(_reaches_far(*pair) for pair in pairs):
            raise Expand
    if mode == "symmetric" or (mode == "wrap" and out.opset < 19):
        raise Expand
    attrs = {} if mode == "constant" else {"mode": mode}
    if axes != "all" and out.opset >= 18:
        return out.add("Pad", x, out.ints(pads), *fill or [None], out.ints(axes), **attrs)
    if axes != "all":
        rank = rank_of(x)
        before = out.add("Mod", out.ints(axes), rank)
        places = out.add("Concat", before, before + rank, axis=0)
        pads = out.add("ScatterElements", out.ints([0] * 2 * rank), places, out.ints(pads))
    if out.opset >= 11 or isinstance(pads, Wire) or any(item.array is None for item in fill):
        out.need(11)
        return out.add("Pad", x, out.ints(pads), *fill, **attrs)
    value = fill[0].array.item() if fill else 0  # type: ignore[union-attr]
    if np.float32(value).item() != value:
        out.need(11)
    return out.add("Pad", x, pads=pads, value=float(value), **attrs)


def _reaches_far(widths: tuple[int, int], size: dims.Dim) -> bool:
    """Whether a margin is as wide as what is left of the axis once it has been cropped."""
    widest = max(widths)
    return isinstance(size, int) and widest > 0 and widest >= size + min(0, *widths)


@writes("Triangle")
def _triangle(out: Draft, x: Wire, upper: bool, diagonal: Any = 0) -> Wire:
    if out.opset < 14 and x.spec.is_static and not isinstance(diagonal, Wire):
        raise Expand
    k = diagonal.cast(INT64) if isinstance(diagonal, Wire) else np.array(diagonal, INT64)
    return out.add("Trilu", x, k, upper=int(upper))


@writes("BroadcastGradientArgs")
def _broadcast_gradient_args(out: Draft, *shapes: Wire) -> list[Wire]:
    ranks = [shape.spec.size for shape in shapes if shape.spec.size is not None]
    if len(ranks) < len(shapes):
        raise Error("the number of axes of an operand is not known")
    is_one = [
        equal(out.add("Concat", out.ints([1] * (max(ranks) - rank)), shape.cast(INT64), axis=0), 1)
        for shape, rank in zip(shapes, ranks, strict=True)
    ]
    all_one = reduce(operator.and_, is_one)
    return [reshape(out, out.add("NonZero", ones & ~all_one), (-1,)) for ones in is_one]


@writes("Concat")
def _concat(out: Draft, *parts: Wire, axis: Any) -> Wire:
    return out.add("Concat", *parts, axis=out.axis_for(axis, parts[0]))


def as_indices(indices: Wire) -> Wire:
    is_accepted = indices.dtype is None or indices.dtype.name in ("int32", "int64")
    return indices if is_accepted else indices.cast(INT64)


@writes("Gather")
def gather(out: Draft, x: Wire, indices: Wire, axis: Any) -> Wire:
    return out.add("Gather", x, as_indices(indices), axis=out.axis_for(axis, x))


@writes("GatherElements")
def _gather_elements(out: Draft, x: Wire, indices: Wire, axis: int) -> Wire:
    return out.add("GatherElements", x, as_indices(indices), axis=axis)


@writes("GatherND")
def _gather_nd(out: Draft, x: Wire, indices: Wire, batch_axes: int = 0) -> Wire:
    attrs = {"batch_dims": batch_axes} if batch_axes else {}
    return out.add("GatherND", x, indices.cast(INT64), **attrs)


@writes("ScatterElements")
def _scatter_elements(
    out: Draft, x: Wire, indices: Wire, updates: Wire, axis: int, combine: str = ""
) -> Wire:
    op = "Scatter" if out.opset in (9, 10) else "ScatterElements"
    return out.add(op, x, as_indices(indices), updates, axis=axis, **_reduction(out, combine))


@writes("ScatterND")
def _scatter_nd(out: Draft, x: Wire, indices: Wire, updates: Wire, combine: str = "") -> Wire:
    return out.add("ScatterND", x, indices.cast(INT64), updates, **_reduction(out, combine))


def _reduction(out: Draft, combine: str) -> dict[str, str]:
    if combine in ("maximum", "minimum"):
        out.need(18)
    names = {ours: theirs for theirs, ours in SCATTER_COMBINERS.items()}
    return {"reduction": names[combine]} if combine else {}


writes("NonZero")(lambda out, x, count: out.add("NonZero", x))


@writes("WrapIndex")
def wrap_index(out: Draft, indices: Wire, size: Any) -> Wire:
    """An index out of range becomes one that no gather accepts, as it must not wrap silently."""
    indices, size = indices.cast(INT64), size.cast(INT64) if isinstance(size, Wire) else size
    wrapped = where(indices < 0, indices + size, indices)
    return where((wrapped < 0) | ~(wrapped < size), 2**40, wrapped)


@writes("Slice")
def _slice(
    out: Draft,
    x: Wire,
    starts: Any,
    stops: Any,
    steps: Any,
    axes: Any,
    drop: Any = (),
    dialect: str = "python",
) -> Wire:
    if not axes:
        return x
    if dialect != "onnx" and ops.dialects_may_differ(starts, stops, steps):
        stops = _portable_stops(x, starts, stops, steps, axes)
    starts, stops = map(_in_int64, (starts, stops))
    is_fixed = not any(isinstance(part, Wire) for part in (starts, stops, axes, steps))
    is_plain = is_fixed and set(steps) == {1}
    asked = x.made_by("Shape")
    if asked and not asked.attrs and is_plain and not drop and out.opset >= 15:
        end = {} if stops[0] == ops.AFTER_LAST else {"end": stops[0]}
        return out.add("Shape", asked.inputs[0], start=starts[0], **end)
    if is_plain and out.opset < 10:
        part = out.add("Slice", x, starts=starts, ends=stops, axes=out.axes_for(axes, x.spec.rank))
    else:
        out.need(10)
        axes = axes if isinstance(axes, Wire) else out.axes_for(axes, x.spec.rank)
        part = out.add("Slice", x, *map(out.ints, (starts, stops, axes, steps)))
    return squeeze(out, part, drop)


def _in_int64(bounds: Any) -> Any:
    if isinstance(bounds, Wire):
        return bounds
    return tuple(min(max(bound, ops.BEFORE_FIRST), ops.AFTER_LAST) for bound in bounds)


def _portable_stops(x: Wire, starts: Any, stops: Any, steps: Any, axes: Any) -> Any:
    """Going backwards, ONNX finds elements in some slices that are empty in Python.

    Those that start before the first element stop at it instead, and none stops beyond the last.
    """
    out, shape = x.draft, x.spec.shape
    if shape is not None and not any(isinstance(p, Wire) for p in (starts, stops, steps, axes)):
        sizes: Any = [shape[axis] for axis in axes]
        if dims.all_ints(sizes):
            return tuple(
                0 if step < 0 and start < -size else min(stop, size)
                for size, start, stop, step in zip(sizes, starts, stops, steps, strict=True)
            )
    starts, stops, steps = (out.ints(_in_int64(part)) for part in (starts, stops, steps))
    sizes = out.add("Gather", shape_of(x), out.ints(axes))
    return where((steps < 0) & (starts < -sizes), 0, out.apply("Minimum", stops, sizes))


@writes("Split")
def _split(out: Draft, x: Wire, axis: Any, count: int, sizes: Any = "equal") -> list[Wire]:
    attrs: dict[str, Any] = {"axis": out.axis_for(axis, x)}
    if sizes == "equal":
        attrs |= {"num_outputs": count} if out.opset >= 18 else {}
        if out.opset < 18 or x.spec.shape is None or x.spec.shape[axis] != 0:
            return out.add_many("Split", count, x, **attrs)
        return [x] * count
    if out.opset >= 13 or isinstance(sizes, Wire):
        out.need(13)
        return out.add_many("Split", count, x, out.ints(sizes), **attrs)
    return out.add_many("Split", count, x, split=sizes, **attrs)


def positions_in(x: Wire) -> Wire:
    """Indexing these as `x` would be indexed tells which of its elements are meant."""
    result = positions(x.draft, x)
    result.spec = Spec(x.spec.shape, INT64)
    return result


def scatter(x: Wire, places: Wire, values: Wire, **attrs: Any) -> Wire:
    """`x` with the values, which are broadcast, at these positions."""
    out = x.draft
    values = out.add("Expand", values, shape_of(places))
    flat = (reshape(out, wire, (-1,)) for wire in (x, places, values))
    return reshape(out, out.add("ScatterElements", *flat, **attrs), shape_of(x))


@writes("SetSlice")
def _set_slice(out: Draft, x: Wire, part: Wire, **bounds: Any) -> Wire:
    return scatter(x, _slice(out, positions_in(x), **bounds), part)


@writes("ScatterAdd")
def _scatter_add(out: Draft, x: Wire, indices: Wire, updates: Wire, axis: int) -> Wire:
    places, dtype = gather(out, positions_in(x), indices, axis), accumulator_dtype(x.dtype)
    return scatter(x.cast(dtype), places, updates.cast(dtype), reduction="add").cast(x.dtype)
