"""Joins elementwise ops, views and row reductions into one loop that stores no intermediate."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Graph, Node, Spec, Tensor, Value, dims
from graphviz_opt.ir.errors import byte_size, counted, listing, subject
from graphviz_opt.loops.emitter import LONGEST_ROW
from graphviz_opt.loops.lower import multiply_by_library
from graphviz_opt.loops.nest import row_major
from graphviz_opt.loops.plan import make_plan
from graphviz_opt.rewrite import Match, Outcome, rule

from .fusion_group import Group, computes

_SMALL, _LARGE = 16, LONGEST_ROW  # stand-ins for a size that is open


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
    makers = [node.graph.peek(tensor.node).op for tensor in inputs]
    may_be_strided = [op is ops.Input or op.aliases for op in makers]
    if reasons := [kept_apart[member.id] for member in members if member.id in kept_apart]:
        kept_apart[fused[0].tensor.node] = reasons[0]
    return node.rewrite_group(
        dict(zip(results, fused, strict=True)),
        functools.partial(_reason, members, results, body, may_be_strided),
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


def _reason(
    members: list[Node], results: list[Tensor], body: Graph, may_be_strided: list[bool]
) -> str:
    """The lowering itself says how many loops there will be, and what passes between them."""
    working = [member for member in members if computes(member)]
    names = listing(member.name for member in working)
    spared = [t for member in working for t in member.outputs if t not in results]
    sizes = [tensor.spec.nbytes for tensor in spared]
    amount = "" if None in sizes else f" ({byte_size(sum(size or 0 for size in sizes))})"
    is_static = all(node.outputs[0].spec.is_static for node in body.inputs)
    try:
        loops, stored = _lowered(body, [False] * len(may_be_strided))
    except Error:  # its sizes are open, and do not fit together as stand-ins
        return f"{names} are compiled together, into as few loops as their sizes allow"
    start = f"{names} can run in {'one loop' if loops == 1 else counted(loops, 'loop')}"
    if stored:
        some = f"{byte_size(stored)} of partial results" if is_static else "partial results"
        before = f"{counted(len(spared), 'intermediate')}{amount}"
        return f"{start}, which pass on {some}, in place of {before}"
    saving = {
        0: "each operand is read once" if loops == 1 else "they share what they read",
        1: f"the intermediate {listing(spared)}{amount} is never stored",
    }.get(len(spared), f"{len(spared)} intermediates{amount} are never stored")
    provisos = []
    if spared and any(may_be_strided) and _lowered(body, may_be_strided)[1]:
        pairs = zip(body.inputs, may_be_strided, strict=True)
        strided = [x.name for x, may in pairs if may and len(x.outputs[0].spec.shape or ()) > 1]
        provisos.append(f"{subject(strided)} contiguous")
    if spared and not is_static and any(member.op.reduces for member in working):
        is_split = _lowered(body, [False] * len(may_be_strided), _LARGE)[1]
        provisos.append("sizes are small" if is_split else f"rows are at most {LONGEST_ROW:,} long")
    return f"{start}, so {saving}" + f", if {' and '.join(provisos)}" * bool(provisos)


def _lowered(body: Graph, is_strided: Sequence[bool], size: int = _SMALL) -> tuple[int, int]:
    """How many loops a body becomes, and how many bytes they store besides its results."""
    builder, strides, operands = Builder(), [], []
    for node, is_awkward in zip(body.inputs, is_strided, strict=True):
        spec = node.outputs[0].spec
        shape = tuple(_stand_in(dim, size) for dim in spec.shape or ())
        operands.append(builder.input(node.name, Spec(shape, spec.dtype)))
        # The worst case is column-major with gaps, where no two axes can be walked as one.
        awkward = row_major([n + 1 for n in reversed(shape)])[::-1]
        strides.append(awkward if is_awkward else row_major(shape))
    static = builder.finish({str(n): x for n, x in enumerate(builder.inline(body, operands))})
    outer = Builder()
    operands = [outer.input(node.name, node.outputs[0].spec) for node in static.inputs]
    fused = {str(n): x for n, x in enumerate(ops.Fused.many(*operands, body=static))}
    plan = make_plan(outer.finish(fused), strides, multiply_by_library)
    return len(plan.steps), sum(buffer.nbytes for buffer in plan.arena)


def _stand_in(dim: dims.Dim, size: int) -> int:
    if isinstance(dim, dims.Derived):
        parts = [_stand_in(part, size) for part in dim.parts]
        return {"*": math.prod(parts), "+": sum(parts), "|": max(parts)}[dim.operator]
    return dim if isinstance(dim, int) else size
