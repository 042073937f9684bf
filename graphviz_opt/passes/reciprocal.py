"""Turns a division by a constant into a multiplication."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Node, Value, constants
from graphviz_opt.ir.scalar import COMPARISONS
from graphviz_opt.ir.spec import FLOATS, Array
from graphviz_opt.rewrite import Match, Outcome, rule

_STEP_FUNCTIONS = COMPARISONS | {"Floor", "Ceil", "Round", "Trunc", "FloorDiv", "Mod", "FMod"}


@rule(ops.Div, ops.FloorDiv, ops.TruncDiv, pass_name="reciprocal", example=lambda x: x / 3)
def divide_by_constant(node: Match) -> Outcome:
    """x / c  ->  x * (1 / c): a multiplication is several times cheaper than a division."""
    x, divisor = node.inputs
    if divisor.op is ops.Input and "default" in divisor.attrs:
        return node.refuse(f"{divisor.name} has a default, but the caller can override it")
    if divisor.constant is None or divisor.constant.size == 0:
        return None
    if node.op is not ops.Div:
        return node.refuse(
            f"{node.name} rounds to a whole number, which a product with 1/{divisor} would not"
        )
    fill = constants.fill_of(divisor.constant)
    values = np.ravel(divisor.constant if fill is None else fill)
    with np.errstate(all="ignore"):
        inverses = 1 / values
    unusable = ~np.isfinite(inverses) | (np.abs(inverses) < np.finfo(values.dtype).tiny)
    if unusable.any():
        value, inverse = values[unusable][0], inverses[unusable][0]
        return node.refuse(
            f"1/{value!s} is {inverse!s}, which is not a normal {values.dtype} number"
        )
    inexact = values[np.abs(np.frexp(values)[0]) != 0.5]
    if inexact.size and (refusal := _missing_permission(node, inexact[0])):
        return refusal
    effect = "the last bit may differ" if inexact.size else "a power of two makes that exact"
    return node.rewrite(
        x * ops.Reciprocal(divisor),
        f"{node.name} divides by the constant {divisor}, so it can multiply by 1/{divisor}; {effect}",
    )


def _missing_permission(node: Match, divisor: Array) -> Outcome:
    if not node.allows("rounding"):
        return node.needs("rounding", because=_example(divisor))
    if jump := _step_function_reading(node):
        because = (
            f"{jump.name} would turn a last-bit difference into a whole one, as floor(41/41) is 1"
            " but floor(41*(1/41)) is 0 in float32"
        )
        return node.needs("reassociate", because=because)
    return None


def _example(divisor: Array) -> str:
    numbers = np.arange(1, 2049).astype(divisor.dtype)
    with np.errstate(all="ignore"):
        quotients, products = numbers / divisor, numbers * (1 / divisor)
    for index in np.flatnonzero(quotients != products)[:1]:
        x, quotient, product = index + 1, quotients[index], products[index]
        return f"{x}/{divisor!s} is {quotient!s}, but {x}*(1/{divisor!s}) is {product!s}"
    return f"1/{divisor!s} is not exact in {divisor.dtype}"


def _step_function_reading(node: Match) -> Node | None:
    """A reader that jumps, looking through the nodes that only pass the quotient on."""
    carriers: list[Value] = [node]
    seen: set[int] = set()
    for carrier in carriers:
        for reader in node.readers(carrier):
            is_cast = reader.definition is ops.Cast
            if reader.op in _STEP_FUNCTIONS or (is_cast and reader.attrs["dtype"] not in FLOATS):
                return reader
            if reader.id not in seen and (
                is_cast or reader.definition.moves_data or reader.written
            ):
                seen.add(reader.id)
                carriers += [Value(node.builder, tensor) for tensor in reader.outputs]
    return None
