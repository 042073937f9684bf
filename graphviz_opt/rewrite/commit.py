"""Turns a rule's proposal into a patch, after checking types, order and effects."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from graphviz_opt import ops
from graphviz_opt.ir import Editor, Error, Node, Patch, Tensor, Value
from graphviz_opt.ir.graph import Order, order_before, order_of_source

from .hazards import hazard
from .rule import Refused, Rewrite
from .scratch import Scratch


def make_patch(root: Node, rewrite: Rewrite, scratch: Scratch) -> Patch | Refused:
    """Raises an Error if the proposal would not leave a valid graph."""
    editor = scratch.editor
    place = rewrite.before or root.order
    new = _reachable(rewrite.replacements.values(), scratch)
    _check(root, rewrite, new, place, editor)
    if reason := hazard(root, rewrite, new, scratch):
        return Refused(reason)

    replaced = {root.id, *rewrite.absorbed}
    control = _control_inputs(root, rewrite, new, replaced, scratch)
    replacements = dict(rewrite.replacements)
    if control and editor.writers and not new:
        # Forwarding an existing tensor would drop the writes that its readers wait for.
        replacements = {k: ops.Identity(Value(scratch, v)).tensor for k, v in replacements.items()}
        new = _reachable(replacements.values(), scratch)

    # A new node that stands for the root alone is its heir, and keeps the root's identity.
    last = new[max(new)] if new else None
    is_heir = last is not None and last.outputs == tuple(replacements.values())
    heir = last if is_heir and not rewrite.absorbed else None
    if root.id in editor.effects and (heir is None or not heir.written):
        raise Error(f"it would drop the write that {root.name} makes, which the caller can see")
    tops = {tensor.node for tensor in replacements.values()}
    added = [replace(node, control=control) if node.id in tops else node for node in new.values()]
    removed = _left_unread(replaced, added, replacements.values(), editor)
    sources = [node for node in removed if node.inputs or node.id in replaced]
    added = _placed(added, place, sources)
    merged = [
        node.id for node in sources if node.id in replaced or node.id in scratch.looked_through
    ]
    if heir is not None:
        patch = _in_place(root, added, removed, merged)
    else:
        patch = _forwarding(replacements, replaced, added, removed, merged, editor)
    return replace(patch, region=editor.region) if editor.region else patch


def _placed(nodes: list[Node], place: Order, sources: list[Node]) -> list[Node]:
    """The new nodes just before `place`, with the origins of the nodes that they come from."""
    lineage = tuple(node.lineage for node in sorted(sources, key=lambda node: node.order))

    def order(node: Node) -> Order:
        reads = node.inputs or node.control
        return order_before(place, node.id) if reads else order_of_source(node.id)

    return [replace(node, lineage=lineage, order=order(node)) for node in nodes]


def _in_place(root: Node, added: list[Node], removed: list[Node], merged: list[int]) -> Patch:
    """The last new node becomes the root, whose readers need not change."""
    *helpers, heir = added
    order = root.order if heir.inputs or heir.control else order_of_source(root.id)
    after = replace(heir, id=root.id, name=root.name, outputs=root.outputs, order=order)
    return Patch(
        added=tuple(helpers),
        removed=tuple(node for node in removed if node.id != root.id),
        changed=((root, after),),
        became={key: root.id for key in merged if key != root.id},
    )


def _forwarding(
    replacements: dict[Tensor, Tensor],
    replaced: set[int],
    added: list[Node],
    removed: list[Node],
    merged: list[int],
    editor: Editor,
) -> Patch:
    """The replaced nodes go, and whatever read or followed them is rewired."""
    added, replacements = _keep_tensor_names(added, replacements)
    users = [user for tensor in replacements for user in editor.readers(tensor)]
    users += [user for key in replaced for user in editor.followers(key)]
    gone = {node.id for node in removed}
    successor = next(iter(replacements.values())).node if replacements else None
    return Patch(
        added=tuple(added),
        removed=tuple(removed),
        forwarded=replacements,
        rewired=tuple(user for user in dict.fromkeys(users) if user not in gone),
        became={} if successor is None else dict.fromkeys(merged, successor),
    )


def _reachable(tensors: Iterable[Tensor], scratch: Scratch) -> dict[int, Node]:
    """The scratch nodes that the replacements need. The rest were only tried."""
    wanted = {tensor.node for tensor in tensors}
    for node in reversed(scratch.nodes.values()):
        if node.id in wanted:
            wanted.update(tensor.node for tensor in node.inputs)
    return {key: node for key, node in scratch.nodes.items() if key in wanted}


def _check(
    root: Node, rewrite: Rewrite, new: dict[int, Node], place: Order, editor: Editor
) -> None:
    if root.op is ops.Input:
        raise Error("an input belongs to the caller, and is never replaced")
    replaced = {root.id, *rewrite.absorbed}
    for node in map(editor.peek, replaced):
        for tensor in node.outputs:
            is_read = not replaced.issuperset(editor.readers(tensor))
            if tensor not in rewrite.replacements and (is_read or editor.is_output(tensor)):
                raise Error(f"it would remove {tensor}, which is still read")
    for old, replacement in rewrite.replacements.items():
        if old.node not in replaced:
            raise Error(f"it replaces {old}, but not the node that makes it")
        if old.spec.contradicts(replacement.spec):
            raise Error(f"it would change the type of {old} from {old.spec} to {replacement.spec}")
    for tensor in rewrite.tensors_read(new):
        is_earlier = tensor.node in editor and editor.order(tensor.node) < place
        if tensor.node not in new and not is_earlier:
            hint = ": build it from node.inputs" if tensor.node == root.id else ""
            raise Error(f"its replacement reads {tensor}, which would make a cycle{hint}")


def _control_inputs(
    root: Node, rewrite: Rewrite, new: dict[int, Node], replaced: set[int], scratch: Scratch
) -> tuple[int, ...]:
    control = list(root.control if rewrite.control is None else rewrite.control)
    if scratch.editor.writers:
        still_read = {tensor.node for node in new.values() for tensor in node.inputs}
        for node in scratch.looked_through.values():
            control += node.control if node.id != root.id and node.id not in still_read else ()
    return tuple(key for key in dict.fromkeys(control) if key not in replaced)


def _left_unread(
    replaced: set[int], new: Iterable[Node], results: Iterable[Tensor], editor: Editor
) -> list[Node]:
    """The replaced nodes, and the effect-free nodes that only they were keeping alive."""
    kept = {tensor.node for tensor in results}
    for node in new:
        kept.update(node.control, (tensor.node for tensor in node.inputs))
    removed = [editor.node(key) for key in sorted(replaced)]
    gone = set(replaced)
    lost: Counter[Tensor | int] = Counter()
    for node in removed:
        lost.update({*node.inputs, *node.control})
        for key in dict.fromkeys([*(tensor.node for tensor in node.inputs), *node.control]):
            source = editor.peek(key)
            if key in gone or key in kept or source.op == "Input" or key in editor.writers:
                continue
            is_read = any(
                editor.is_output(tensor) or len(editor.readers(tensor)) > lost[tensor]
                for tensor in source.outputs
            )
            if not is_read and len(editor.followers(key)) == lost[key]:
                gone.add(key)
                removed.append(editor.node(key))
    return removed


def _keep_tensor_names(
    nodes: list[Node], replacements: dict[Tensor, Tensor]
) -> tuple[list[Node], dict[Tensor, Tensor]]:
    """A new tensor takes the name of the one that it replaces, so callers can still ask for it."""
    added = {node.id for node in nodes}
    renamed = {
        new: replace(new, name=old.name) for old, new in replacements.items() if new.node in added
    }

    def rename(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(renamed.get(tensor, tensor) for tensor in tensors)

    nodes = [replace(n, inputs=rename(n.inputs), outputs=rename(n.outputs)) for n in nodes]
    return nodes, dict(zip(replacements, rename(replacements.values()), strict=True))
