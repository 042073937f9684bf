"""Cuts a graph where a shape depends on computed data, since a plan needs every shape."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphviz_opt import ops
from graphviz_opt.ir import Graph, Node, Output, Tensor
from graphviz_opt.ir.graph import buffers


@dataclass(frozen=True)
class Segment:
    """Nodes whose shapes all follow from the shapes of `inputs` and the values of `deciding`."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Output, ...]
    deciding: frozenset[Tensor]  # what shapes and axes are computed from, inputs included


def split(graph: Graph, arguments: Sequence[Tensor]) -> list[Segment]:
    """Most graphs are one segment, whose inputs are the arguments."""
    runs = _runs(graph)
    if len(runs) == 1:
        return [_segment(graph, runs[0], arguments, graph.outputs)]
    segments = []
    wanted = {output.tensor: None for output in graph.outputs}
    for nodes in reversed(runs):
        made = {tensor for node in nodes for tensor in node.outputs}
        read = {tensor: None for node in nodes for tensor in node.inputs}
        if nodes is runs[-1]:
            outputs, read = graph.outputs, read | wanted
        else:
            outputs = tuple(Output(item.name, item, None) for item in wanted if item in made)
        outside = [t for t in read if t not in made and graph.by_id[t.node].op != "Const"]
        segments.append(_segment(graph, nodes, outside, outputs))
        wanted |= read
    return segments[::-1]


def _runs(graph: Graph) -> list[list[Node]]:
    owners = buffers(graph.nodes)
    written = {owners[tensor] for node in graph.nodes for tensor in node.written}
    varying: set[Tensor] = set()  # may differ between calls that have the same shapes
    pending: set[Tensor] = set()  # those of them that the current run computes
    runs: list[list[Node]] = [[]]
    for node in graph.nodes:
        if node.op in (ops.Input, ops.Variable):
            varying.update(node.outputs)
        elif node.op is not ops.Const:
            if not pending.isdisjoint(node.dynamic_inputs.values()):
                runs.append([])
                pending = set()
            runs[-1].append(node)
            overwritten = any(owners[tensor] in written for tensor in node.outputs)
            if overwritten or not varying.isdisjoint(node.inputs[node.op.shape_only :]):
                varying.update(node.outputs)
                pending.update(node.outputs)
    return runs


def _segment(
    graph: Graph, nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: tuple[Output, ...]
) -> Segment:
    deciding: set[Tensor] = set()
    for node in reversed(nodes):
        deciding.update(node.dynamic_inputs.values())
        if not deciding.isdisjoint(node.outputs):
            deciding.update(node.outputs, node.inputs[node.op.shape_only :])
    read = [*(t for node in nodes for t in node.inputs), *(output.tensor for output in outputs)]
    sources = [graph.by_id[tensor.node] for tensor in dict.fromkeys(read)]
    constants = [node for node in sources if node.op is ops.Const]
    return Segment((*constants, *nodes), tuple(inputs), outputs, frozenset(deciding))
