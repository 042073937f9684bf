"""Drops the copies and in-place writes that alias analysis shows nobody could notice."""

from graphviz_opt import ops
from graphviz_opt.ir import Node, Tensor
from graphviz_opt.ir.errors import listing
from graphviz_opt.ir.spec import Array
from graphviz_opt.rewrite import Match, Outcome, rule

_OUTLIVE_THE_CALL = {"Input": "the caller's", "Variable": "a variable", "Const": "a constant"}


def _still_needed(
    node: Match, owner: Tensor, writer: Node, without: int | None = None
) -> str | None:
    """Why a tensor or a view of it matters once the writer has started, leaving one node aside."""
    editor = node.graph
    if kind := _OUTLIVE_THE_CALL.get(editor.peek(owner.node).op):
        return f"is {kind}"
    for view in node.aliases.views(owner, without):
        if editor.is_output(view):
            return "is returned"
        for reader in editor.readers(view):
            if editor.order(reader) >= writer.order and reader not in (node.tensor.node, without):
                return f"is still to be read by {editor.peek(reader).name}"
    return None


def _is_reshaped(node: Match, owner: Tensor) -> bool:
    """Whether a reshape is a view or a copy depends on the layout, which a write would reveal."""
    views = node.aliases.views(owner)
    return any(node.graph.peek(view.node).op is ops.Reshape for view in views)


def _copy_then_write(x: Array, z: Array) -> Array:
    y = x.copy()
    z += 1
    return y + z


@rule(ops.Snapshot, pass_name="copy_elision", example=_copy_then_write)
def elide_copy(node: Match) -> Outcome:
    """Snapshot(x)  ->  Identity(x), unless a write to one comes while the other is needed."""
    (x,), aliases, order = node.inputs, node.aliases, node.node.order
    writer = aliases.next_write(x.tensor, order)
    if writer and (need := _still_needed(node, node.tensor, writer)):
        return node.refuse(
            f"{writer.name} overwrites {x.name} while {node.name} {need}, so the copy must stay"
        )
    if writer := aliases.next_write(node.tensor, order):
        need = _still_needed(node, aliases.buffer(x.tensor), writer)
        is_a_view = aliases.buffer(x.tensor) != x.tensor
        if need is None and (is_a_view or _is_reshaped(node, node.tensor)):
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


def _can_stand_in(node: Match, write: Node) -> bool:
    """Whether the value that is written is a whole array, made for this write alone."""
    editor, (target, value) = node.graph, write.inputs
    source = editor.peek(value.node).op
    if source.aliases or source.is_source or node.aliases.writers(value):
        return False
    if value.spec.shape is None or value.spec.shape != target.spec.shape:
        return False
    is_awaited = write.id in editor.effects or editor.followers(write.id)
    return not is_awaited and len(editor.readers(value)) == 1 and not editor.is_output(value)


def _old_contents_needed(node: Match, write: Node) -> str | None:
    return _still_needed(node, write.inputs[0], write, without=write.id)


def _run_of_writes(node: Match) -> list[Node]:
    """This write and those like it that follow, as in a loop of `total += x`. They go together."""
    run, editor = [node.node], node.graph
    for write in run:
        later = node.aliases.next_write(write.outputs[0], write.order)
        if later is None or later.op is not ops.Assign or write.control or later.control:
            break
        later = editor.node(later.id)
        follows = later.inputs[0] == write.outputs[0] and _can_stand_in(node, later)
        if follows and not _old_contents_needed(node, later):
            run.append(later)
    return run


@rule(ops.Assign, pass_name="copy_elision", example=_update_a_temporary)
def elide_write(node: Match) -> Outcome:
    """Assign(t, v)  ->  v, where t is a temporary that is not seen again: v takes its place."""
    (target, value), record, aliases = node.inputs, node.node, node.aliases
    if target.op.aliases or target.op.is_source or not _can_stand_in(node, record):
        return None
    if need := _old_contents_needed(node, record):
        return node.refuse(f"{target.name} {need} after {node.name} has overwritten it")
    is_written_again = aliases.next_write(node.tensor, record.order)
    if is_written_again and _is_reshaped(node, node.tensor):
        return None
    run = _run_of_writes(node)
    if len(run) == 1:
        reason = (
            f"{node.name} overwrites the temporary {target.name}, which nothing sees again, so"
            f" {value.name} can take its place"
        )
        return node.rewrite(value, reason, writes_checked=True)
    return node.rewrite_group(
        {write.outputs[0]: node.value(write.inputs[1]) for write in run},
        f"{listing(write.name for write in run)} overwrite the temporary {target.name}, whose old"
        " contents nothing sees again, so each new value can take its place",
        nodes=[write.id for write in run],
        before=run[-1].order,
        writes_checked=True,
    )
