"""Removes what no output needs: unread nodes, idle control edges and Identity nodes."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir.errors import listing
from graphviz_opt.rewrite import Match, Outcome, rule

from .matching import retyped


@rule(pass_name="prune", example=lambda x: (np.exp(x), x + 1)[1])
def remove_unread(node: Match) -> Outcome:
    """A node that nothing reads, returns or waits for  ->  nothing: dead-code elimination."""
    record, editor = node.node, node.graph
    if node.op is ops.Input or record.id in editor.effects or editor.followers(record.id):
        return None
    if any(editor.readers(tensor) or editor.is_output(tensor) for tensor in record.outputs):
        return None
    return node.rewrite_group({}, f"Nothing reads {record.name}", control=(), writes_checked=True)


def _free_of_writes(node: Match) -> set[int]:
    """The nodes that are no write and wait for none, however indirectly. Found once a pass."""
    editor, memo = node.graph, node.memo
    if "free of writes" not in memo:
        free = memo["free of writes"] = set()
        for record in map(editor.node, sorted(editor, key=editor.order)):
            earlier = (*record.control, *(tensor.node for tensor in record.inputs))
            if record.id not in editor.writers and free.issuperset(earlier):
                free.add(record.id)
    found: set[int] = memo["free of writes"]
    return found


@rule(pass_name="prune", example=lambda x: x * 1)
def drop_idle_control_edges(node: Match) -> Outcome:
    """op(x, ^y)  ->  op(x), where no write depends on the order of the two."""
    record, editor = node.node, node.graph
    if not record.control or record.id in editor.writers:
        return None
    kept = tuple(
        key for key in record.control if editor.writers and key not in _free_of_writes(node)
    )
    if kept == record.control:
        return None
    idle = listing(editor.peek(key).name for key in record.control if key not in kept)
    same = retyped(node, [tensor.spec for tensor in record.outputs])
    reason = f"{record.name} no longer has to wait for {idle}, which writes nothing"
    replacements = dict(zip(record.outputs, same, strict=True))
    return node.rewrite_group(replacements, reason, control=kept, writes_checked=True)


@rule(ops.Identity, pass_name="prune", example=lambda x: x * 1 + x)
def bypass_identity(node: Match) -> Outcome:
    """Identity(x)  ->  x. An output keeps its Identity, which carries its name."""
    if node.node.control or node.is_output(node):
        return None
    (x,) = node.inputs
    return node.rewrite(x, f"{node.name} only passes {x.name} on, so its readers read {x.name}")
