"""Questions that several passes ask about the nodes around a match."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Node, Op, Spec, Value, constants
from graphviz_opt.ir.errors import listing
from graphviz_opt.ir.scalar import COMPARISONS
from graphviz_opt.ir.spec import FLOATS, Array
from graphviz_opt.rewrite import Match, Outcome

ACTIVATION_ROOTS = (
    *(ops.Relu, ops.Relu6, ops.LeakyRelu, ops.Sigmoid, ops.Tanh, ops.Gelu),
    *(ops.Maximum, ops.Minimum),
)
RECIPROCAL_ROUNDS = "in float32, 5/3 is 1.6666666 but 5*(1/3) is 1.6666667"
_STEP_FUNCTIONS = COMPARISONS | {"Floor", "Ceil", "Round", "Trunc", "FloorDiv", "Mod", "FMod"}
_SELECTIONS = (
    *(ops.Minimum, ops.Maximum, ops.Min, ops.Max, ops.Relu, ops.Relu6),
    *(ops.Where, ops.Abs, ops.Neg),
)
_AFFINE = (ops.Add, ops.Sub, ops.Mul, ops.Div)
_MOST_ADJUSTMENTS = 6


def holds(value: Value, number: float) -> bool:
    """Whether every element is known to be exactly this number."""
    fill = value.fill
    return fill is not None and bool(fill == number)


def either_order(value: Value, op: Op) -> list[tuple[Value, Value]]:
    """The operands of a commutative op, both ways round. Empty if the value is not that op's."""
    if value.op is not op:
        return []
    x, y = value.inputs
    return [(x, y), (y, x)]


def beside(value: Value, op: Op, number: float) -> Value | None:
    """x, for `op(x, number)` or `op(number, x)`."""
    return next((x for x, other in either_order(value, op) if holds(other, number)), None)


def inverted(value: Value) -> Value | None:
    """x, for `1 / x`."""
    is_inverse = value.op is ops.Reciprocal or (value.op is ops.Div and holds(value.inputs[0], 1))
    return value.inputs[-1] if is_inverse else None


def keeps_shape(result: Value, x: Value) -> bool:
    """Whether x provably has the shape of what is computed from it."""
    return x.shape is not None and x.shape == result.shape


def floats_need(node: Match, *permissions: str, because: str) -> Outcome:
    """Integers have no NaN, no signed zero and no rounding, so they need no permission."""
    is_float = node.dtype is None or node.dtype in FLOATS
    return node.needs(*permissions, because=because) if is_float else None


def between(node: Value, operands: Iterable[Value]) -> list[Value]:
    """The values that lead from the operands of a matched pattern to its root, root first."""
    found, seen = [node], {node, *operands}
    for value in found:
        for operand in value.inputs:
            if operand not in seen and operand.fill is None and not operand.is_constant:
                seen.add(operand)
                found.append(operand)
    return found


def needed_elsewhere(node: Match, inside: Sequence[Value]) -> str | None:
    """Why one of a pattern's intermediates would outlive the rewrite, if one would."""
    uses = (node.other_use(value, *inside) for value in inside if value != node)
    return next(filter(None, uses), None)


def collapse(node: Match, single: Value, what: str) -> Outcome:
    """Replace all that leads from the operands of one new node to this node by the new one."""
    inside = between(node, single.inputs)
    x = single.inputs[0]
    if use := needed_elsewhere(node, inside):
        return node.refuse(f"{node.name} is {what} of {x.name}, but {use}, so its parts must stay")
    names = listing(value.node.name for value in sorted(inside, key=lambda value: value.node.order))
    return node.rewrite(
        single, f"{names} compute {what} of {x.name}, so they become one {single.op}"
    )


def rounding_is_magnified(node: Match) -> Outcome:
    """A refusal if the node is on its way into a floor, a comparison or the like."""
    if node.allows("reassociate") or not (jump := _step_function_reading(node)):
        return None
    because = (
        f"{jump.name} would turn a last-bit difference into a whole one, as floor(41/41) is 1"
        " but floor(41*(1/41)) is 0 in float32"
    )
    return node.needs("reassociate", because=because)


def _step_function_reading(node: Match) -> Node | None:
    """A reader that jumps, looking through views, and through a few clips, scales and shifts."""
    # For each node known to lead to none, the fewest adjustments with which it was reached.
    clear: dict[int, int] = node.builder.memo.setdefault("leads to no step function", {})
    seen: dict[int, int] = {}
    carriers: list[tuple[Value, int]] = [(node, 0)]
    for carrier, adjustments in carriers:
        for reader in node.readers(carrier):
            if _jumps(node, reader, is_direct=adjustments == 0):
                return reader
            op = reader.definition
            if op is ops.Cast or op.moves_data or op.aliases or op is ops.SetSlice:
                count = adjustments
            elif op in _SELECTIONS or (op in _AFFINE and _constant_operands(node, reader)):
                count = adjustments + 1
            else:
                continue
            if count < seen.get(reader.id, clear.get(reader.id, _MOST_ADJUSTMENTS + 1)):
                seen[reader.id] = count
                carriers += [(Value(node.builder, tensor), count) for tensor in reader.outputs]
    clear.update(seen)
    return None


def _jumps(node: Match, reader: Node, is_direct: bool) -> bool:
    if reader.definition is ops.Cast:
        return reader.attrs["dtype"] not in FLOATS
    if reader.op in COMPARISONS and not is_direct:
        # Further on only a threshold counts, and not the tests in the gradient of a relu or a max.
        limits = (np.asarray(source.attrs["value"]) for source in _constant_operands(node, reader))
        return any(constants.fill_of(limit) != 0 for limit in limits)
    return reader.op in _STEP_FUNCTIONS


def _constant_operands(node: Match, reader: Node) -> list[Node]:
    """The constants that a node reads, directly or through a Reciprocal that is yet to fold."""
    editor = node.builder.editor
    sources = [editor.peek(tensor.node) for tensor in editor.node(reader.id).inputs]
    inverses = [editor.node(item.id) for item in sources if item.definition is ops.Reciprocal]
    sources += [editor.peek(item.inputs[0].node) for item in inverses]
    return [source for source in sources if source.definition in (ops.Const, ops.FullLike)]


def activation_of(layer: Value) -> str:
    return str(layer.attrs.get("activation", "linear"))


def as_activation(node: Match, layers: Sequence[Op]) -> tuple[Value, dict[str, Any]] | None:
    """The layer that this node activates, and the attributes with which it would do so itself."""
    if node.op in (ops.Maximum, ops.Minimum):
        bound, earlier, name = (
            (0, "linear", "relu") if node.op is ops.Maximum else (6, "relu", "relu6")
        )
        for x, limit in either_order(node, node.op):
            fits = limit.shape == () or keeps_shape(node, x)
            if x.op in layers and fits and holds(limit, bound) and not is_negative(limit.fill):
                return (x, {"activation": name}) if activation_of(x) == earlier else None
        return None
    x = node.inputs[0]
    if x.op not in layers or activation_of(x) != "linear":
        return None
    if node.op is ops.LeakyRelu:
        return x, {"activation": "leaky_relu", **node.attrs}
    wanted = (node.op, dict(node.attrs))
    names = [name for name, entry in ops.ACTIVATIONS.items() if entry == wanted]
    return (x, {"activation": names[0]}) if names else None


def is_negative(number: Array) -> bool:
    """Whether the sign bit is set, as it is for -0.0."""
    return bool(np.signbit(number))


def _attributes(value: Value) -> dict[str, Any]:
    """The fixed attributes, and the values of those that arrive at run time."""
    node = value.node
    return {
        **node.attrs,
        **dict(zip(node.dynamic, value.inputs[len(node.operands) :], strict=True)),
    }


def rebuilt(value: Value, operands: Sequence[Value], **changes: Any) -> Value:
    """A node like this one, on other operands."""
    return value.op(*operands, **{**_attributes(value), **changes})


def again(value: Value, specs: Sequence[Spec]) -> tuple[Value, ...]:
    """The outputs of a node that does the same as this one, with these types."""
    operands = value.inputs[: len(value.node.operands)]
    return value.builder.emit(value.op, operands, _attributes(value), specs=specs)
