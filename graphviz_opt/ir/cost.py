"""What a graph costs to run: kernels launched, bytes moved and arithmetic done."""

import math
from dataclasses import dataclass

from . import constants
from .graph import Graph, Node
from .interpret import expansion
from .spec import Spec


@dataclass(frozen=True)
class Cost:
    """Each kernel is taken to read its operands once and to write its results once."""

    kernels: int = 0
    bytes_moved: int = 0
    flops: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.kernels + other.kernels,
            self.bytes_moved + other.bytes_moved,
            self.flops + other.flops,
        )


def graph_cost(graph: Graph) -> Cost:
    """The cost of a graph with static shapes, such as `targets.specialize` makes."""
    return sum((node_cost(node, graph) for node in graph.nodes), Cost())


def node_cost(node: Node, graph: Graph) -> Cost:
    op = node.op
    if not node.inputs or op.is_view:
        return Cost()
    results = sum(tensor.spec.nbytes or 0 for tensor in node.outputs)
    operands = dict.fromkeys(node.operands[op.shape_only or op.aliases :])
    sizes = [_stored_bytes(graph.by_id[tensor.node], tensor.spec) for tensor in operands]
    if node.op == "Gather":
        sizes[0] = min(sizes[0], results)
    return Cost(1, results + sum(sizes), _flops(node))


def _stored_bytes(producer: Node, spec: Spec) -> int:
    if producer.op == "Const" and constants.fill_of(producer.attrs["value"]) is not None:
        return int(producer.attrs["value"].itemsize)
    if producer.op == "BroadcastTo":
        return producer.inputs[0].spec.nbytes or 0
    return spec.nbytes or 0


def _flops(node: Node) -> int:
    op = node.op
    if op.moves_data or not all(item.spec.is_static for item in (*node.inputs, *node.outputs)):
        return 0
    output = node.outputs[0].spec.sizes
    if op.flops is not None:
        return op.flops([tensor.spec.sizes for tensor in node.operands], output, **node.attrs)
    if op.expand is not None and not (node.dynamic or op.elementwise):
        return graph_cost(expansion(node)).flops
    return 0 if op.aliases else math.prod(output)
