"""Arithmetic. Generated code gives the same bits as NumPy for everything in this file."""

from typing import Any

from graphviz_opt.ir import Op, Value
from graphviz_opt.ir.scalar import Expr, apply, literal, where
from graphviz_opt.ir.spec import DTYPES, FLOATS, INTEGERS, compute_dtype

from .define import NUMBERS, elementwise, no_gradient, primitive
from .logic import Equal, Where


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
