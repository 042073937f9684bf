"""Joins elementwise ops, views and row reductions into one loop that stores no intermediate."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Graph, Node, Tensor, Value
from graphviz_opt.ir.errors import byte_size, listing
from graphviz_opt.rewrite import Match, Outcome, rule

from .fusion_group import Group, computes


@rule(pass_name="loop_fusion", example=lambda x: np.exp(x - x.max(-1, keepdims=True)) * 2)
def fuse_loops(node: Match) -> Outcome:
    """A connected group of elementwise ops, views and reductions  ->  one Fused kernel."""
    root = node.node
    if root.op.is_library:
        return node.refuse(
            f"{root.name} calls {root.attrs['function']}, whose loops are the library's own: fusion"
            " ends here, and its operands and results are stored"
        )
    kept_apart: dict[int, str] = node.memo.setdefault("kept apart", {})
    group = Group(node) if computes(root) else None
    if group is not None:
        kept_apart.update(group.left_out)
    if group is None or sum(map(computes, group.members.values())) < 2:
        return node.refuse(kept_apart[root.id]) if root.id in kept_apart else None
    members = sorted(group.members.values(), key=lambda member: member.order)
    read = dict.fromkeys(tensor for member in members for tensor in member.inputs)
    inputs = [tensor for tensor in read if tensor.node not in group.members]
    made = [tensor for member in members for tensor in member.outputs]
    results = [tensor for tensor in made if group.escapes(tensor)] or made[-1:]
    body, inputs = _body(members, inputs, results, node)
    fused = node.build(
        ops.Fused,
        map(node.value, inputs),
        {"body": body},
        specs=[tensor.spec for tensor in results],
    )
    if reasons := [kept_apart[member.id] for member in members if member.id in kept_apart]:
        kept_apart[fused[0].tensor.node] = reasons[0]
    return node.rewrite_group(
        dict(zip(results, fused, strict=True)),
        _reason(members, results),
        control=tuple(key for member in members for key in member.control),
        nodes=group.members,
        before=group.place,
        writes_checked=True,
    )


def _body(
    members: list[Node], inputs: list[Tensor], results: list[Tensor], node: Match
) -> tuple[Graph, list[Tensor]]:
    """The group as a graph of its own, and what it reads. Scalar constants move inside."""
    builder = Builder()
    inner: dict[Tensor, Value] = {}
    outside: list[Tensor] = []
    for tensor in inputs:
        source = node.graph.peek(tensor.node)
        is_scalar = source.op is ops.Const and source.attrs["value"].size == 1
        if is_scalar and not source.control and (outside or tensor != inputs[-1]):
            inner[tensor] = builder.copy(source, ())[0]
        else:
            inner[tensor] = builder.input(tensor.name, tensor.spec)
            outside.append(tensor)
    for member in members:
        copies = builder.emit(
            member.op,
            [inner[tensor] for tensor in member.inputs],
            member.attrs,
            name=member.name,
            tensor_names=[tensor.name for tensor in member.outputs],
            specs=[tensor.spec for tensor in member.outputs],
            lineage=member.lineage,
        )
        inner.update(zip(member.outputs, copies, strict=True))
    return builder.finish({tensor.name: inner[tensor] for tensor in results}, name="body"), outside


def _reason(members: list[Node], results: list[Tensor]) -> str:
    working = [member for member in members if computes(member)]
    spared = [t for member in working for t in member.outputs if t not in results]
    sizes = [tensor.spec.nbytes for tensor in spared]
    amount = "" if None in sizes else f" ({byte_size(sum(size or 0 for size in sizes))})"
    saving = {
        0: "each operand is read once",
        1: f"the intermediate {listing(spared)}{amount} is never stored",
    }.get(len(spared), f"{len(spared)} intermediates{amount} are never stored")
    return f"{listing(member.name for member in working)} can run in one loop, so {saving}"
