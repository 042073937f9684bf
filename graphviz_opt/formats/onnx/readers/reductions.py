"""Reductions and scans."""

from collections.abc import Callable
from typing import Any

from graphviz_opt import ops
from graphviz_opt.formats.importing import static_rank
from graphviz_opt.ir import Op, Value, dims
from graphviz_opt.ir.spec import FLOAT64, INT64, INTEGERS, accumulator_dtype

from ..equivalents import REDUCTIONS
from .table import Call, dtype_of, integer, integers, length_of, reads


def _read_reduction(name: str, reduce: Callable[..., Value], needs_floats: bool) -> None:
    @reads(name)
    def read(
        call: Call, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        axes = () if axes is None else integers(axes)
        if not noop_with_empty_axes and length_of(axes) == 0:
            axes = tuple(range(static_rank(x)))
        operand = x.cast(FLOAT64) if needs_floats and x.dtype in INTEGERS else x
        if needs_floats and not isinstance(reduce, Op):  # it rounds more than once
            operand = operand.cast(accumulator_dtype(operand.dtype))
        return reduce(operand, axes=axes, **({"keepdims": True} if keepdims else {})).cast(x.dtype)


def _log_sum_exp(x: Value, axes: Any, keepdims: bool = False) -> Value:
    dtype_of(x)
    largest = ops.Max(x, axes=axes, keepdims=True)
    shift = ops.Where(ops.IsInf(largest), 0, largest)
    result = ops.Log(ops.Sum(ops.Exp(x - shift), axes=axes, keepdims=True)) + shift
    return result if keepdims or axes == () else ops.Squeeze(result, axes=axes)


for _name, _op in REDUCTIONS.items():
    _read_reduction(_name, _op, needs_floats=_op is ops.Mean)
_read_reduction("ReduceL1", lambda x, **attrs: ops.Sum(abs(x), **attrs), False)
_read_reduction("ReduceSumSquare", lambda x, **attrs: ops.Sum(ops.Square(x), **attrs), False)
_read_reduction("ReduceL2", lambda x, **attrs: ops.Sqrt(ops.Sum(ops.Square(x), **attrs)), True)
_read_reduction("ReduceLogSum", lambda x, **attrs: ops.Log(ops.Sum(x, **attrs)), True)
_read_reduction("ReduceLogSumExp", _log_sum_exp, True)


def _read_global_pool(name: str, op: Op) -> None:
    reads(name)(lambda call, x: op(x, axes=tuple(range(2, static_rank(x))), keepdims=True))


_read_global_pool("GlobalAveragePool", ops.Mean)
_read_global_pool("GlobalMaxPool", ops.Max)


@reads("ArgMax", "ArgMin")
def _position(
    call: Call, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    op = ops.ArgMax if call.node.op_type == "ArgMax" else ops.ArgMin
    if not select_last_index:
        return op(x, axis=axis, keepdims=bool(keepdims))
    size = None if x.shape is None else x.shape[dims.axis_in(len(x.shape), axis)]
    count = size if isinstance(size, int) else ops.Gather(ops.Shape(x), INT64.type(axis), axis=0)
    return count - 1 - op(ops.reverse(x, axis), axis=axis, keepdims=bool(keepdims))


@reads("CumSum")
def _cumulative_sum(
    call: Call, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0
) -> Value:
    if not (exclusive or reverse):
        return ops.CumSum(x, axis=integer(axis))
    axes = integers(integer(axis))
    along = {"steps": (1,), "axes": axes}
    backwards = {"starts": (ops.AFTER_LAST,), "stops": (ops.BEFORE_FIRST,), "steps": (-1,)}
    x = ops.Slice(x, **backwards, axes=axes) if reverse else x
    if exclusive:
        x = ops.Slice(ops.Pad(x, pads=(1, 0), axes=axes), starts=(0,), stops=(-1,), **along)
    total = ops.CumSum(x, axis=integer(axis))
    return ops.Slice(total, **backwards, axes=axes) if reverse else total


@reads("TopK")
def _top_k(call: Call, x: Value, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    count = integer(k) if isinstance(k, Value) else k
    return ops.TopK.many(x, k=count, axis=axis, largest=bool(largest))
