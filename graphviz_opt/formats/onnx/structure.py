"""The structure of an ONNX model: nested graphs, local functions and the order of nodes."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from graphviz_opt.formats.importing import check_nesting, check_node_count, topological_order
from graphviz_opt.ir import Error


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(model: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in model.opset_import}


def name_of(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def bodies(node: NodeProto) -> list[GraphProto]:
    found: list[GraphProto] = []
    for attribute in node.attribute:
        found += [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs
    return found


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their bodies at any depth."""
    level, depth = list(nodes), 0
    while level:
        check_nesting(depth)
        yield from level
        level = [inner for node in level for body in bodies(node) for inner in body.node]
        depth += 1


def tensors_in(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nested(nodes):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for body in bodies(node):
            yield from body.initializer


def defined_in(graph: GraphProto) -> set[str]:
    names = {item.name for item in graph.input} | {item.name for item in graph.initializer}
    names.update(item.values.name for item in graph.sparse_initializer)
    return names.union(*(node.output for node in graph.node))


def scopes(node: NodeProto) -> Iterator[tuple[GraphProto, set[str]]]:
    """Each graph inside a node, with the names that it or a graph around it defines."""
    stack = [(body, defined_in(body)) for body in bodies(node)]
    while stack:
        graph, local = stack.pop()
        yield graph, local
        stack += [(body, local | defined_in(body)) for item in graph.node for body in bodies(item)]


def captures(node: NodeProto) -> list[str]:
    """The tensors that a node's bodies read from the graph around it."""
    found: dict[str, None] = {}
    for graph, local in scopes(node):
        read = [name for inner in graph.node for name in inner.input]
        read += [output.name for output in graph.output]
        found |= {name: None for name in read if name and name not in local}
    return list(found)


def in_order(nodes: Sequence[NodeProto], given: Collection[str]) -> list[NodeProto]:
    """Nodes after what they read, and otherwise as the file has them."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in given:
                raise Error(f"the tensor {name!r} is defined twice")
            makers[name] = index
    sources = {}
    for index, node in enumerate(nodes):
        read = [name for name in (*node.input, *captures(node)) if name and name not in given]
        if dangling := [name for name in read if name not in makers]:
            raise Error(
                f"the node {name_of(node)!r} has a dangling input: nothing makes {dangling[0]!r}"
            )
        sources[index] = [makers[name] for name in read]
    return [nodes[index] for index in topological_order(sources, lambda i: name_of(nodes[i]))]


def check_size(model: ModelProto) -> None:
    """Count the nodes as they would be with every function inlined, before any is."""
    check_node_count(len(model.graph.node))

    def calls(nodes: Iterable[NodeProto]) -> list[tuple[str, str, str]]:
        found = [(node.domain, node.op_type, node.overload) for node in nested(nodes)]
        if not all(isinstance(text, str) for call in found for text in call):
            raise Error("the file is damaged: the name of an op is not text")
        return found

    waiting = {(f.domain, f.name, f.overload): calls(f.node) for f in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}
    depth = 0
    while waiting:
        check_nesting(depth := depth + 1)
        ready = [key for key, called in waiting.items() if not any(c in waiting for c in called)]
        if not ready:
            raise Error(f"the function {next(iter(waiting))[1]!r} leads to a cycle of calls")
        sizes |= {key: sum(sizes.get(call, 1) for call in waiting.pop(key)) or 1 for key in ready}
    check_node_count(sum(sizes.get(call, 1) for call in calls(model.graph.node)))
