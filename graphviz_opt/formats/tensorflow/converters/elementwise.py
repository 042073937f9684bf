"""Arithmetic, activations, comparisons, selection and casts."""

from functools import partial, reduce

import numpy as np

from graphviz_opt import ops
from graphviz_opt.formats.importing import Unsupported
from graphviz_opt.ir import Op, Value

from . import sizes
from .context import Context, Converter, is_integer

_SAME_NAME_UNARY = """
    Abs Neg Sign Square Sqrt Rsqrt Exp Expm1 Log Log1p Erf Sin Cos Tan Asin Acos Atan Sinh Cosh
    Asinh Acosh Atanh Tanh Sigmoid Relu Relu6 Softplus IsFinite IsInf
"""
_SAME_NAME_BINARY = """
    Add Sub Mul Pow Atan2 Maximum Minimum Less LessEqual Greater GreaterEqual
"""
_UNARY = {name: Op.registry[name] for name in _SAME_NAME_UNARY.split()} | {
    "IsNan": ops.IsNaN,
    "LogicalNot": ops.Not,
    "Invert": ops.Not,
}
_BINARY = {name: Op.registry[name] for name in _SAME_NAME_BINARY.split()} | {
    "AddV2": ops.Add,
    "LogicalAnd": ops.And,
    "LogicalOr": ops.Or,
    "BitwiseAnd": ops.And,
    "BitwiseOr": ops.Or,
    "BitwiseXor": ops.Xor,
}
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _rounding(op: Op) -> Converter:
    return lambda ctx, x: x if is_integer(x) else op(x)


def _divisor(y: Value) -> Value:
    return sizes.checked(y, "integer divisors", must_be="other than 0")


def _remainder(op: Op) -> Converter:
    return lambda ctx, x, y: op(x, _divisor(y))


def _divide(ctx: Context, x: Value, y: Value) -> Value:
    return ops.TruncDiv(x, _divisor(y)) if is_integer(x) else x / y


def _floor_divide(ctx: Context, x: Value, y: Value) -> Value:
    """For floats this rounds the quotient first: 1 // 0.1 is 10 in TensorFlow and 9 in NumPy."""
    return ops.FloorDiv(x, _divisor(y)) if is_integer(x) else ops.Floor(x / y)


def _truncate_divide(ctx: Context, x: Value, y: Value) -> Value:
    return ops.TruncDiv(x, _divisor(y)) if is_integer(x) else ops.Trunc(x / y)


def _reciprocal(ctx: Context, x: Value) -> Value:
    return ops.TruncDiv(1, _divisor(x)) if is_integer(x) else ops.Reciprocal(x)


def _equality(op: Op) -> Converter:
    """Without `incompatible_shape_error`, shapes that do not broadcast are simply unequal."""

    def convert(ctx: Context, x: Value, y: Value) -> Value:
        if not ctx.attr("incompatible_shape_error", True) and x.shape and y.shape:
            for pair in zip(reversed(x.shape), reversed(y.shape), strict=False):
                if len({size for size in pair if isinstance(size, int)} - {1}) > 1:
                    return x.lift(np.bool_(op is ops.NotEqual))
        return op(x, y)

    return convert


def _select(ctx: Context, condition: Value, x: Value, y: Value) -> Value:
    """Unlike in SelectV2, a vector of conditions picks whole rows."""
    if condition.spec.rank in (1, None):
        missing = sizes.rank_of(x if y.shape is None else y) - sizes.rank_of(condition)
        condition = sizes.with_trailing_axes(condition, missing)
    return ops.Where(condition, x, y)


def _cast(ctx: Context, x: Value) -> Value:
    dtype = ctx.dtype("DstT")
    if ctx.attr("Truncate", False) and dtype.kind == "f":
        source = ctx.dtype("SrcT")
        if source.kind == "f" and source.itemsize > dtype.itemsize:
            raise Unsupported  # it drops the extra bits where a cast would round
    return x.cast(dtype)


def _zero_where_zero(guard: Value, result: Value) -> Value:
    return ops.Where(ops.Equal(guard, 0), 0, result)


TABLE: dict[str, Converter] = {
    **{name: partial(lambda op, ctx, x: op(x), op) for name, op in _UNARY.items()},
    **{name: partial(lambda op, ctx, x, y: op(x, y), op) for name, op in _BINARY.items()},
    "Floor": _rounding(ops.Floor),
    "Ceil": _rounding(ops.Ceil),
    "Round": _rounding(ops.Round),
    "Rint": _rounding(ops.Round),
    "Div": _divide,
    "RealDiv": _divide,
    "FloorDiv": _floor_divide,
    "TruncateDiv": _truncate_divide,
    "FloorMod": _remainder(ops.Mod),
    "Mod": _remainder(ops.FMod),
    "TruncateMod": _remainder(ops.FMod),
    "Reciprocal": _reciprocal,
    "Inv": _reciprocal,
    "DivNoNan": lambda ctx, x, y: _zero_where_zero(y, x / y),
    "MulNoNan": lambda ctx, x, y: _zero_where_zero(y, x * y),
    "Xlogy": lambda ctx, x, y: _zero_where_zero(x, x * ops.Log(y)),
    "SquaredDifference": lambda ctx, x, y: ops.Square(x - y),
    "AddN": lambda ctx, first, *rest: reduce(ops.Add, rest, first),
    "ClipByValue": lambda ctx, x, low, high: ops.Maximum(ops.Minimum(x, high), low),
    "LeakyRelu": lambda ctx, x: ops.LeakyRelu(x, alpha=ctx.attr("alpha", 0.2)),
    "Elu": lambda ctx, x: ops.Elu(x, alpha=1.0),
    "Selu": lambda ctx, x: ops.Elu(x, alpha=_SELU_ALPHA) * _SELU_SCALE,
    "Softsign": lambda ctx, x: x / (abs(x) + 1),
    "Equal": _equality(ops.Equal),
    "NotEqual": _equality(ops.NotEqual),
    "Select": _select,
    "SelectV2": lambda ctx, condition, x, y: ops.Where(condition, x, y),
    "Cast": _cast,
}
