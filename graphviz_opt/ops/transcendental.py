"""Powers, logarithms and trigonometry. Generated code is within a few ULP of the exact value."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from graphviz_opt.ir import Op, Value
from graphviz_opt.ir.scalar import Expr, NoScalarForm, apply, literal, where
from graphviz_opt.ir.spec import FLOAT64, FLOATS, Array, compute_dtype

from .arithmetic import Equal, Maximum, Rsqrt, Where
from .define import NUMBERS, elementwise, primitive, widened

_LARGEST_UNROLLED_POWER = 4
_LN2 = math.log(2)
# As a short float, whose whole multiples are exact, and the rest.
_LOG10_OF_TWO = 0.30102999566361177, 3.694239077158931e-13


def _unary(name: str, evaluate: Any, slope: Any, scalar: Any = None, **traits: Any) -> Op:
    """`slope(x, y)` is the derivative at x, where y is the result."""
    return elementwise(
        name, evaluate, scalar=scalar, gradient=lambda g, y, x: [g * slope(x, y)], **traits
    )


def erf(xp: Any, x: Array) -> Array:
    if xp is not np:
        from cupyx.scipy.special import erf as device_erf

        return device_erf(x).astype(x.dtype, copy=False)
    try:
        from scipy.special import erf as host_erf
    except ImportError:
        host_erf = np.vectorize(math.erf, otypes=[float])
    return host_erf(x).astype(x.dtype, copy=False)


def _rounded_to(x: Expr, bits: int) -> Expr:
    """A float64 with about so many bits after its first. The sum has no room for the others."""
    large = x * 2.0 ** (52 - bits)
    return (large + x) - large


def _power_of_two(k: Expr) -> tuple[Expr, Expr]:
    """Exactly h and c in 2**k = h * h * c, for a whole float64. 2**k itself may be out of range."""
    half = apply("Floor", k * 0.5)
    just_above = apply("Exp", half * _LN2 + 1e-10)
    return _rounded_to(just_above, 20), k - half * 2 + 1


def _exp2(x: Expr) -> Expr:
    if x.dtype != FLOAT64:  # whose spare bits make a whole exponent's power exact
        return apply("Exp", x.cast(FLOAT64) * _LN2).cast(x.dtype)
    x = apply("Minimum", apply("Maximum", x, -1100), 1100)
    k = apply("Round", x)
    root, rest = _power_of_two(k)
    return apply("Exp", (x - k) * _LN2) * rest * root * root


def _log_in_base(base: int, *log_of_two: float) -> Callable[[Expr], Expr]:
    """A power of the base gives a whole number, as in NumPy. `log_of_two` is a sum of two parts."""

    def scalar(x: Expr) -> Expr:
        rough = apply("Log", x.cast(FLOAT64))
        if x.dtype != FLOAT64:
            return (rough * (1 / math.log(base))).cast(x.dtype)
        k = apply("Round", rough * (1 / _LN2))
        root, rest = _power_of_two(k)
        fraction = apply("Log", x / root / root / rest) * (1 / math.log(base))
        high, low = log_of_two
        return where(abs(rough) < math.inf, k * high + (k * low + fraction), rough)

    return scalar


def _cbrt(x: Expr) -> Expr:
    size = abs(x).cast(FLOAT64)
    root = apply("Exp", apply("Log", size) * (1 / 3))
    if x.dtype == FLOAT64:  # a step of Halley's method, from a root whose square is exact
        short = _rounded_to(root, 23)
        other = size / (short * short)
        better = short + short * ((other - short) / (short * 2 + other))
        root = where((size > 0) & (size < math.inf), better, size)
    return apply("CopySign", root.cast(x.dtype), x)


def _hypot(x: Expr, y: Expr) -> Expr:
    """Scaled by a power of two where the squares would overflow or vanish."""
    most = np.finfo(x.dtype).maxexp
    limit, factor = 2.0 ** (most * 2 // 5), literal(2.0 ** (most * 13 // 20), x.dtype)
    larger = apply("Maximum", abs(x), abs(y))
    scale = where(larger > limit, 1 / factor, where(larger < 1 / limit, factor, 1))
    a, b = x * scale, y * scale
    is_infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
    return where(is_infinite, math.inf, apply("Sqrt", a * a + b * b) / scale)


@cache
def _atan_series(terms: int) -> list[float]:
    """p in atan t = t + t³ p(t²) up to tan(π/8): Taylor's series economized, last term first."""
    plain = np.polynomial.Polynomial
    taylor = plain([(-1) ** (n + 1) / (2 * n + 3) for n in range(24)])
    short = taylor.convert(kind=np.polynomial.Chebyshev, domain=[0, 0.172]).truncate(terms)
    return [float(term) for term in short.convert(kind=plain).coef[::-1]]


def _atan2(y: Expr, x: Expr) -> Expr:
    """Reflects the point into the first eighth of the circle, and turns that back by π/4."""
    a, b = abs(y), abs(x)
    slope = apply("Minimum", a, b) / apply("Maximum", a, b)
    slope = where(a.equals(b), (a > 0).cast(x.dtype), slope)  # for two zeros or two infinities
    is_turned = slope > math.tan(math.pi / 8)
    t = where(is_turned, (slope - 1) / (slope + 1), slope)
    square, (first, *terms) = t * t, _atan_series(11 if x.dtype == FLOAT64 else 5)
    series = literal(first, x.dtype)
    for term in terms:
        series = series * square + term
    angle = t + t * square * series
    angle = where(is_turned, angle + math.pi / 4, angle)
    angle = where(a > b, math.pi / 2 - angle, angle)
    is_behind = apply("CopySign", 1, x) < 0
    return apply("CopySign", where(is_behind, math.pi - angle, angle), y)


def _cosine_for(sine: Expr) -> Expr:
    return apply("Sqrt", (1 - sine) * (1 + sine))


def _halved_near_overflow(x: Expr) -> tuple[Expr, Expr]:
    """exp |x| overflows before sinh and cosh do, so there they are made from exp(|x| / 2)."""
    is_large = abs(x) > math.log(np.finfo(x.dtype).max) - 1
    return is_large, where(is_large, abs(x) * 0.5, abs(x))


def _sinh(x: Expr) -> Expr:
    is_large, size = _halved_near_overflow(x)
    t = apply("Expm1", size)
    return apply("CopySign", where(is_large, t * 0.5 * t, (t + t / (t + 1)) * 0.5), x)


def _cosh(x: Expr) -> Expr:
    is_large, size = _halved_near_overflow(x)
    power = apply("Exp", size)
    return where(is_large, power * 0.5 * power, power * 0.5 + 0.5 / power)


def _area(size: Expr, excess: Expr) -> Expr:
    """log(1 + excess), where a large size makes that log(2 size), which must not overflow."""
    is_large = size > 1e9
    logarithm = apply("Log1p", where(is_large, size - 1, excess))
    return where(is_large, logarithm + _LN2, logarithm)


def _asinh(x: Expr) -> Expr:
    excess = abs(x) + x * x / (1 + apply("Sqrt", 1 + x * x))
    return apply("CopySign", _area(abs(x), excess), x)


def _acosh(x: Expr) -> Expr:
    return _area(x, x - 1 + apply("Sqrt", x - 1) * apply("Sqrt", x + 1))


def _atanh(x: Expr) -> Expr:
    return apply("CopySign", apply("Log1p", abs(x) * 2 / (1 - abs(x))) * 0.5, x)


Exp: Op = _unary("Exp", "exp", lambda x, y: y, primitive("Exp"))
Expm1 = _unary("Expm1", "expm1", lambda x, y: Exp(x), primitive("Expm1"))
Exp2 = _unary("Exp2", "exp2", lambda x, y: y * _LN2, _exp2)
Log = elementwise(
    "Log", "log", scalar=primitive("Log"), gradient=lambda g, y, x: [g / x], jumps="at zero"
)
Log1p = _unary("Log1p", "log1p", lambda x, y: 1 / (x + 1), primitive("Log1p"), jumps="anywhere")
Log2 = _unary("Log2", "log2", lambda x, y: (1 / _LN2) / x, _log_in_base(2, 1, 0), jumps="at zero")
Log10 = _unary(
    "Log10",
    "log10",
    lambda x, y: (1 / math.log(10)) / x,
    _log_in_base(10, *_LOG10_OF_TWO),
    jumps="at zero",
)
Erf = _unary("Erf", erf, lambda x, y: Exp(-(x * x)) * (2 / math.sqrt(math.pi)), primitive("Erf"))
Sin: Op = _unary("Sin", "sin", lambda x, y: Cos(x), primitive("Sin"))
Cos: Op = _unary("Cos", "cos", lambda x, y: -Sin(x), primitive("Cos"))
Tan = _unary("Tan", "tan", lambda x, y: 1 + y * y, formula=widened(lambda x: Sin(x) / Cos(x)))
Asin = _unary(
    "Asin",
    "arcsin",
    lambda x, y: Rsqrt(1 - x * x),
    widened(lambda x: _atan2(x, _cosine_for(x))),
    jumps="anywhere",
)
Acos = _unary(
    "Acos",
    "arccos",
    lambda x, y: -Rsqrt(1 - x * x),
    widened(lambda x: _atan2(_cosine_for(x), x)),
    jumps="anywhere",
)
Atan = _unary(
    "Atan",
    "arctan",
    lambda x, y: 1 / (1 + x * x),
    widened(lambda x: _atan2(x, literal(1, x.dtype))),
)
Sinh: Op = _unary("Sinh", "sinh", lambda x, y: Cosh(x), widened(_sinh))
Cosh: Op = _unary("Cosh", "cosh", lambda x, y: Sinh(x), widened(_cosh))
Asinh = _unary("Asinh", "arcsinh", lambda x, y: Rsqrt(x * x + 1), widened(_asinh))
Acosh = _unary("Acosh", "arccosh", lambda x, y: Rsqrt(x * x - 1), widened(_acosh), jumps="anywhere")
Atanh = _unary("Atanh", "arctanh", lambda x, y: 1 / (1 - x * x), widened(_atanh), jumps="anywhere")
Cbrt = _unary("Cbrt", "cbrt", lambda x, y: 1 / (y * y * 3), _cbrt, jumps="at zero")
Hypot = elementwise(
    "Hypot",
    "hypot",
    scalar=widened(_hypot),
    gradient=lambda g, out, x, y: (g * x / out, g * y / out),
)
Atan2 = elementwise(
    "Atan2",
    "arctan2",
    scalar=widened(_atan2),
    gradient=lambda g, out, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y)),
    jumps="at zero",
)


def _log_add_exp(x: Value, y: Value) -> Value:
    gap = Where(Equal(x, y), 0, abs(x - y))  # equal infinities have no difference
    return Maximum(x, y) + Log1p(Exp(-gap))


LogAddExp = elementwise(
    "LogAddExp",
    "logaddexp",
    formula=widened(_log_add_exp),
    gradient=lambda g, out, x, y: (g * Exp(x - out), g * Exp(y - out)),
)


def _power(x: Expr, y: Expr) -> Expr:
    exponent = y.literal
    if exponent is not None and exponent in range(_LARGEST_UNROLLED_POWER + 1):
        base = x.cast(compute_dtype(x.dtype))
        result = literal(1, base.dtype) if exponent == 0 else base
        for _ in range(int(exponent) - 1):
            result = result * base
        return result.cast(x.dtype)
    if x.dtype not in FLOATS:
        raise NoScalarForm  # a negative exponent is an error, which a kernel cannot raise
    return apply("Pow", x, y)


def _power_gradient(g: Value, out: Value, x: Value, y: Value) -> Any:
    if y.shape == () and y.constant is not None:
        lowered = y.constant.item() - 1
        by_base = None if lowered == -1 else g * (y * (x if lowered == 1 else Pow(x, lowered)))
        return by_base, None
    by_base = g * y * Pow(x, Where(Equal(y, 0), 1, y - 1))
    return by_base, g * out * Log(Where(Equal(x, 0), 1, x))


Pow: Op = elementwise(
    "Pow", "power", NUMBERS, scalar=_power, gradient=_power_gradient, jumps="at zero"
)
