"""Dead-code elimination for a run: which nodes a set of results needs."""

from collections.abc import Iterable
from dataclasses import replace

from .graph import Graph, Node, Output, Tensor


def needed(graph: Graph, outputs: Iterable[Output], effects: Iterable[int] = ()) -> Graph:
    """The part of a graph that must run, without control edges, which its order now stands for.

    A control input asks only for the writes that lead to it. A fused node is cut down to the
    outputs that are read, so it asks for no input that they do not need.
    """
    outputs, writes = tuple(outputs), set(effects)
    read = {output.tensor for output in outputs}
    awaited: set[int] = set()
    kept = []
    for node in reversed(graph.nodes):
        if node.id in awaited and node.written:
            writes.add(node.id)
        runs = node.id in writes or any(tensor in read for tensor in node.outputs)
        if runs or node.id in awaited:
            awaited.update(node.control)
        if node.id in awaited:
            awaited.update(tensor.node for tensor in node.inputs)
        if runs:
            if node.op.inlines and not read.issuperset(node.outputs):
                node = _trimmed(node, read)
            read.update(node.inputs)
            kept.append(replace(node, control=()) if node.control else node)
    running = tuple(node.id for node in reversed(kept) if node.written)
    return replace(graph, nodes=tuple(reversed(kept)), outputs=outputs, effects=running)


def _trimmed(node: Node, read: set[Tensor]) -> Node:
    (body,) = node.regions
    pairs = [pair for pair in zip(node.outputs, body.outputs, strict=True) if pair[0] in read]
    smaller = needed(body, [inner for _, inner in pairs], body.effects)
    operands = zip(node.inputs, body.inputs, strict=True)
    return replace(
        node,
        inputs=tuple(outer for outer, inner in operands if inner.id in smaller.by_id),
        outputs=tuple(outer for outer, _ in pairs),
        attrs={node.op.regions[0]: smaller},
    )
