"""Checks the invariants that every graph keeps, at every step."""

from .errors import Error
from .graph import Graph
from .inference import infer
from .node import Node, Tensor


def verify(graph: Graph) -> None:
    """Raise an Error unless names are unique, edges point backwards and types agree."""
    earlier: dict[int, Node] = {}
    names: set[str] = set()

    def require(tensor: Tensor, reader: str) -> None:
        if tensor.node not in earlier or tensor not in earlier[tensor.node].outputs:
            raise Error(f"{reader} reads {tensor}, which no earlier node makes")

    for node in graph.nodes:
        if node.name in names or node.id in earlier:
            raise Error(f"Two nodes share the name or the id of {node.name}")
        for tensor in node.inputs:
            require(tensor, node.name)
        if any(source not in earlier for source in node.control):
            raise Error(f"{node.name} has a control input that is not an earlier node")
        specs = infer(
            node.definition, [item.spec for item in node.inputs], node.attrs, node.dynamic
        )
        for tensor, spec in zip(node.outputs, specs, strict=True):
            if tensor.spec.contradicts(spec):
                raise Error(f"{tensor} is recorded as {tensor.spec}, but {node.op} gives {spec}")
        earlier[node.id] = node
        names.add(node.name)
    for output in graph.outputs:
        require(output.tensor, f"The output {output.name}")
    if any(effect not in earlier for effect in graph.effects):
        raise Error("A write that the graph promises is missing")
