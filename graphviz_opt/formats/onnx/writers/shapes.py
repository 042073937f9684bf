"""Ops that ask about shapes, fill them or change them."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, dims
from graphviz_opt.ir.spec import INT64, DType

from ..draft import Draft, Wire
from .table import Expand, axis_for, equal, fixed, rank_of, shape_of, with_axes, writes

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


writes("Flatten")(lambda out, x, axis: out.add("Flatten", x, axis=axis_for(out, axis, x)))


@writes("ExpandDims")
def _expand_dims(out: Draft, x: Wire, axes: Any) -> Wire:
    rank = None if x.spec.rank is None or isinstance(axes, Wire) else x.spec.rank + len(axes)
    return with_axes(out, "Unsqueeze", x, axes, 13, rank) if axes else x


@writes("Squeeze")
def squeeze(out: Draft, x: Wire, axes: Any = "all") -> Wire:
    if axes == "all":
        return out.add("Squeeze", x)
    return with_axes(out, "Squeeze", x, axes, 13, x.spec.rank) if axes else x


@writes("Transpose")
def transpose(out: Draft, x: Wire, perm: Any) -> Wire:
    """It joins a transpose before it, such as the one that a product's flag was taken from."""
    order = dims.axes_in(len(fixed(perm, "order of axes")), perm)
    if (earlier := x.made_by("Transpose")) and earlier.inputs[0] is not None:
        x, order = earlier.inputs[0], tuple(earlier.attrs["perm"][axis] for axis in order)
    if list(order) == sorted(order):
        return x
    if (x, order) not in out.transposes:  # several products may have taken it as their flag
        out.transposes[x, order] = out.add("Transpose", x, perm=order)
    return out.transposes[x, order]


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
