"""Finds sigmoid, relu, leaky relu and GELU where they are spelt out, and makes each one node."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Value
from graphviz_opt.ir.spec import FLOAT16, FLOATS, Array
from graphviz_opt.rewrite import Match, Outcome, rule

from .matching import (
    RECIPROCAL_ROUNDS,
    between,
    collapse,
    either_order,
    floats_need,
    inverted,
    is_filled_with,
    is_negative,
    keeps_shape,
    other_operand,
)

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


_PASS = "activation_recognition"
_TANH_SCALE = math.sqrt(2 / math.pi)
_GELU_ARGUMENTS: dict[str, Polynomial] = {
    "Erf": {(1,): math.sqrt(0.5)},
    "Tanh": {(1,): _TANH_SCALE, (3,): _TANH_SCALE * 0.044715},
}
_NEAR_MISS = 0.02  # a constant this close to the formula's deserves a refusal, and not silence
_MIRRORED = {
    ops.Greater: ops.Less,
    ops.Less: ops.Greater,
    ops.GreaterEqual: ops.LessEqual,
    ops.LessEqual: ops.GreaterEqual,
}


@rule(ops.Reciprocal, ops.Div, pass_name=_PASS, example=lambda x: 1 / (1 + np.exp(-x)))
def recognise_sigmoid(node: Match) -> Outcome:
    """1 / (1 + exp(-x))  ->  Sigmoid(x)"""
    total = inverted(node)
    power = total and other_operand(total, ops.Add, 1)
    if power is None or power.op is not ops.Exp:
        return None
    (negated,) = power.inputs
    x = negated.inputs[0] if negated.op is ops.Neg else other_operand(negated, ops.Mul, -1)
    if x is None or not keeps_shape(node, x):
        return None
    if node.dtype is None or node.dtype == FLOAT16:
        because = "at -12 this gives 0 in float16, where Sigmoid works in float32 and gives 6.1e-06"
        if refusal := node.needs("rounding", because=because):
            return refusal
    return collapse(node, ops.Sigmoid(x), "the sigmoid")


@rule(ops.Mul, ops.Div, ops.Add, pass_name=_PASS, example=lambda x: 0.5 * (1 + np.tanh(x / 2)))
def recognise_tanh_sigmoid(node: Match) -> Outcome:
    """(1 + tanh(x / 2)) / 2  ->  Sigmoid(x)"""
    for gate in nearby(node):
        if gate.op is not ops.Tanh or polynomial(node, [gate]) != {(0,): 0.5, (1,): 0.5}:
            continue
        (half,) = gate.inputs
        for x in nearby(half):
            if polynomial(half, [x]) == {(1,): 0.5} and keeps_shape(node, x):
                because = "at -20 this gives 0 in float32, where Sigmoid gives 2.1e-09"
                refusal = node.needs("rounding", because=because)
                return refusal or collapse(node, ops.Sigmoid(x), "the sigmoid")
    return None


def _sign_test(test: Value) -> tuple[Value, str] | None:
    """x and the comparison's name, for `x > 0`, `0 < x` and the like."""
    if test.op not in _MIRRORED:
        return None
    x, y = test.inputs
    if is_filled_with(y, 0):
        return x, test.op
    return (y, _MIRRORED[test.op]) if is_filled_with(x, 0) else None


def _below_zero(node: Match) -> tuple[Value, Value, str] | None:
    """For a Where that passes x on if it is positive: x, the other branch and the comparison."""
    test, if_true, if_false = node.inputs
    if not (found := _sign_test(test)):
        return None
    x, comparison = found
    above, below = (if_true, if_false) if "Greater" in comparison else (if_false, if_true)
    return (x, below, comparison) if above == x and keeps_shape(node, x) else None


def _masked(node: Match) -> Value | None:
    """x, for `x * (x > 0)`."""
    for x, mask in either_order(node, ops.Mul):
        found = _sign_test(mask.inputs[0]) if mask.op is ops.Cast else None
        if found and found[0] == x and "Greater" in found[1] and keeps_shape(node, x):
            return x
    return None


@rule(ops.Where, ops.Mul, pass_name=_PASS, example=lambda x: np.where(x <= 0, 0, x))
def recognise_relu(node: Match) -> Outcome:
    """where(x > 0, x, 0)  ->  Relu(x), and x * (x > 0)  ->  Relu(x)"""
    changes = {}
    if node.op is ops.Mul:
        x = _masked(node)
        changes = {"finite": "NaN at -inf", "signed_zeros": "-0.0 at -1"}
    elif (found := _below_zero(node)) and is_filled_with(found[1], 0):
        x, zero, comparison = found
        if "Greater" in comparison:
            changes["finite"] = "0 at NaN"
        if comparison in ("GreaterEqual", "Less") or is_negative(zero.fill):
            changes["signed_zeros"] = "-0.0 at -0.0"
        elif node.dtype is None or node.dtype == FLOAT16:  # whose maximum(-0.0, 0) is -0.0 in NumPy
            changes["signed_zeros"] = "+0.0 at -0.0"
    else:
        return None
    if x is None or x.dtype == np.dtype(bool):
        return None
    because = f"it gives {' and '.join(changes.values())}, and Relu may not"
    return floats_need(node, *changes, because=because) or collapse(node, ops.Relu(x), "the relu")


def _slope(value: Value, x: Value) -> float | None:
    fills = [other.fill for operand, other in either_order(value, ops.Mul) if operand == x]
    return None if not fills or fills[0] is None else float(fills[0])


@rule(ops.Where, ops.Maximum, pass_name=_PASS, example=lambda x: np.where(x > 0, x, 0.1 * x))
def recognise_leaky_relu(node: Match) -> Outcome:
    """where(x > 0, x, a * x)  ->  LeakyRelu(x), and maximum(x, a * x) too, for a below 1."""
    if node.dtype not in FLOATS:
        return None
    if node.op is ops.Maximum:
        pairs, steepest = either_order(node, ops.Maximum), 1.0
    else:
        pairs, steepest = [found[:2]] if (found := _below_zero(node)) else [], math.inf
    for x, below in pairs:
        slope = _slope(below, x)
        if slope is not None and 0 < slope < steepest and keeps_shape(node, x):
            return collapse(node, ops.LeakyRelu(x, alpha=slope), "the leaky relu")
    return None


def _gelu_operand(gate: Value) -> tuple[Value, float] | None:
    """For GELU's erf or tanh: x, and how far the constants on the way are from the right ones."""
    (argument,), wanted = gate.inputs, _GELU_ARGUMENTS[gate.op]
    for x in nearby(argument)[1:]:
        if (error := mismatch(polynomial(argument, [x]), wanted)) < _NEAR_MISS:
            return x, error
    return None


def _is_a_product(node: Match, x: Value, gate: Value) -> bool:
    """Multiplied out, as x + x * gate, the formula has other zeros and infinities than GELU."""
    inside = between(node, [x, gate])
    sums = [value for value in inside if value.op in (ops.Add, ops.Sub)]
    return len(sums) == 1 and any(operand.is_constant for operand in sums[0].inputs)


def _tanh_gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(_TANH_SCALE * (x + 0.044715 * x**3)))


@rule(ops.Mul, ops.Div, pass_name=_PASS, example=_tanh_gelu)
def recognise_gelu(node: Match) -> Outcome:
    """x * (1 + erf(x / sqrt(2))) / 2  ->  Gelu(x), and likewise for the form with tanh."""
    if node.dtype not in FLOATS:
        return None
    for gate in nearby(node):
        if gate.op not in _GELU_ARGUMENTS or not (found := _gelu_operand(gate)):
            continue
        x, error = found
        outer = polynomial(node, [x, gate])
        if mismatch(outer, {(1, 0): 0.5, (1, 1): 0.5}) or not _is_a_product(node, x, gate):
            continue
        if not keeps_shape(node, x):
            continue
        if error > 3 * np.finfo(np.dtype(node.dtype)).eps:
            return node.refuse(
                f"{node.name} has the form of GELU, but a constant is out by {error:.1e} of itself,"
                f" which is more than {node.dtype} rounds by"
            )
        is_tanh = gate.op is ops.Tanh
        because = (
            "at -6 this gives -0.0 in float32, where Gelu gives -8.4e-11"
            if is_tanh
            else f"Gelu multiplies by 1/sqrt(2), and {RECIPROCAL_ROUNDS}"
        )
        gelu = ops.Gelu(x, approximate=is_tanh)
        return node.needs("rounding", because=because) or collapse(node, gelu, "the GELU")
    return None


@rule(ops.Mul, ops.Div, pass_name=_PASS, example=lambda x: x / (1 + np.exp(-x)))
def recognise_silu(node: Match) -> Outcome:
    """x * Sigmoid(x), or x / (1 + exp(-x))  ->  Silu(x)"""
    for x, gate in either_order(node, ops.Mul):
        if gate.op is ops.Sigmoid and gate.inputs[0] == x:
            return collapse(node, ops.Silu(x), "the SiLU")
    x, total = node.inputs
    power = other_operand(total, ops.Add, 1) if node.op is ops.Div else None
    if not power or power.op is not ops.Exp or not keeps_shape(node, x):
        return None
    if power.inputs[0].op is not ops.Neg or power.inputs[0].inputs[0] != x:
        return None
    refusal = node.needs(
        "rounding", because=f"Silu multiplies by a quotient, and {RECIPROCAL_ROUNDS}"
    )
    return refusal or collapse(node, ops.Silu(x), "the SiLU")
