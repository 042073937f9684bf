"""The polynomials behind the inline math functions, derived rather than copied from a table."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .vector import Vector

Coefficients = tuple[float, ...]  # of x**0, x**1 and so on


def horner(x: Vector, coefficients: Coefficients) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.mul_add(x, coefficient)
    return total


@functools.cache
def economized(term: Callable[[int], float], low: float, high: float, degree: int) -> Coefficients:
    """A power series, with its tail replaced by the best that `degree` allows on an interval.

    Only the small tail passes through the Chebyshev basis, so no precision is lost on the way.
    """
    head = [term(power) for power in range(degree + 1)]
    tail = Polynomial([0.0] * len(head) + [term(degree + 1 + extra) for extra in range(12)])
    folded = Chebyshev.interpolate(tail, degree, [low, high]).convert(kind=Polynomial)
    return tuple(map(float, (Polynomial(head) + folded).coef))


@functools.cache
def log_erfcx(low: float, high: float, degree: int) -> Coefficients:
    """log(erfc(x)) + x**2 on an interval, in a variable that runs from -1 to 1."""

    def value(u: float) -> float:
        x = (low + high) / 2 + u * (high - low) / 2
        return math.log(math.erfc(x) * math.exp(x * x))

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
