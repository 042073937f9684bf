"""Reads a few nodes as a polynomial, so that a formula is found however it was bracketed."""

import math
from collections import defaultdict
from collections.abc import Sequence

from graphviz_opt import ops
from graphviz_opt.ir import Value

# For each term, the power of each variable and the coefficient: 3xy^2 is {(1, 2): 3}.
Polynomial = dict[tuple[int, ...], float]

_OPS = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Square, ops.Pow)
_MOST_NODES = 10
_HIGHEST_POWER = 3


def nearby(root: Value) -> list[Value]:
    """The values that a polynomial ending at the root could be made of, nearest first."""
    found = [root]
    for value in found:
        if value.op in _OPS and len(found) < _MOST_NODES:
            operands = dict.fromkeys(value.inputs)
            found += [item for item in operands if not item.is_constant and item not in found]
    return found


def polynomial(root: Value, variables: Sequence[Value]) -> Polynomial | None:
    """The root in terms of the variables, if it is a small polynomial in them."""
    count = len(variables)
    known: dict[Value, Polynomial] = {
        variable: {tuple(int(other == index) for other in range(count)): 1.0}
        for index, variable in enumerate(variables)
    }
    region = [] if root in known else [root]
    for value in region:
        if value.op not in _OPS or len(region) > _MOST_NODES:
            return None
        for operand in value.inputs:
            if operand.is_constant and (number := operand.fill) is not None:
                known[operand] = {(0,) * count: float(number)}
            elif operand not in known and operand not in region:
                region.append(operand)
    for value in sorted(region, key=lambda item: item.node.order):
        result = _apply(value, [known[operand] for operand in value.inputs])
        if result is None or any(sum(powers) > _HIGHEST_POWER for powers in result):
            return None
        known[value] = result
    return known[root]


def mismatch(found: Polynomial | None, wanted: Polynomial) -> float:
    """The largest relative error in a coefficient. It is infinite if the terms differ."""
    if found is None or found.keys() != wanted.keys() or not math.isfinite(sum(found.values())):
        return math.inf
    return max(abs(found[powers] / coefficient - 1) for powers, coefficient in wanted.items())


def _apply(value: Value, operands: Sequence[Polynomial]) -> Polynomial | None:
    op, first, last = value.op, operands[0], operands[-1]
    if op in (ops.Mul, ops.Square):
        return _product(first, last)
    if op is ops.Neg:
        return {powers: -coefficient for powers, coefficient in first.items()}
    if op in (ops.Add, ops.Sub):
        if first.keys() & last.keys():
            return None  # like terms might cancel, or absorb one another, where the nodes do not
        sign = 1 if op is ops.Add else -1
        return {key: first.get(key, 0) + sign * last.get(key, 0) for key in first | last}
    if any(map(any, last)):
        return None  # a divisor or an exponent must be a number
    (number,) = last.values()
    if op is ops.Div:
        return {powers: item / number for powers, item in first.items()} if number else None
    square = _product(first, first)
    return {2.0: square, 3.0: _product(square, first)}.get(number)


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for powers, coefficient in left.items():
        for others, factor in right.items():
            result[tuple(map(sum, zip(powers, others, strict=True)))] += coefficient * factor
    return dict(result)
