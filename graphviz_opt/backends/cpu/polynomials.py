"""The polynomials behind the inline math functions, derived rather than copied from a table."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .vector import Vector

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
