"""Ops that enlarge or mask a tensor. Their decompositions need static shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt.ir import Dim, Error, Op, Spec, Value, dims
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import INT64

from .arithmetic import Where
from .define import common_dtype
from .indexing import Concat, Gather, Slice
from .shape import BroadcastTo, Reshape
from .state import Snapshot

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad_widths(rank: int, pads: Sequence[Any], axes: Any = "all") -> list[tuple[Any, Any]]:
    """What Pad adds before and after each axis."""
    chosen = range(rank) if axes == "all" else dims.axes_in(rank, axes)
    if len(pads) != 2 * len(chosen):
        raise Error(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(pads)}")
    widths = {axis: (pads[i], pads[i + len(chosen)]) for i, axis in enumerate(chosen)}
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


def _padded_size(size: Dim, before: Any, after: Any) -> Dim | None:
    if before is None or after is None:
        return None
    padded = dims.total([size, before, after])
    if isinstance(padded, int) and padded < 0:
        raise Error(f"pads of {before} and {after} remove more than an axis of size {size} has")
    return padded


def _infer_pad(x: Spec, *fill: Spec, pads: Any, mode: str = "constant", axes: Any = "all") -> Spec:
    if mode not in PAD_MODES:
        raise unknown_name("padding mode", mode, PAD_MODES)
    if any(spec.size not in (None, 1) for spec in fill):
        raise Error(f"the value to pad with is {fill[0]}, not one number")
    dtype = common_dtype(x, *fill)
    if x.shape is None or pads is None or not (axes == "all" or dims.all_ints(axes)):
        return Spec(None if x.rank is None else [None] * x.rank, dtype)
    widths = pad_widths(len(x.shape), pads, axes)
    return Spec([_padded_size(n, *pair) for n, pair in zip(x.shape, widths, strict=True)], dtype)


def _crop(x: Value, axis: int, before: int, after: int) -> Value:
    if before >= 0 and after >= 0:
        return x
    start, stop = max(-before, 0), max(x.spec.sizes[axis] + min(after, 0), 0)
    return Slice(x, starts=(start,), stops=(stop,), steps=(1,), axes=(axis,))


def _extend(x: Value, axis: int, before: int, after: int, fill: Value, mode: Any) -> Value:
    if before <= 0 and after <= 0:
        return x
    sizes = x.spec.sizes
    if mode != "constant":
        if sizes[axis] == 0:
            raise Error(f"an empty axis cannot be padded in the mode {mode!r}")
        sources = np.pad(np.arange(sizes[axis], dtype=INT64), (max(before, 0), max(after, 0)), mode)
        return Gather(x, sources, axis=axis)

    def margin(width: int) -> list[Value]:
        shape = (*sizes[:axis], width, *sizes[axis + 1 :])
        return [BroadcastTo(fill, shape=shape)] if width > 0 else []

    return Concat(*margin(before), x, *margin(after), axis=axis)


def _pad(x: Value, *fill: Value, pads: Any, mode: str = "constant", axes: Any = "all") -> Value:
    value = fill[0] if fill else x.lift(0)
    value = value if value.shape == () else Reshape(value, shape=())
    result = x
    widths = pad_widths(len(x.spec.sizes), pads, axes)
    for axis, (before, after) in reversed(list(enumerate(widths))):
        if mode == "constant":
            result = _crop(_extend(result, axis, before, after, value, mode), axis, before, after)
        else:
            result = _extend(_crop(result, axis, before, after), axis, before, after, value, mode)
    return Snapshot(result) if result == x or result.op.aliases else result


def _pad_gradient(g: Value, out: Value, x: Value, *fill: Value, pads: Any, **attrs: Any) -> Any:
    if attrs.get("mode", "constant") != "constant" or not all(item.is_constant for item in fill):
        return NotImplemented
    back = -pads if isinstance(pads, Value) else tuple(-pad for pad in pads)
    return [Pad(g, pads=back, **attrs), *(None for _ in fill)]


# `pads` is what to add before each axis, and then what to add after each; a negative one removes.
# A second operand is the value to pad with, in place of 0. The modes are those of `np.pad`.
Pad: Op = Op("Pad", _infer_pad, expand=_pad, gradient=_pad_gradient, needs_sizes=True)


def _infer_tile(x: Spec, repeats: Any) -> Spec:
    if x.shape is None or repeats is None:
        rank = x.rank if repeats is None else len(repeats)
        return Spec(None if rank is None else [None] * rank, x.dtype)
    if len(repeats) != len(x.shape):
        raise Error(f"{dims.show(x.shape)} needs {len(x.shape)} repeats, not {len(repeats)}")
    if any(isinstance(count, int) and count < 0 for count in repeats):
        raise Error(f"the repeats {repeats} are not all 0 or more")
    pairs = zip(x.shape, repeats, strict=True)
    return Spec(
        [None if count is None else dims.product([n, count]) for n, count in pairs], x.dtype
    )


def _tile(x: Value, repeats: Sequence[int]) -> Value:
    pairs = list(zip(repeats, x.spec.sizes, strict=True))
    spaced = Reshape(x, shape=tuple(n for _, size in pairs for n in (1, size)))
    repeated = Snapshot(BroadcastTo(spaced, shape=tuple(n for pair in pairs for n in pair)))
    return Reshape(repeated, shape=tuple(count * size for count, size in pairs))


# `repeats` has a count for each axis.
Tile = Op("Tile", _infer_tile, expand=_tile, needs_sizes=True)


def _infer_triangle(x: Spec, upper: bool, diagonal: Any = 0) -> Spec:
    if x.rank is not None and x.rank < 2:
        raise Error(f"{x} is not a matrix")
    return Spec(x.shape, x.dtype)


def _triangle(x: Value, upper: bool, diagonal: int = 0) -> Value:
    rows, columns = x.spec.sizes[-2:]
    diagonal = min(max(diagonal, -rows), columns)
    edge = x.lift(np.arange(rows, dtype=INT64)[:, None] + diagonal)
    column = np.arange(columns, dtype=INT64)
    return Where(edge <= column if upper else edge >= column, x, 0)


# `np.triu` or `np.tril`.
Triangle = Op("Triangle", _infer_triangle, expand=_triangle, needs_sizes=True)
