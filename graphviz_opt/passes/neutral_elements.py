"""Removes arithmetic that cannot change a value, such as x * 1."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value, dims
from graphviz_opt.ir.spec import BOOL, FLOATS
from graphviz_opt.rewrite import Match, Outcome, rule

from .matching import floats_need, is_filled_with, is_negative

_SYMBOLS = {"Add": "+", "Sub": "-", "Mul": "*", "And": "and", "Or": "or", "MatMul": "@"}


def _split(node: Match, number: int) -> tuple[Value, Value] | None:
    """A commutative node's operands, with the one that holds `number` last."""
    x, y = node.inputs
    if is_filled_with(y, number):
        return x, y
    return (y, x) if is_filled_with(x, number) else None


def _formula(node: Match) -> str:
    x, y = (v.name if v.fill is None else str(v.fill).removesuffix(".0") for v in node.inputs)
    return f"{x} {_SYMBOLS.get(node.op, '/')} {y}"


def _at_full_size(node: Match, value: Value) -> Value | None:
    """The value with the node's shape, if that can be arranged."""
    ranks = [operand.spec.rank for operand in node.inputs if operand != value]
    if value.shape == node.shape and (node.shape is not None or all(r == 0 for r in ranks)):
        return value
    return ops.BroadcastTo(value, shape=node.spec.sizes) if node.spec.is_static else None


def _unproven_shape(node: Match, value: Value) -> Outcome:
    return node.refuse(
        f"{value.name} has shape {dims.show(value.shape)}, which is not provably the shape of"
        f" {node.name}, {dims.show(node.shape)}"
    )


def _forward(node: Match, value: Value, why: str, *unread: Value) -> Outcome:
    """Replace the node by an operand, with Grappler's choice of Snapshot or Identity."""
    full = _at_full_size(node, value)
    if full is None:
        return _unproven_shape(node, value)
    editor = node.graph
    if editor.writers:
        writer = editor.peek(next(iter(editor.writers)))
        how = f"{writer.name} {'may write' if writer.op == 'Opaque' else 'writes'} in place"
        reason = f"{why}; {how}, so {node.name} becomes a Snapshot, which copies"
        if full == value or node.aliases.writers(node.tensor):
            return node.rewrite(ops.Snapshot(full), reason, unread)
        # Nothing writes to the result, so it is enough to copy the operand before it is repeated.
        repeated = ops.BroadcastTo(ops.Snapshot(value), shape=node.spec.sizes)
        return node.rewrite(repeated, reason, unread)
    forwarded = ops.Identity(value) if full == value else full
    kind = "an Identity" if full == value else "a broadcast"
    reason = f"{why}; nothing writes in place, so {node.name} becomes {kind}, which shares memory"
    return node.rewrite(forwarded, reason, unread)


def _filled(node: Match, absorbing: Value, other: Value, number: int) -> Outcome:
    """Replace the node by a tensor that is all zeros or all ones."""
    result = bool(number) if node.dtype == BOOL else number
    caveat = ", if NaN and the sign of zero are ignored" if node.dtype in FLOATS else ""
    why = f"{_formula(node)} is {result} whatever {other.name} holds{caveat}"
    if node.spec.is_static:
        filled = np.broadcast_to(np.array(number, node.dtype), node.spec.sizes)
        return node.rewrite(node.new_constant(filled), why, node.inputs)
    if node.shape is not None and absorbing.shape == node.shape:
        return _forward(node, absorbing, why, other)
    if node.op is not ops.MatMul and _at_full_size(node, other) == other:
        return node.rewrite(ops.FullLike(other, value=number, dtype=node.dtype), why, [absorbing])
    return _unproven_shape(node, absorbing)


@rule(ops.Mul, pass_name="neutral_elements", example=lambda x: x * 1)
def multiply_by_one(node: Match) -> Outcome:
    """x * 1  ->  x"""
    if not (operands := _split(node, 1)):
        return None
    x, one = operands
    return _forward(node, x, f"{_formula(node)} is {x.name}", one)


@rule(ops.Div, ops.FloorDiv, ops.TruncDiv, pass_name="neutral_elements", example=lambda x: x / 1)
def divide_by_one(node: Match) -> Outcome:
    """x / 1  ->  x"""
    x, one = node.inputs
    if not is_filled_with(one, 1) or (node.op is ops.FloorDiv and node.dtype in FLOATS):
        return None
    return _forward(node, x, f"{_formula(node)} is {x.name}", one)


@rule(ops.Add, ops.Sub, pass_name="neutral_elements", example=lambda x: x + 0)
def add_zero(node: Match) -> Outcome:
    """x + 0  ->  x. In floating point only x + (-0.0) and x - 0.0 keep the sign of a zero."""
    operands = _split(node, 0)
    if not operands or (node.op is ops.Sub and not is_filled_with(node.inputs[1], 0)):
        return None
    x, zero = operands
    why = f"{_formula(node)} is {x.name}"
    if is_negative(zero.fill) != (node.op is ops.Add):
        why += ", apart from the sign of a zero" if node.dtype in FLOATS else ""
        because = f"where {x.name} is -0.0, {_formula(node)} is +0.0"
        if refusal := floats_need(node, "signed_zeros", because=because):
            return refusal
    return _forward(node, x, why, zero)


@rule(ops.Sub, pass_name="neutral_elements", example=lambda x: 0 - x)
def subtract_from_zero(node: Match) -> Outcome:
    """0 - y  ->  -y"""
    zero, y = node.inputs
    if not is_filled_with(zero, 0):
        return None
    if not is_negative(zero.fill):
        because = f"where {y.name} is 0.0, 0 - {y.name} is +0.0 but -{y.name} is -0.0"
        if refusal := floats_need(node, "signed_zeros", because=because):
            return refusal
    if (full := _at_full_size(node, y)) is None:
        return _unproven_shape(node, y)
    return node.rewrite(ops.Neg(full), f"{_formula(node)} is -{y.name}", [zero])


@rule(ops.Div, pass_name="neutral_elements", example=lambda x: 1 / x)
def one_over(node: Match) -> Outcome:
    """1 / y  ->  Reciprocal(y), which is correctly rounded and so has the same bits."""
    one, y = node.inputs
    if not is_filled_with(one, 1):
        return None
    if (full := _at_full_size(node, y)) is None:
        return _unproven_shape(node, y)
    return node.rewrite(
        ops.Reciprocal(full), f"{_formula(node)} is the reciprocal of {y.name}", [one]
    )


@rule(ops.Mul, ops.MatMul, pass_name="neutral_elements", example=lambda x: x * 0)
def multiply_by_zero(node: Match) -> Outcome:
    """x * 0  ->  0, which is wrong for NaN and infinity, and in sign for negative x."""
    if not (operands := _split(node, 0)):
        return None
    x, zero = operands
    because = "inf * 0 is NaN, and -1 * 0 is -0.0"
    return floats_need(node, "finite", "signed_zeros", because=because) or _filled(node, zero, x, 0)


@rule(ops.Div, ops.FloorDiv, ops.TruncDiv, pass_name="neutral_elements", example=lambda x: 0 / x)
def divide_zero(node: Match) -> Outcome:
    """0 / y  ->  0"""
    zero, y = node.inputs
    if not is_filled_with(zero, 0):
        return None
    because = "0 / 0 is NaN, and 0 / -1 is -0.0"
    return floats_need(node, "finite", "signed_zeros", because=because) or _filled(node, zero, y, 0)


@rule(ops.And, ops.Or, pass_name="neutral_elements", example=lambda x: (x > 0) & True)
def logical_constant(node: Match) -> Outcome:
    """x and true  ->  x, and x and false  ->  false; likewise for or."""
    if node.dtype != BOOL:
        return None
    neutral = int(node.op is ops.And)
    if operands := _split(node, neutral):
        return _forward(node, operands[0], f"{_formula(node)} is {operands[0].name}", operands[1])
    if operands := _split(node, 1 - neutral):
        return _filled(node, operands[1], operands[0], 1 - neutral)
    return None


@rule(
    *(Op.registry[name] for name in ops.COMBINERS),
    pass_name="neutral_elements",
    example=lambda x: x.max(axis=()),
)
def reduce_nothing(node: Match) -> Outcome:
    """A reduction over no axes, or over kept axes of size 1  ->  x"""
    x, axes = node.inputs[0], node.attrs.get("axes")
    if axes is None or (axes and (x.shape is None or x.shape != node.shape)):
        return None
    if x.shape is not None and any(x.shape[axis] != 1 for axis in axes):
        return None
    if node.op in (ops.Sum, ops.Mean) and (axes or not node.attrs.get("passthrough")):
        because = f"NumPy's {node.op.lower()} of a lone -0.0 is +0.0"
        if refusal := floats_need(node, "signed_zeros", because=because):
            return refusal
    return _forward(node, x, f"{node.name} reduces one element at a time, so it is {x.name}")


@rule(
    ops.Reshape, ops.BroadcastTo, pass_name="neutral_elements", example=lambda x: x.reshape(x.shape)
)
def reshape_to_same_shape(node: Match) -> Outcome:
    """A reshape to the shape that x already has  ->  Identity(x). It was a view anyway."""
    x = node.inputs[0]
    if x.shape is None or x.shape != node.shape:
        return None
    reason = f"{x.name} already has the shape {dims.show(x.shape)}"
    return node.rewrite(ops.Identity(x), reason, writes_checked=True)
