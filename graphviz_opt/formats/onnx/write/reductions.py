"""Reductions and scans."""

from typing import Any

import numpy as np

from graphviz_opt.ir import Spec
from graphviz_opt.ir.spec import BOOL, FLOAT32, FLOATS, INT64, accumulator_dtype

from ..schemas import REDUCTIONS
from . import integers
from .draft import Draft, Wire, fixed, shape_of, where, writes


def reduction(out: Draft, op: str, x: Wire, axes: Any, keepdims: bool = False, **_: Any) -> Wire:
    if not axes:
        return x
    if x.dtype == BOOL:
        return reduction(out, op, x.cast(np.dtype("int32")), axes, keepdims) > 0
    rank = x.spec.rank
    if op == "ReduceMean" and (rank, axes, keepdims) == (4, (2, 3), True) and x.dtype == FLOAT32:
        return out.add("GlobalAveragePool", x)
    attrs = {"keepdims": int(keepdims)}
    if isinstance(axes, Wire):
        attrs["noop_with_empty_axes"] = 1
    elif rank is not None and x.spec.size == 0:  # ONNX Runtime would skip a negative axis
        axes = [axis % rank for axis in axes]
    return out.with_axes(op, x, axes, 13 if op == "ReduceSum" else 18, rank, **attrs)


@writes("Sum")
def _sum(out: Draft, x: Wire, **attrs: Any) -> Wire:
    def add_up(terms: Wire) -> Wire:
        terms.spec = Spec(x.spec.shape, terms.dtype) if terms is not x else x.spec
        return reduction(out, "ReduceSum", terms, **attrs)

    return integers.total(x, add_up) if _may_overflow(x, attrs["axes"]) else add_up(x)


@writes("Prod")
def _prod(out: Draft, x: Wire, axes: Any, keepdims: bool = False) -> Wire:
    if _may_overflow(x, axes):
        return integers.product(x, fixed(axes, "list of axes"), keepdims)
    return reduction(out, "ReduceProd", x, axes, keepdims)


def _may_overflow(x: Wire, axes: Any) -> bool:
    """The sizes of a tensor are too small to."""
    are_sizes = x.spec.elements is not None and None not in x.spec.elements
    return bool(axes) and integers.needs_emulation(x) and not are_sizes


def _write_reduction(ours: str, theirs: str) -> None:
    writes(ours)(lambda out, x, **attrs: reduction(out, theirs, x, **attrs))


for _name, _op in REDUCTIONS.items():
    if _op.name not in ("Sum", "Prod"):
        _write_reduction(_op.name, _name)
_write_reduction("All", "ReduceMin")
_write_reduction("Any", "ReduceMax")


@writes("Sqrt")
def _sqrt(out: Draft, x: Wire) -> Wire:
    """The root of a sum of squares is one node."""
    total = x.made_by("ReduceSum")
    terms = total.inputs[0] if total and x.readers == 1 else None
    square = terms.made_by("Mul") if terms else None
    if total and square and square.inputs[0] is square.inputs[1]:
        if out.opset < 13 or out.opset >= 18:
            return out.add("ReduceL2", square.inputs[0], *total.inputs[1:], **total.attrs)
        if (axes := total.inputs[1]) and axes.array is not None:
            return out.add("ReduceL2", square.inputs[0], axes=axes.array.tolist(), **total.attrs)
    return out.add("Sqrt", x)


def _write_position(name: str) -> None:
    @writes(name)
    def write(out: Draft, x: Wire, axis: Any, keepdims: bool = False) -> Wire:
        return out.add(name, x, axis=out.axis_for(axis, x), keepdims=int(keepdims))


_write_position("ArgMax")
_write_position("ArgMin")


@writes("CumSum")
def _cumulative_sum(out: Draft, x: Wire, axis: Any) -> Wire:
    return out.add("CumSum", x, axis.cast(INT64) if isinstance(axis, Wire) else INT64.type(axis))


@writes("TopK")
def _top_k(out: Draft, x: Wire, k: Any, axis: int, largest: bool) -> list[Wire]:
    if not largest:
        out.need(11)
    if isinstance(k, Wire):
        out.need(10)
    attrs = {"axis": out.axis_for(axis, x)} | ({} if largest else {"largest": 0})
    inputs, attrs = ([x, out.ints(k)], attrs) if out.opset >= 10 else ([x], attrs | {"k": k})
    return out.step("TopK", inputs, attrs, [Spec(None, x.dtype), Spec(None, INT64)])


@writes("ArgSort")
def _arg_sort(out: Draft, x: Wire, axis: int) -> Wire:
    """A TopK of everything, which keeps equals in order but does not say where NaN goes."""
    size = out.add("Gather", shape_of(x), out.ints(axis))

    def order(keys: Wire) -> Wire:
        return _top_k(out, keys, size, axis, largest=False)[1]

    if x.dtype == np.uint64:  # moved down by half of their range, they fit int64 in the same order
        return order(x.cast(INT64) + np.iinfo(INT64).min)
    if x.dtype not in FLOATS:
        return order(x.cast(INT64))
    x = x.cast(accumulator_dtype(x.dtype))
    is_nan = out.add("IsNaN", x)
    by_value = order(where(is_nan, 0, x))
    nan_last = order(out.add("GatherElements", is_nan.cast(INT64), by_value, axis=axis))
    return out.add("GatherElements", by_value, nan_last, axis=axis)


@writes("Sort")
def _sort(out: Draft, x: Wire, axis: int) -> Wire:
    return out.add("GatherElements", x, _arg_sort(out, x, axis), axis=axis)
