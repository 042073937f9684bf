"""Comparisons, bit operations, casts and arithmetic. Generated code gives NumPy's bits for all."""

import math
from typing import Any

from graphviz_opt.ir import Error, Op, Spec, Value, dims
from graphviz_opt.ir.scalar import Expr, apply, literal, where
from graphviz_opt.ir.spec import BOOL, DTYPES, FLOATS, INTEGERS, DType, compute_dtype

from .define import NUMBERS, common_dtype, elementwise, no_gradient, primitive


def _comparison(name: str, ufunc: str) -> Op:
    return elementwise(name, ufunc, DTYPES, scalar=primitive(name), returns=BOOL, jumps="anywhere")


Equal = _comparison("Equal", "equal")
NotEqual = _comparison("NotEqual", "not_equal")
Less = _comparison("Less", "less")
LessEqual = _comparison("LessEqual", "less_equal")
Greater = _comparison("Greater", "greater")
GreaterEqual = _comparison("GreaterEqual", "greater_equal")

IsNaN = elementwise("IsNaN", "isnan", scalar=lambda x: x.differs(x), returns=BOOL)
IsInf = elementwise("IsInf", "isinf", scalar=lambda x: abs(x).equals(math.inf), returns=BOOL)
IsFinite = elementwise("IsFinite", "isfinite", formula=lambda x: abs(x) < math.inf, returns=BOOL)

# Logical on bool, and bit by bit on integers.
And = elementwise("And", "bitwise_and", INTEGERS | {BOOL}, scalar=primitive("And"))
Or = elementwise("Or", "bitwise_or", INTEGERS | {BOOL}, scalar=primitive("Or"))
Xor = elementwise("Xor", "bitwise_xor", INTEGERS | {BOOL}, scalar=primitive("Xor"))
Not = elementwise("Not", "invert", INTEGERS | {BOOL}, scalar=primitive("Not"))


def _shift(name: str, x: Expr, count: Expr) -> Expr:
    """NumPy shifts every bit out when the count is too large or negative; C leaves it undefined."""
    width = 8 * x.dtype.itemsize
    if count.literal is not None and 0 <= count.literal < width:
        return apply(name, x, count)
    keeps_sign = name == "ShiftRight" and x.dtype.kind == "i"
    emptied = x >> (width - 1) if keeps_sign else literal(0, x.dtype)
    return where((count >= 0) & (count < width), apply(name, x, count & (width - 1)), emptied)


ShiftLeft = elementwise(
    "ShiftLeft", "left_shift", INTEGERS, scalar=lambda x, n: _shift("ShiftLeft", x, n)
)
ShiftRight = elementwise(
    "ShiftRight", "right_shift", INTEGERS, scalar=lambda x, n: _shift("ShiftRight", x, n)
)


def _infer_where(condition: Spec, x: Spec, y: Spec) -> Spec:
    if condition.dtype is not None and condition.dtype != BOOL:
        raise Error(f"the condition is {condition.dtype}, not bool")
    return Spec(dims.broadcast(condition.shape, x.shape, y.shape), common_dtype(x, y))


def _where_gradient(g: Value, out: Value, condition: Value, x: Value, y: Value) -> Any:
    return None, Where(condition, g, 0), Where(condition, 0, g)


Where: Op = Op(
    "Where",
    _infer_where,
    lambda xp, condition, x, y: xp.where(condition, x, y),
    gradient=_where_gradient,
    scalar=where,
    elementwise=True,
)


def _cast_gradient(g: Value, out: Value, x: Value, dtype: DType) -> Any:
    return [g.cast(x.dtype) if x.dtype in FLOATS else None]


Cast = Op(
    "Cast",
    lambda x, dtype: Spec(x.shape, dtype),
    lambda xp, x, dtype: x.astype(dtype),
    gradient=_cast_gradient,
    scalar=lambda x, dtype: x.cast(dtype),
    elementwise=True,
)


def _basic(name: str, ufunc: str, accepts: Any, gradient: Any, **traits: Any) -> Op:
    return elementwise(name, ufunc, accepts, scalar=primitive(name), gradient=gradient, **traits)


Add = _basic("Add", "add", NUMBERS, lambda g, out, x, y: (g, g))
Sub = _basic("Sub", "subtract", NUMBERS, lambda g, out, x, y: (g, -g))
Mul = _basic("Mul", "multiply", NUMBERS, lambda g, out, x, y: (g * y, g * x))
Div = _basic("Div", "divide", FLOATS, lambda g, out, x, y: (g / y, -(g * out) / y))
Neg = _basic("Neg", "negative", NUMBERS, lambda g, out, x: [-g])
Abs = _basic("Abs", "absolute", NUMBERS, lambda g, out, x: [Where(x >= 0, g, -g)])
Sqrt = _basic("Sqrt", "sqrt", FLOATS, lambda g, out, x: [g * 0.5 / out], jumps="at zero")
Floor = _basic("Floor", "floor", FLOATS, no_gradient, jumps="to integers")
Ceil = _basic("Ceil", "ceil", FLOATS, no_gradient, jumps="to integers")
Round = _basic("Round", "rint", FLOATS, no_gradient, jumps="to integers")
Trunc = _basic("Trunc", "trunc", FLOATS, no_gradient, jumps="to integers")
CopySign: Op = _basic(
    "CopySign", "copysign", FLOATS, lambda g, out, x, y: (g * CopySign(1, x) * CopySign(1, y), None)
)

Square = elementwise(
    "Square", "square", NUMBERS, formula=lambda x: x * x, gradient=lambda g, out, x: [g * (x * 2)]
)
Reciprocal = elementwise(
    "Reciprocal",
    "reciprocal",
    formula=lambda x: 1 / x,
    gradient=lambda g, out, x: [-g * out * out],
    jumps="at zero",
)
Rsqrt = elementwise(
    "Rsqrt",
    formula=lambda x: Reciprocal(Sqrt(x)),
    gradient=lambda g, out, x: [g * (out / x * -0.5)],
    jumps="at zero",
)


def _sign(x: Expr) -> Expr:
    signed = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return where(x.differs(x), x, signed) if x.dtype in FLOATS else signed


Sign = elementwise("Sign", "sign", NUMBERS, scalar=_sign, gradient=no_gradient, jumps="at zero")


def _extremum_gradient(g: Value, out: Value, x: Value, y: Value) -> Any:
    share = Where(Equal(x, y), g * 0.5, g)  # a tie is split evenly, as in JAX
    return Where(Equal(x, out), share, 0), Where(Equal(y, out), share, 0)


Maximum = _basic("Maximum", "maximum", DTYPES, _extremum_gradient)
Minimum = _basic("Minimum", "minimum", DTYPES, _extremum_gradient)


def _truncated(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """C's quotient and remainder, with NumPy's answers for the divisors that make a CPU trap."""
    signed = x.dtype.kind == "i"
    if y.literal is not None and y.literal > 0:
        return apply("TruncDiv", x, y), apply("FMod", x, y)
    safe = where(y.equals(0) | y.equals(-1) if signed else y.equals(0), 1, y)
    quotient = where(y.equals(0), 0, apply("TruncDiv", x, safe))
    return where(y.equals(-1), -x, quotient) if signed else quotient, apply("FMod", x, safe)


def _floored(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Python's quotient and remainder, where the remainder takes the divisor's sign."""
    if x.dtype in INTEGERS:
        quotient, rest = _truncated(x, y)
        adjust = rest.differs(0) & (rest < 0).differs(y < 0)
        return where(adjust, quotient - 1, quotient), where(adjust, rest + y, rest)
    dtype = x.dtype
    x, y = x.cast(compute_dtype(dtype)), y.cast(compute_dtype(dtype))
    rest = apply("FMod", x, y)
    adjust = rest.differs(0) & (rest < 0).differs(y < 0)
    nearly = (x - rest) / y - adjust.cast(x.dtype)
    whole = apply("Floor", nearly)
    whole = where(nearly - whole > 0.5, whole + 1, whole)
    zero = literal(0, x.dtype)
    quotient = where(nearly.equals(0), apply("CopySign", zero, x / y), whole)
    rest = where(rest.equals(0), apply("CopySign", zero, y), where(adjust, rest + y, rest))
    return where(y.equals(0), x / y, quotient).cast(dtype), rest.cast(dtype)


FloorDiv: Op = elementwise(
    "FloorDiv",
    "floor_divide",
    NUMBERS,
    scalar=lambda x, y: _floored(x, y)[0],
    gradient=no_gradient,
    jumps="to integers",
)
Mod = elementwise(
    "Mod",
    "remainder",
    NUMBERS,
    scalar=lambda x, y: _floored(x, y)[1],
    gradient=lambda g, out, x, y: (g, -g * FloorDiv(x, y)),
    jumps="anywhere",
)
TruncDiv = elementwise(
    "TruncDiv",
    lambda xp, x, y: xp.floor_divide(x - xp.fmod(x, y), y),
    INTEGERS,
    scalar=lambda x, y: _truncated(x, y)[0],
    jumps="to integers",
)
FMod = elementwise(
    "FMod",
    "fmod",
    NUMBERS,
    scalar=lambda x, y: _truncated(x, y)[1] if x.dtype in INTEGERS else apply("FMod", x, y),
    gradient=lambda g, out, x, y: (g, -g * Trunc(x / y)),
    jumps="anywhere",
)
