"""Symbolic sizes: polynomials in a few symbols, which pass for ints while a graph is planned.

So the code that infers shapes and lowers ops for one size also does it for all sizes at once. Where
that code compares sizes, it gets the answer for one example, and the comparison is recorded as a
*guard*. A plan is then right for every size that passes its guards.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

Terms = dict[tuple[str, ...], int]  # each product of symbols, and its factor

_TYPICAL = 128  # what a symbol counts as where only speed depends on it
# The value that C code sees. It fits no machine type, so it raises rather than pass for a size.
_POISON = -(10**400)


class NotSymbolic(Exception):
    """Some code needs a size as a plain number."""


@dataclass
class Guards:
    """The example's value for each symbol, and what has been assumed of them, as Python text."""

    example: Mapping[str, int]
    conditions: dict[str, None] = field(default_factory=dict)
    is_strict: bool = False


_guards: ContextVar[Guards | None] = ContextVar("guards", default=None)


@contextmanager
def guarded_by(guards: Guards | None) -> Iterator[None]:
    """With None, comparisons are of typical sizes, and nothing is assumed."""
    token = _guards.set(guards)
    try:
        yield
    finally:
        _guards.reset(token)


@contextmanager
def strictly() -> Iterator[None]:
    """For code whose result, and not only its path, depends on whether two sizes are equal."""
    guards = _guards.get()
    with guarded_by(guards and Guards(guards.example, guards.conditions, is_strict=True)):
        yield


def _comparison(sign: str, test: Callable[[int, int], bool]) -> Any:
    def compare(self: Size, other: Any) -> Any:
        if not isinstance(other, int):
            raise NotSymbolic(f"{self} is compared with {other!r}")
        difference, guards = self - other, _guards.get()
        if guards is None or not isinstance(difference, Size):
            return test(typical(difference), 0)
        answer = test(value_of(difference, guards.example), 0)
        guards.conditions[f"{'not ' * (not answer)}{self} {sign} {other}"] = None
        return answer

    return compare


class Size(int):
    """Two sizes are equal if they are the same polynomial.

    Different ones may happen to have one value. That is asked only of 0 and 1, which change what
    broadcasting and emptiness mean: for any other value, code that takes them to differ either
    goes its general way or raises.
    """

    terms: Terms
    text: str

    @staticmethod
    def of(terms: Terms) -> int:
        terms = {
            product: terms[product] for product in sorted(terms, reverse=True) if terms[product]
        }
        if not terms.keys() - {()}:
            return terms.get((), 0)
        size = int.__new__(Size, _POISON)
        words = (" * ".join([str(n)] * (n != 1 or not of) + list(of)) for of, n in terms.items())
        size.terms, size.text = terms, " + ".join(words).replace("+ -", "- ")
        return size

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        total = Counter(self.terms)
        total.update(_terms(other))
        return Size.of(total)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        total: Terms = Counter()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                total[tuple(sorted(left + right))] += a * b
        return Size.of(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __floordiv__(self, other: Any) -> Any:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _quotient(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
    _equals = _comparison("==", operator.eq)

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, Size) and self.text == other.text:
            return True
        guards = _guards.get()
        if guards is None or not isinstance(other, int):
            return False
        is_asked = guards.is_strict or (not isinstance(other, Size) and other in (0, 1))
        return bool(is_asked and self._equals(other))

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"({self.text})" if len(self.terms) > 1 else self.text

    def __format__(self, spec: str) -> str:
        return repr(self)

    __str__ = __repr__

    def _refuse(self, *other: Any) -> Any:
        raise NotSymbolic(f"{self} is needed as a number")

    __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __divmod__ = _refuse
    __rdivmod__ = __lshift__ = __rshift__ = __and__ = __or__ = __xor__ = bit_length = _refuse


def symbol(name: str) -> int:
    return Size.of({(name,): 1})


def _terms(size: int) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def _quotient(dividend: int, divisor: int) -> int:
    """Long division. What it leaves over becomes a symbol of its own, named by its formula."""
    lead, factor = max(_terms(divisor).items(), key=lambda term: (len(term[0]), term[0]))
    whole = 0
    for _ in range(8 * len(_terms(dividend))):
        terms = _terms(dividend).items()
        fits = [(of, n) for of, n in terms if n and not (n % factor or Counter(lead) - Counter(of))]
        if not fits:
            break
        of, n = max(fits, key=lambda term: (len(term[0]), term[0]))
        part = Size.of({tuple(sorted((Counter(of) - Counter(lead)).elements())): n // factor})
        whole, dividend = whole + part, dividend - part * divisor
    if not isinstance(dividend, Size) and not (isinstance(divisor, Size) and dividend):
        return whole + (dividend and dividend // divisor)
    below = f"({divisor})" if isinstance(divisor, Size) else divisor
    return whole + symbol(f"({dividend} // {below})")


def ceil_div(size: int, each: int) -> int:
    return (size + each - 1) // each


def extreme(which: Callable[..., int], *sizes: int) -> int:
    """The `min` or the `max`, as a formula and not by a guard."""
    numbers = [size for size in sizes if not isinstance(size, Size)]
    terms = [
        *dict.fromkeys(s for s in sizes if isinstance(s, Size)),
        *([which(numbers)] if numbers else []),
    ]
    return (
        terms[0] if len(terms) == 1 else symbol(f"{which.__name__}({', '.join(map(str, terms))})")
    )


@functools.lru_cache(4096)
def _compiled(text: str) -> Any:
    return compile(text, "<size>", "eval")


def symbols_in(size: int) -> set[str]:
    return set(_compiled(size.text).co_names) - {"min", "max"} if isinstance(size, Size) else set()


def value_of(item: Any, values: Mapping[str, int]) -> Any:
    """A size, or a tuple that may hold some, for these values of the symbols."""
    if isinstance(item, Size):
        return eval(_compiled(item.text), {}, values)
    return tuple(value_of(part, values) for part in item) if type(item) is tuple else item


def typical(size: int) -> int:
    """A number for a size, where any would be right and only speed depends on it."""
    if not isinstance(size, Size):
        return size
    return int(value_of(size, dict.fromkeys(symbols_in(size), _TYPICAL)))


def sliced(size: int, part: slice) -> tuple[int, int, int]:
    """The first index, the count and the step of a slice, as `range(size)[part]` would give."""
    step = 1 if part.step is None else part.step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return max(bound + size, low) if bound < 0 else min(bound, high)

    start = clipped(part.start, low if step > 0 else high)
    stop = clipped(part.stop, high if step > 0 else low)
    return start, max(0, ceil_div(stop - start if step > 0 else start - stop, abs(step))), step
