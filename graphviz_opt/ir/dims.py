"""Dimensions: integers or symbols, with just enough algebra to prove two equal.

Two dimensions are provably equal exactly when they compare equal. Arithmetic on symbols gives a
canonical spelling, so `batch*12` made twice is one symbol.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from .errors import Error

Dim = int | str
Shape = tuple[Dim, ...]

_serial = itertools.count(1)
_LONGEST_SPELLING = 200


class Unknown(str):
    """A size that nothing is known about. It equals only itself."""


class Derived(str):
    """A product (`*`), a sum (`+`) or a broadcast (`|`) of other dimensions."""

    operator: str
    parts: Shape


def fresh() -> Dim:
    return Unknown(f"?{next(_serial)}")


def is_named(dim: Dim) -> bool:
    """Whether this is a symbol that the user or the model file chose."""
    return type(dim) is str


def label(dim: Dim) -> str:
    if isinstance(dim, Derived) and dim.operator == "|":
        named = [label(part) for part in dim.parts if not isinstance(part, Unknown)]
        return "|".join(named) or "?"
    if isinstance(dim, Derived):
        return dim.operator.join(map(label, dim.parts))
    return "?" if isinstance(dim, Unknown) else str(dim)


def show(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "(...)"
    return f"({', '.join(map(label, shape))}{',' if len(shape) == 1 else ''})"


def _derive(operator: str, parts: Sequence[Dim]) -> Dim:
    if len(parts) == 1:
        return parts[0]
    ordered = sorted(parts, key=str)
    symbol = Derived(f"({operator.join(map(str, ordered))})")
    symbol.operator, symbol.parts = operator, tuple(ordered)
    return symbol if len(symbol) <= _LONGEST_SPELLING else fresh()


def _terms(operator: str, dims: Iterable[Dim]) -> list[Dim]:
    terms: list[Dim] = []
    for dim in dims:
        terms += dim.parts if isinstance(dim, Derived) and dim.operator == operator else [dim]
    return terms


def _factor(dims: Iterable[Dim]) -> tuple[int, list[Dim]]:
    number = 1
    symbols: list[Dim] = []
    for term in _terms("*", dims):
        if isinstance(term, int):
            number *= term
        else:
            symbols.append(term)
    return number, symbols


def product(dims: Iterable[Dim]) -> Dim:
    number, symbols = _factor(dims)
    if number == 0 or not symbols:
        return number
    return _derive("*", symbols if number == 1 else [number, *symbols])


def _summands(dims: Iterable[Dim]) -> tuple[int, list[Dim]]:
    terms = _terms("+", dims)
    number = sum(term for term in terms if isinstance(term, int))
    return number, [term for term in terms if isinstance(term, str)]


def total(dims: Iterable[Dim]) -> Dim:
    number, symbols = _summands(dims)
    return _derive("+", [number, *symbols] if number or not symbols else symbols)


def difference(whole: Dim, part: Dim) -> Dim | None:
    """Known where every symbol that is taken away is among the terms that it is taken from."""
    (top, kept), (bottom, taken) = _summands([whole]), _summands([part])
    left = Counter(kept) - Counter(taken)
    if Counter(taken) - Counter(kept) or (top < bottom and left):
        return None
    return total([top - bottom, *left.elements()])


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The exact quotient, or None if the division cannot be shown to leave no remainder."""
    (top, above), (bottom, below) = _factor([dividend]), _factor([divisor])
    if bottom == 0 or top % bottom or Counter(below) - Counter(above):
        return None
    return product([top // bottom, *(Counter(above) - Counter(below)).elements()])


def differ(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are provably different."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def broadcast(*shapes: Shape | None) -> Shape | None:
    """NumPy's broadcasting. Two different symbols stay undecided, since either may be 1."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    distinct = {shape for shape in known if shape}
    if len(distinct) <= 1:
        return next(iter(distinct), ())
    result: list[Dim] = []
    for column in itertools.zip_longest(*map(reversed, known), fillvalue=1):
        sizes = set(_terms("|", column)) - {1}
        numbers = {size for size in sizes if isinstance(size, int)}
        if len(numbers) > 1:
            raise Error(f"shapes {' and '.join(map(show, known))} do not broadcast together")
        result.append(_derive("|", list(numbers or sizes or {1})))
    return tuple(reversed(result))


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def axes_in(rank: int, axes: Iterable[int]) -> tuple[int, ...]:
    result = tuple(axis_in(rank, axis) for axis in axes)
    if len(set(result)) < len(result):
        raise Error(f"axes {result} repeat an axis")
    return result


def inverse_order(perm: Sequence[int]) -> tuple[int, ...]:
    """The order of axes that undoes a transposition by `perm`."""
    order = axes_in(len(perm), perm)
    return tuple(order.index(axis) for axis in range(len(order)))


def all_ints(values: Sequence[object] | None) -> bool:
    return values is not None and all(isinstance(value, int) for value in values)
