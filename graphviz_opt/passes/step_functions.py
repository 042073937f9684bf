"""Finds the floor or comparison that would turn a changed last bit into a whole step."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Node, Value, constants
from graphviz_opt.ir.scalar import COMPARISONS
from graphviz_opt.ir.spec import FLOATS
from graphviz_opt.rewrite import Match, Outcome

_STEP_FUNCTIONS = COMPARISONS | {"Floor", "Ceil", "Round", "Trunc", "FloorDiv", "Mod", "FMod"}
_SELECTIONS = (
    *(ops.Minimum, ops.Maximum, ops.Min, ops.Max, ops.Relu, ops.Relu6),
    *(ops.Where, ops.Abs, ops.Neg),
)
_AFFINE = (ops.Add, ops.Sub, ops.Mul, ops.Div)
_MOST_ADJUSTMENTS = 6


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
