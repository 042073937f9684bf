"""Reductions and scans."""

from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value, dims
from graphviz_opt.ir.spec import INT64
from graphviz_opt.ops.indexing import AFTER_LAST, BEFORE_FIRST

from . import sizes
from .call import Call, Converter, is_integer


def _over(call: Call, x: Value, indices: Value) -> dict[str, Any]:
    axes = sizes.flat(indices)
    if isinstance(axes, tuple):  # older versions let an axis be listed twice
        rank = x.spec.rank
        axes = tuple(dict.fromkeys(a if rank is None else dims.axis_in(rank, a) for a in axes))
    return {"axes": axes, "keepdims": call.attr("keep_dims", False)}


def _reduction(op: Op) -> Converter:
    return lambda call, x, indices: op(x, **_over(call, x, indices))


def _sum(call: Call, x: Value, indices: Value) -> Value:
    over = _over(call, x, indices)
    may_have_no_axes = over["axes"] == () or isinstance(over["axes"], Value)
    return ops.Sum(x, **over, passthrough=True) if may_have_no_axes else ops.Sum(x, **over)


def _mean(call: Call, x: Value, indices: Value) -> Value:
    over = _over(call, x, indices)
    if not is_integer(x):
        return ops.Mean(x, **over)
    # The mean of integers is summed in 64 bits and rounded towards zero.
    total = ops.Sum(x if x.dtype == np.uint64 else x.cast(INT64), **over)
    axes = over["axes"] if isinstance(over["axes"], Value) else np.array(over["axes"], INT64)
    count = sizes.scalar(ops.Prod(ops.Gather(ops.Shape(x), axes, axis=0), axes=(0,)))
    return ops.TruncDiv(total, sizes.as_value(count, total)).cast(x.dtype)


def _position(op: Op) -> Converter:
    def convert(call: Call, x: Value, axis: Value) -> Value:
        return op(x, axis=sizes.scalar(axis)).cast(call.dtype("output_type", "int64"))

    return convert


def _cumsum(call: Call, x: Value, index: Value) -> Value:
    axis, reverse = sizes.scalar(index), call.attr("reverse", False)
    if isinstance(axis, int) and x.spec.rank is not None:
        dims.axis_in(x.spec.rank, axis)

    def part(of: Value, start: int, stop: int, step: int = 1) -> Value:
        return ops.Slice(
            of, starts=(start,), stops=(stop,), steps=(step,), axes=sizes.packed([axis])
        )

    result = ops.CumSum(part(x, AFTER_LAST, BEFORE_FIRST, -1) if reverse else x, axis=axis)
    if call.attr("exclusive", False):  # shifted, since subtracting x would round and make NaN
        zero = ops.FullLike(part(result, 0, 1), value=0, dtype=call.dtype("T"))
        result = ops.Concat(zero, part(result, 0, -1), axis=axis)
    return part(result, AFTER_LAST, BEFORE_FIRST, -1) if reverse else result


TABLE: dict[str, Converter] = {
    "Sum": _sum,
    "Mean": _mean,
    "Prod": _reduction(ops.Prod),
    "Max": _reduction(ops.Max),
    "Min": _reduction(ops.Min),
    "All": _reduction(ops.All),
    "Any": _reduction(ops.Any_),
    "ArgMax": _position(ops.ArgMax),
    "ArgMin": _position(ops.ArgMin),
    "Cumsum": _cumsum,
}
