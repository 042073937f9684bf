"""Checks the invariants that every graph keeps, at every step."""

from collections import Counter

from .errors import Error, listing
from .graph import Graph, Node, Tensor
from .inference import infer


def verify(graph: Graph) -> None:
    """Raise an Error unless names and ids are unique, edges point backwards and types agree."""
    if twice := [key for key, n in Counter(node.id for node in graph.all_nodes()).items() if n > 1]:
        sharing = listing(node.name for node in graph.all_nodes() if node.id == twice[0])
        raise Error(f"{sharing} share the id {twice[0]}")
    earlier: dict[int, Node] = {}
    names: set[str] = set()

    def require(tensor: Tensor, reader: str) -> None:
        if tensor.node not in earlier or tensor not in earlier[tensor.node].outputs:
            raise Error(f"{reader} reads {tensor}, which no earlier node makes")

    for node in graph.nodes:
        if node.name in names:
            raise Error(f"Two nodes share the name {node.name}")
        for tensor in node.inputs:
            require(tensor, node.name)
        if any(source not in earlier for source in node.control):
            raise Error(f"{node.name} has a control input that is not an earlier node")
        for region in node.regions:
            _verify_region(node, region)
        specs = infer(node.op, [item.spec for item in node.inputs], node.attrs, node.dynamic)
        for tensor, spec in zip(node.outputs, specs, strict=True):
            if tensor.spec.contradicts(spec):
                raise Error(f"{tensor} is recorded as {tensor.spec}, but {node.op} gives {spec}")
        earlier[node.id] = node
        names.add(node.name)
    for output in graph.outputs:
        require(output.tensor, f"The output {output.name}")
    if any(effect not in earlier for effect in graph.effects):
        raise Error("A write that the graph promises is missing")


def _verify_region(owner: Node, region: Graph) -> None:
    try:
        verify(region)  # which finds any edge from outside, as no node here makes its tensor
        if len(region.inputs) > len(owner.operands):
            raise Error("it has more inputs than its owner has operands")
        for inner, outer in zip(region.inputs[::-1], owner.operands[::-1], strict=False):
            spec = inner.outputs[0].spec
            if spec.contradicts(outer.spec):
                raise Error(f"{inner.name} is {spec}, but is given {outer.spec}")
    except Error as error:
        raise Error(f"In a region of {owner.name}: {error}") from None
