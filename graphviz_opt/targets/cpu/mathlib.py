"""exp, log, tanh, erf and their kin as inline vector code, right for NaN, infinities and -0.

The polynomials are derived here, rather than copied from a table.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from graphviz_opt.ir.spec import FLOAT16, FLOAT32, FLOAT64

from .vector import Vector, primitive, suffix, where

Coefficients = tuple[float, ...]  # of x**0, x**1 and so on


def horner(x: Vector, coefficients: Coefficients) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.mul_add(x, coefficient)
    return total


def _interpolated(function: Callable[[Any], Any], low: float, high: float, degree: int) -> Any:
    """The polynomial through Chebyshev's points, which is nearly the best of its degree."""
    points = (low + high) / 2 + (high - low) / 2 * np.cos(
        np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1)
    )
    return np.linalg.solve(np.vander(points, increasing=True), function(points))


@functools.cache
def economized(term: Callable[[int], float], low: float, high: float, degree: int) -> Coefficients:
    """A power series, with its tail replaced by the best that `degree` allows on an interval.

    Only the small tail is interpolated, so no precision is lost on the way.
    """
    powers = range(degree + 1, degree + 13)
    folded = _interpolated(lambda x: sum(term(n) * x**n for n in powers), low, high, degree)
    return tuple(term(power) + float(extra) for power, extra in enumerate(folded))


@functools.cache
def log_erfcx(low: float, high: float, degree: int) -> Coefficients:
    """log(erfc(x)) + x**2 on an interval, in a variable that runs from -1 to 1."""
    from numpy.polynomial import Chebyshev, Polynomial

    def value(u: float) -> float:
        x = (low + high) / 2 + u * (high - low) / 2
        return math.log(math.erfc(x) * math.exp(x * x))

    # Many points and a second fit average out the rounding errors of the values.
    points = np.cos(np.linspace(0, math.pi, 1000))
    fitted = Chebyshev.fit(points, list(map(value, points)), degree, domain=[-1, 1])
    residual = Chebyshev.fit(points, [value(u) - fitted(u) for u in points], degree, domain=[-1, 1])
    return tuple(map(float, (fitted + residual).convert(kind=Polynomial).coef))


def expm1_term(power: int) -> float:
    """Of (exp(r) - 1 - r) / r**2."""
    return 1 / math.factorial(power + 2)


def atanh_term(power: int) -> float:
    """Of (2 atanh(s) - 2s) / s**3, in powers of s**2."""
    return 2 / (2 * power + 3)


def erf_term(power: int) -> float:
    """Of erf(x) / x, in powers of x**2."""
    return (-1) ** power * 2 / (math.sqrt(math.pi) * math.factorial(power) * (2 * power + 1))  # type: ignore[no-any-return]


def sin_term(power: int) -> float:
    """Of (sin(r) - r) / r**3, in powers of r**2."""
    return (1 if power % 2 else -1) / math.factorial(2 * power + 3)


def cos_term(power: int) -> float:
    """Of (cos(r) - 1) / r**2, in powers of r**2."""
    return (1 if power % 2 else -1) / math.factorial(2 * power + 2)


_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


@dataclass(frozen=True)
class _Format:
    integer: str
    mantissa: int  # bits
    bias: int
    exp_degree: int
    log_degree: int
    erf_degrees: tuple[int, int]  # below 1, and from 1 on
    erf_is_one: float
    sin_degree: int


_FORMATS = {
    FLOAT32: _Format("int32", 23, 127, 4, 2, (6, 7), 4, 3),
    FLOAT64: _Format("int64", 52, 1023, 10, 7, (12, 25), 6, 6),
}


def _pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """A constant as a sum of floats. All but the last are short, so their multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        fraction, exponent = math.frexp(float(constant))
        pieces.append(math.ldexp(math.floor(fraction * 2**bits), exponent - bits))
        constant -= Fraction(pieces[-1])
    return [*pieces, float(constant)]


def _nearest_multiple(
    x: Vector, unit: Fraction, bits: int, count: int, bias: int = 0
) -> tuple[Vector, Vector]:
    """n + bias and r in x = n * unit + r. Only the low bits of that integer are right."""
    # Adding this leaves no bits for a fraction, so the sum's low bits are the nearest integer.
    shifter = 1.5 * 2.0 ** _FORMATS[x.dtype].mantissa + bias
    shifted = x.mul_add(float(1 / unit), shifter)
    whole = shifted - shifter
    for piece in _pieces(unit, bits, count):
        x = whole.mul_add(-piece, x)
    return shifted.bits_as(_FORMATS[x.dtype].integer), x


def _power_of_two(n: Vector, times: Vector) -> Vector:
    """2**n times another power of two, by adding to its exponent."""
    return ((n << _FORMATS[times.dtype].mantissa) + times.bits_as(n.dtype)).bits_as(times.dtype)


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """n and p such that exp(x) = 2**n * (1 + p)."""
    form = _FORMATS[x.dtype]
    n, r = _nearest_multiple(x, _LN2, form.mantissa - 11, 2)
    series = economized(expm1_term, -0.347, 0.347, form.exp_degree)
    return n, horner(r, series).mul_add(r * r, r)


def _at_most(x: Vector, limit: float) -> Vector:
    return where(x > limit, limit, x)


def exp(x: Vector) -> Vector:
    form = _FORMATS[x.dtype]
    # Lanes that underflow to 0 take no part, since arithmetic on subnormals is very slow.
    vanishes = x < -(form.bias + form.mantissa) * math.log(2)
    n, p = _exp_parts(where(vanishes, 0, _at_most(x, (form.bias + 2) * math.log(2))))
    # 2**n alone may overflow or be subnormal, so part of it is applied last.
    is_negative = x.bits_as(form.integer) < 0
    scale = _power_of_two(n, where(is_negative, x.like(2.0**64), 0.25))
    last = where(is_negative, x.like(2.0**-64), 4)
    return where(vanishes, 0, scale.mul_add(p, scale) * last)


def exp_up_to_zero(x: Vector) -> Vector:
    """exp for a softmax, whose arguments are never positive. That spares a quarter of the work."""
    form = _FORMATS[x.dtype]
    vanishes = x < -(form.bias + form.mantissa) * math.log(2)
    n, r = _nearest_multiple(where(vanishes, 0, x), _LN2, form.mantissa - 11, 2, form.bias + 64)
    series = (1, 1, *economized(expm1_term, -0.347, 0.347, form.exp_degree))
    shrunk = horner(r, tuple(term * 2.0**-64 for term in series))
    return where(vanishes, 0, shrunk * (n << form.mantissa).bits_as(x.dtype))


def expm1(x: Vector) -> Vector:
    limited = _at_most(where(x < -40, -40, x), (_FORMATS[x.dtype].bias + 1.2) * math.log(2))
    n, p = _exp_parts(limited)
    half_scale = _power_of_two(n, x.like(0.5))
    return where(
        x.equals(0),
        x,
        where(half_scale.equals(0.5), p, half_scale.mul_add(p, half_scale - 0.5) * 2),
    )


def tanh(x: Vector) -> Vector:
    n, p = _exp_parts(_at_most(abs(x), 20) * 2)
    scale = _power_of_two(n, x.like(1))
    grown = scale.mul_add(p, scale - 1)  # expm1(2|x|), which does not cancel near 0
    return primitive("CopySign", grown / (grown + 2), x)


def log(x: Vector) -> Vector:
    form = _FORMATS[x.dtype]
    is_subnormal = x < float(np.finfo(x.dtype).tiny)
    bits = where(is_subnormal, x * 2.0**form.mantissa, x).bits_as(form.integer)
    # x = 2**e * (1 + f), with 1 + f between the square roots of a half and of two.
    e = (bits - x.like(math.sqrt(0.5)).bits_as(form.integer)) >> form.mantissa
    f = (bits - (e << form.mantissa)).bits_as(x.dtype) - 1
    exponent = where(is_subnormal, e - form.mantissa, e).cast(np.dtype("int32")).cast(x.dtype)
    s = f / (f + 2)
    z = s * s
    series = horner(z, economized(atanh_term, 0, 0.0295, form.log_degree))
    high, low = _pieces(_LN2, form.mantissa - 11, 2)
    result = exponent.mul_add(high, s.mul_add(z.mul_add(series, -f), exponent * low) + f)
    special = where(x < 0, math.nan, where(x.equals(0), -math.inf, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Vector) -> Vector:
    u = x + 1
    lost = where((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)
    return where(u.equals(1), x, log(u) + lost)


def erf(x: Vector) -> Vector:
    form = _FORMATS[x.dtype]
    (near, far), top = form.erf_degrees, form.erf_is_one
    size = _at_most(abs(x), top)
    square = size * size
    small = size * horner(square, economized(erf_term, 0, 1, near))
    scaled = size.mul_add(2 / (top - 1), -(top + 1) / (top - 1))
    n, p = _exp_parts(horner(scaled, log_erfcx(1, top, far)) - square)
    scale = _power_of_two(n, x.like(1))
    large = 1 - scale.mul_add(p, scale)
    return primitive("CopySign", where(size >= 1, large, small), x)


def _sine(x: Vector, name: str) -> Vector:
    """sin or cos. The C library takes over if any lane is too large for a quick reduction."""
    function, degree = x.function, _FORMATS[x.dtype].sin_degree
    n, remainder = _nearest_multiple(x.cast(FLOAT64), _HALF_PI, 33, 3)
    quadrant, r = n.cast(np.dtype("int32")) + int(name == "cos"), remainder.cast(x.dtype)
    z = r * r
    sine = (r * z).mul_add(horner(z, economized(sin_term, 0, 0.617, degree)), r)
    cosine = z.mul_add(horner(z, economized(cos_term, 0, 0.617, degree)), 1)
    value = where((quadrant & 1).equals(0), sine, cosine)
    quick = where((quadrant & 2).equals(0), value, -value)
    quick = where(x.equals(0), x, quick) if name == "sin" else quick
    too_large = abs(x) > 2.0**19
    reduce_or = f"llvm.vector.reduce.or.{suffix('i1', x.lanes)}"
    is_needed = function.call("i1", reduce_or, (too_large.type, too_large.text))
    before, slow, after = function.block, function.name("large"), function.name("joined")
    function.do(f"br i1 {is_needed}, label %{slow}, label %{after}")
    function.start(slow)
    exact = where(too_large, x.intrinsic(name), quick)
    function.do(f"br label %{after}")
    function.start(after)
    return x.made(f"phi {x.type} [{quick.text}, %{before}], [{exact.text}, %{slow}]")


def power(x: Vector, y: Vector) -> Vector:
    if x.dtype == FLOAT64:
        return x.intrinsic("pow", y)
    size = exp(y.cast(FLOAT64) * log(abs(x).cast(FLOAT64))).cast(x.dtype)
    size = where(y.equals(0) | abs(x).equals(1) & ~y.is_nan() | x.equals(1), 1, size)
    is_whole = primitive("Floor", y).equals(y)
    is_odd = is_whole & ~primitive("Floor", y * 0.5).equals(y * 0.5)
    signed = where(is_odd, primitive("CopySign", size, x), size)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "Exp": exp,
    "ExpUpToZero": exp_up_to_zero,
    "Expm1": expm1,
    "Tanh": tanh,
    "Log": log,
    "Log1p": log1p,
    "Erf": erf,
    "Sin": lambda x: _sine(x, "sin"),
    "Cos": lambda x: _sine(x, "cos"),
    "Pow": power,
}


def compute(op: str, dtype: Any, *operands: Vector) -> Vector:
    """Any primitive of `ir.scalar`, with a result of the given dtype."""
    if op == "Cast":
        return operands[0].cast(dtype)
    if op not in FUNCTIONS:
        return primitive(op, *operands)
    operands[0].function.comment(op.lower())
    if dtype == FLOAT16:
        return FUNCTIONS[op](*(item.cast(FLOAT32) for item in operands)).cast(FLOAT16)
    return FUNCTIONS[op](*operands)
