"""The check that lets most rules ignore in-place writes: the engine refuses for them."""

from graphviz_opt.ir import Node, Tensor

from .rule import Rewrite
from .scratch import Scratch


def hazard(root: Node, rewrite: Rewrite, new: dict[int, Node], scratch: Scratch) -> str | None:
    """Why a write makes this rewrite unsafe, or None."""
    if rewrite.writes_checked or not scratch.editor.writers:
        return None
    if root.written:
        return f"{root.name} writes to {root.written[0]} in place, so it cannot be replaced"
    return _stale_read(root, rewrite, new, scratch) or _changed_sharing(root, rewrite, new, scratch)


def _stale_read(root: Node, rewrite: Rewrite, new: dict[int, Node], scratch: Scratch) -> str | None:
    """The new nodes run where the root ran, which is later than the nodes that they stand for."""
    aliases = scratch.aliases
    read = rewrite.tensors_read(new)
    buffers = {aliases.buffer(tensor) for tensor in read if tensor.node not in new}
    for node in scratch.looked_through.values():
        moved = [tensor for tensor in node.inputs if aliases.buffer(tensor) in buffers]
        for tensor in (*node.outputs, *moved):
            if writer := aliases.write_between(tensor, node.order, root.order):
                return f"{writer.name} overwrites {tensor} between {node.name} and {root.name}"
    return None


def _changed_sharing(
    root: Node, rewrite: Rewrite, new: dict[int, Node], scratch: Scratch
) -> str | None:
    """A later write must reach the same tensors as it did."""
    aliases = scratch.aliases
    for old, replacement in rewrite.replacements.items():
        source = replacement
        while source.node in new and new[source.node].op.aliases:
            source = new[source.node].inputs[0]
        was_fresh = not root.op.aliases
        if was_fresh and replacement == source and source.node in new and new[source.node].inputs:
            continue
        if not was_fresh and source == root.inputs[0] and root.op == "Identity":
            continue
        watched: list[Tensor] = [old] if source.node in new else [old, source]
        for tensor in watched:
            if writer := aliases.next_write(tensor, root.order):
                return (
                    f"{writer.name} later writes to {tensor}, so what {root.name} shares memory"
                    " with must not change"
                )
    return None
