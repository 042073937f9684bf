"""Fixes a segment's shapes for one input signature, which is what a back end plans for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Graph, Node, Output, Spec, Tensor, Value
from graphviz_opt.ir.errors import listing
from graphviz_opt.ir.graph import buffers, walk
from graphviz_opt.ir.interpret import evaluate, expansion
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ir.spec import Array

from .segments import Segment


def specialize(
    segment: Segment, specs: Sequence[Spec], deciding: Mapping[Tensor, Array], expand: bool = False
) -> Graph:
    """A graph with static shapes, no dynamic attribute, and a copy wherever an output needs one.

    It has an input for each of the segment's, read or not. Under `expand`, composite nodes are
    replaced by their decompositions.
    """
    builder = Builder()
    values = {
        tensor: builder.input(tensor.name, spec)
        for tensor, spec in zip(segment.inputs, specs, strict=True)
    }
    known = {tensor: builder.constant(np.array(array)) for tensor, array in deciding.items()}

    def copy(node: Node, given: list[Value]) -> Sequence[Value]:
        count = len(node.operands)
        inputs = [*given[:count], *(known[tensor] for tensor in node.inputs[count:])]
        try:
            results = _copy(builder, node, inputs, expand)
        except Error as error:
            places = dict.fromkeys(origin.place for origin in node.origin if origin.place)
            raise Error(f"{error} (at {listing(places)})" if places else str(error)) from None
        if node.op is ops.Shape or not segment.deciding.isdisjoint(node.outputs):
            results = _computed_now(builder, node, [known.get(t, values[t]) for t in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        return results

    walk(segment.nodes, values, copy)
    outputs = _separated(
        builder, [replace(o, tensor=values[o.tensor].tensor) for o in segment.outputs]
    )
    whole = Graph.of(builder.nodes.values(), outputs)
    running = needed(whole, outputs, [node.id for node in whole.nodes if node.written])
    rest = [node for node in running.nodes if node.op is not ops.Input]
    return replace(running, nodes=(*whole.inputs, *rest))


def _copy(builder: Builder, node: Node, inputs: Sequence[Value], expand: bool) -> Sequence[Value]:
    results = builder.copy(node, inputs)
    if not expand or node.op.evaluate is not None:
        return results
    return _inline(builder, results[0].node, inputs[: len(node.operands)])


def _inline(builder: Builder, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    body = expansion(node, [operand.spec for operand in operands])
    return body.walk(
        operands,
        lambda inner, inputs: _copy(builder, replace(inner, lineage=node.lineage), inputs, True),
    )


def _computed_now(builder: Builder, node: Node, inputs: Sequence[Value]) -> list[Value]:
    arrays = [value.constant for value in inputs]
    if node.op.shape_only:
        arrays[0] = np.broadcast_to(np.zeros((), inputs[0].dtype), inputs[0].spec.sizes)
    with np.errstate(all="ignore"):
        return [builder.constant(result) for result in evaluate(node, arrays, np)]


def _separated(builder: Builder, outputs: Sequence[Output]) -> list[Output]:
    """Copy each output that rewrites have left sharing memory that it did not share at first."""
    memory = buffers(builder.nodes.values())
    holders: dict[Tensor, int | None] = {
        memory[output.tensor]: output.owner for output in outputs if output.owner is None
    }
    separate = []
    for output in outputs:
        value, buffer = Value(builder, output.tensor), memory[output.tensor]
        shared = holders.setdefault(buffer, output.owner) != output.owner
        lasting = builder.op_of(buffer.node).is_source
        if output.owner is not None and (shared or lasting or _repeats_elements(value)):
            value = ops.Snapshot(value)
        separate.append(replace(output, tensor=value.tensor))
    return separate


def _repeats_elements(value: Value) -> bool:
    while value.op.aliases and value.op is not ops.BroadcastTo:
        value = value.inputs[0]
    return value.op is ops.BroadcastTo
