"""Slices, splits, gathers and scatters."""

from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import Spec, dims
from graphviz_opt.ir.spec import INT64, accumulator_dtype

from ..draft import Draft, Wire
from .shapes import positions, reshape, squeeze
from .table import axes_for, axis_for, shape_of, where, writes


@writes("Concat")
def _concat(out: Draft, *parts: Wire, axis: Any) -> Wire:
    return out.add("Concat", *parts, axis=axis_for(out, axis, parts[0]))


def as_indices(indices: Wire) -> Wire:
    is_accepted = indices.dtype is None or indices.dtype.name in ("int32", "int64")
    return indices if is_accepted else indices.cast(INT64)


@writes("Gather")
def gather(out: Draft, x: Wire, indices: Wire, axis: Any) -> Wire:
    return out.add("Gather", x, as_indices(indices), axis=axis_for(out, axis, x))


@writes("GatherElements")
def _gather_elements(out: Draft, x: Wire, indices: Wire, axis: int) -> Wire:
    return out.add("GatherElements", x, as_indices(indices), axis=axis)


@writes("GatherND")
def _gather_nd(out: Draft, x: Wire, indices: Wire, batch_axes: int = 0) -> Wire:
    attrs = {"batch_dims": batch_axes} if batch_axes else {}
    return out.add("GatherND", x, indices.cast(INT64), **attrs)


@writes("ScatterElements")
def _scatter_elements(
    out: Draft, x: Wire, indices: Wire, updates: Wire, axis: int, add: bool = False
) -> Wire:
    op = "Scatter" if out.opset in (9, 10) else "ScatterElements"
    return out.add(op, x, as_indices(indices), updates, axis=axis, **_reduction(add))


@writes("ScatterND")
def _scatter_nd(out: Draft, x: Wire, indices: Wire, updates: Wire, add: bool = False) -> Wire:
    return out.add("ScatterND", x, indices.cast(INT64), updates, **_reduction(add))


def _reduction(add: bool) -> dict[str, str]:
    return {"reduction": "add"} if add else {}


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
        part = out.add("Slice", x, starts=starts, ends=stops, axes=axes_for(out, axes, x.spec.rank))
    else:
        out.need(10)
        axes = axes if isinstance(axes, Wire) else axes_for(out, axes, x.spec.rank)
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
    attrs: dict[str, Any] = {"axis": axis_for(out, axis, x)}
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
