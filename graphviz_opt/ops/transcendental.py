"""Powers, logarithms and trigonometry. Generated code is within a few ULP of the exact value."""

import math
from typing import Any

import numpy as np

from graphviz_opt.ir import Op, Value
from graphviz_opt.ir.scalar import Expr, NoScalarForm, apply, literal, where
from graphviz_opt.ir.spec import FLOATS, Array, compute_dtype

from .arithmetic import Rsqrt
from .define import NUMBERS, elementwise, primitive
from .logic import Equal, Where

_LARGEST_UNROLLED_POWER = 4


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


def _log_in_base(base: float) -> Any:
    # In float64, so that a power of the base gives a whole number, as it does in NumPy.
    def scalar(x: Expr) -> Expr:
        if x.dtype.itemsize == 8:
            raise NoScalarForm
        return (apply("Log", x.cast(np.dtype(float))) * (1 / math.log(base))).cast(x.dtype)

    return scalar


Exp: Op = _unary("Exp", "exp", lambda x, y: y, primitive("Exp"))
Expm1 = _unary("Expm1", "expm1", lambda x, y: Exp(x), primitive("Expm1"))
Exp2 = _unary("Exp2", "exp2", lambda x, y: y * math.log(2))
Log = elementwise(
    "Log", "log", scalar=primitive("Log"), gradient=lambda g, y, x: [g / x], jumps="at zero"
)
Log1p = _unary("Log1p", "log1p", lambda x, y: 1 / (x + 1), primitive("Log1p"), jumps="anywhere")
Log2 = _unary("Log2", "log2", lambda x, y: (1 / math.log(2)) / x, _log_in_base(2), jumps="at zero")
Log10 = _unary(
    "Log10", "log10", lambda x, y: (1 / math.log(10)) / x, _log_in_base(10), jumps="at zero"
)
Erf = _unary("Erf", erf, lambda x, y: Exp(-(x * x)) * (2 / math.sqrt(math.pi)), primitive("Erf"))
Sin: Op = _unary("Sin", "sin", lambda x, y: Cos(x), primitive("Sin"))
Cos: Op = _unary("Cos", "cos", lambda x, y: -Sin(x), primitive("Cos"))
Tan = _unary("Tan", "tan", lambda x, y: 1 + y * y)
Asin = _unary("Asin", "arcsin", lambda x, y: Rsqrt(1 - x * x), jumps="anywhere")
Acos = _unary("Acos", "arccos", lambda x, y: -Rsqrt(1 - x * x), jumps="anywhere")
Atan = _unary("Atan", "arctan", lambda x, y: 1 / (1 + x * x))
Sinh: Op = _unary("Sinh", "sinh", lambda x, y: Cosh(x))
Cosh: Op = _unary("Cosh", "cosh", lambda x, y: Sinh(x))
Asinh = _unary("Asinh", "arcsinh", lambda x, y: Rsqrt(x * x + 1))
Acosh = _unary("Acosh", "arccosh", lambda x, y: Rsqrt(x * x - 1), jumps="anywhere")
Atanh = _unary("Atanh", "arctanh", lambda x, y: 1 / (1 - x * x), jumps="anywhere")
Cbrt = _unary("Cbrt", "cbrt", lambda x, y: 1 / (y * y * 3), jumps="at zero")
Hypot = elementwise("Hypot", "hypot", gradient=lambda g, out, x, y: (g * x / out, g * y / out))
Atan2 = elementwise(
    "Atan2",
    "arctan2",
    gradient=lambda g, out, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y)),
    jumps="at zero",
)


def _log_add_exp(x: Expr, y: Expr) -> Expr:
    a, b = x.cast(compute_dtype(x.dtype)), y.cast(compute_dtype(x.dtype))
    gap = where(a.equals(b), 0, abs(a - b))  # equal infinities have no difference
    return (apply("Maximum", a, b) + apply("Log1p", apply("Exp", -gap))).cast(x.dtype)


LogAddExp = elementwise(
    "LogAddExp",
    "logaddexp",
    scalar=_log_add_exp,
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
