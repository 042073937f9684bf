"""Drops the copies and in-place writes that alias analysis shows nobody could notice."""

from collections.abc import Sequence

from graphviz_opt import ops
from graphviz_opt.ir import Node, Tensor
from graphviz_opt.ir.spec import Array
from graphviz_opt.rewrite import Match, Outcome, rule

_OUTLIVE_THE_CALL = {"Input": "the caller's", "Variable": "a variable", "Const": "a constant"}


def _still_needed(node: Match, views: Sequence[Tensor], writer: Node) -> str | None:
    """Why the memory behind these views matters once the writer has started, if it does."""
    editor = node.builder.editor
    if kind := _OUTLIVE_THE_CALL.get(editor.peek(views[0].node).op):
        return f"is {kind}"
    for view in views:
        if editor.is_output(view):
            return "is returned"
        for reader in editor.readers(view):
            if editor.order(reader) >= writer.order and reader != node.tensor.node:
                return f"is still to be read by {editor.peek(reader).name}"
    return None


def _is_reshaped(node: Match, views: Sequence[Tensor]) -> bool:
    """Whether a reshape is a view or a copy depends on the layout, which a write would reveal."""
    return any(node.builder.op_of(view.node) is ops.Reshape for view in views)


def _copy_then_write(x: Array, z: Array) -> Array:
    y = x.copy()
    z += 1
    return y + z


@rule(ops.Snapshot, pass_name="copy_elision", example=_copy_then_write)
def elide_copy(node: Match) -> Outcome:
    """Snapshot(x)  ->  Identity(x), unless a write to one comes while the other is needed."""
    (x,), aliases, order = node.inputs, node.builder.aliases, node.node.order
    is_written = aliases.writers(x.tensor) or aliases.writers(node.tensor)
    copies = aliases.views(node.tensor) if is_written else []
    writer = aliases.next_write(x.tensor, order)
    if writer and (need := _still_needed(node, copies, writer)):
        return node.refuse(
            f"{writer.name} overwrites {x.name} while {node.name} {need}, so the copy must stay"
        )
    if writer := aliases.next_write(node.tensor, order):
        need = _still_needed(node, aliases.views(aliases.buffer(x.tensor)), writer)
        if need is None and (aliases.buffer(x.tensor) != x.tensor or _is_reshaped(node, copies)):
            need = "may be laid out differently"
        if need:
            return node.refuse(
                f"{writer.name} overwrites {node.name} while {x.name} {need}, so the copy must stay"
            )
    reason = (
        f"No write reaches {x.name} or {node.name} while the other is needed, so they can share"
        " memory"
    )
    return node.rewrite(ops.Identity(x), reason, writes_checked=True)


def _update_a_temporary(x: Array) -> Array:
    y = x * 2
    y += 1
    return y


@rule(ops.Assign, pass_name="copy_elision", example=_update_a_temporary)
def elide_write(node: Match) -> Outcome:
    """Assign(t, v)  ->  v, where t is a temporary that is not seen again: v takes its place."""
    (target, value), record = node.inputs, node.node
    aliases, editor = node.builder.aliases, node.builder.editor
    if any(item.op.aliases or item.op.family == "source" for item in (target, value)):
        return None
    if value.shape is None or value.shape != target.shape or editor.followers(record.id):
        return None
    if record.id in editor.effects or node.other_use(value) or aliases.writers(value.tensor):
        return None
    if need := _still_needed(node, aliases.views(target.tensor, without=record.id), record):
        return node.refuse(f"{target.name} {need} after {node.name} has overwritten it")
    if aliases.next_write(node.tensor, record.order) and _is_reshaped(
        node, aliases.views(node.tensor)
    ):
        return None
    reason = (
        f"{node.name} overwrites the temporary {target.name}, which nothing sees again, so"
        f" {value.name} can take its place"
    )
    return node.rewrite(value, reason, writes_checked=True)
