"""Common-subexpression elimination: computes each value once."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Node, Tensor, constants
from graphviz_opt.ops.define import COMMUTATIVE
from graphviz_opt.rewrite import Match, Outcome, rule

# Smaller constants are compared by value where they are read. Merging them would save nothing.
_SMALLEST_MERGED_CONSTANT = 65


def _frozen(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return constants.fingerprint(value)
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if isinstance(value, Mapping):
        return tuple(sorted((key, _frozen(item)) for key, item in value.items()))
    if isinstance(value, float | np.generic):
        return repr(value)  # tells -0.0 from 0.0
    return value if isinstance(value, Hashable) else id(value)


def _operand(node: Match, tensor: Tensor) -> Hashable:
    source = node.graph.peek(tensor.node)
    if source.op is ops.Identity and not node.graph.writers:
        tensor = node.graph.node(source.id).inputs[0]
        source = node.graph.peek(tensor.node)
    if source.op is ops.Const and source.attrs["value"].size < _SMALLEST_MERGED_CONSTANT:
        return constants.fingerprint(source.attrs["value"])
    return tensor


def _key(node: Match, record: Node) -> Hashable:
    operands = [_operand(node, tensor) for tensor in record.inputs]
    return (
        record.op,
        frozenset(operands) if record.op in COMMUTATIVE else tuple(operands),
        _frozen(record.attrs),
        record.dynamic,
    )


@rule(pass_name="common_subexpressions", example=lambda x: np.exp(x) + np.exp(x))
def merge_duplicates(node: Match) -> Outcome:
    """Two nodes with the same op, attributes and operands  ->  the first of them."""
    record, editor = node.node, node.graph
    if (not node.node.is_pure and node.op is not ops.Dropout) or node.op is ops.Identity:
        return None
    if node.is_constant and node.attrs["value"].size < _SMALLEST_MERGED_CONSTANT:
        return None
    key, memo = _key(node, record), node.memo
    earlier = [
        item for item in memo.get(key, ()) if item in editor and editor.order(item) < record.order
    ]
    twin = editor.node(earlier[-1]) if earlier else None
    if twin is not None and (twin.op is not node.op or not _unchanged(node, twin, key)):
        twin = None
    objection = None if twin is None else _objection(node, twin)
    if twin is None or objection:
        memo[key] = [*earlier[-1:], record.id]
        return node.refuse(objection) if objection else None
    return node.rewrite(
        [node.value(tensor) for tensor in twin.outputs],
        f"{node.name} computes the same as {twin.name}, so its readers use that instead",
    )


def _unchanged(node: Match, twin: Node, key: Hashable) -> bool:
    """Whether a remembered node still has its key. Only a rule of the user's could alter it."""
    return twin.op is ops.Const or _key(node, twin) == key


def _objection(node: Match, twin: Node) -> str | None:
    record, aliases = node.node, node.aliases
    if not node.node.is_pure:
        return f"{node.name} and {twin.name} are random, so they are never merged"
    awaited = [key for key in twin.control if key not in record.control]
    if awaited and node.graph.writers:
        earlier = node.graph.peek(awaited[0])
        return f"{twin.name} has to wait for {earlier.name}, and {node.name} does not"
    for tensor in record.inputs:
        if writer := aliases.write_between(tensor, twin.order, record.order):
            return f"{writer.name} overwrites {tensor} between {twin.name} and {node.name}"
    for tensor in (*twin.outputs, *record.outputs):
        if writers := aliases.writers(tensor):
            writer = writers[0]
            return f"{writer.name} writes to {tensor}, so {twin.name} and {node.name} stay apart"
    return None
