"""Gives two graphs the same inputs and outputs, as far as they have them in common."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Graph, Node, Output, Spec, Tensor, Value, constants
from graphviz_opt.ir.errors import listing
from graphviz_opt.ir.graph import order_at
from graphviz_opt.ir.spec import DType, is_float

_RETURNED = " (returned)"


@dataclass(frozen=True)
class Aligned:
    """`b` has `a`'s names for its inputs and outputs, and the outputs' nodes can be paired."""

    a: Graph
    b: Graph
    names_in_b: Mapping[str, str]  # what the renamed inputs were called
    unpaired_outputs: tuple[str, ...]  # a sentence for each graph that has some
    notes: tuple[str, ...]


def align(a: Graph, b: Graph) -> Aligned:
    a, b = _without_own_defaults(a, b), _without_own_defaults(b, a)
    inputs = _paired([node.name for node in a.inputs], [node.name for node in b.inputs])
    outputs = _paired([out.name for out in a.outputs], [out.name for out in b.outputs])
    notes = [
        f"The {kind} {old} of the first graph is taken to be {new} of the second."
        for kind, pairs in (("input", inputs), ("output", outputs))
        for old, new in pairs.items()
        if old != new
    ]
    lone = {
        "first": [out.name for out in a.outputs if out.name not in outputs],
        "second": [out.name for out in b.outputs if out.name not in outputs.values()],
    }
    unpaired = [f"Only the {k} graph returns {listing(v)}." for k, v in lone.items() if v]

    renamed = {new: old for old, new in inputs.items() if old != new}
    nodes = tuple(
        replace(n, name=renamed[n.name]) if n.op == "Input" and n.name in renamed else n
        for n in b.nodes
    )
    in_b = {out.name: out for out in b.outputs}
    kept = tuple(out for out in a.outputs if out.name in outputs)
    a = replace(a, outputs=kept)
    b = replace(
        b, nodes=nodes, outputs=tuple(replace(in_b[outputs[o.name]], name=o.name) for o in kept)
    )
    shared = (_sharing_a_node(a) | _sharing_a_node(b)) - _returned_the_same(a, b)
    return Aligned(
        _with_identities(a, shared),
        _with_identities(b, shared),
        {old: new for new, old in renamed.items()},
        tuple(unpaired),
        (*notes, *unpaired),
    )


def other_precisions(a: Graph, b: Graph) -> tuple[dict[str, DType], dict[str, DType]]:
    """The inputs, and the outputs, that are another float in `b`, each with its dtype in `a`."""

    def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, DType]:
        pairs = ((name, dtype, second.get(name)) for name, dtype in first.items())
        return {
            name: own
            for name, own, other in pairs
            if own != other and is_float(own) and is_float(other)
        }

    inputs = ({node.name: node.outputs[0].spec.dtype for node in g.inputs} for g in (a, b))
    outputs = ({out.name: out.tensor.spec.dtype for out in g.outputs} for g in (a, b))
    return differing(*inputs), differing(*outputs)


def converting(graph: Graph, inputs: Mapping[str, DType], outputs: Mapping[str, DType]) -> Graph:
    """The graph between casts, so that it takes and returns these dtypes."""
    if not inputs and not outputs:
        return graph
    builder, arguments = Builder(), list[Value]()
    for node in graph.inputs:
        spec = node.outputs[0].spec
        if node.name in inputs:
            value = builder.input(node.name, Spec(spec.shape, inputs[node.name]))
            arguments += builder.emit(ops.Cast, [value], {"dtype": spec.dtype})
        else:
            arguments += builder.copy(node, [])
    results = dict(
        zip((o.name for o in graph.outputs), builder.inline(graph, arguments), strict=True)
    )
    results |= {name: results[name].cast(dtype) for name, dtype in outputs.items()}
    effects = tuple(node.id for node in builder.nodes.values() if node.written)
    return builder.finish(results, name=graph.name, effects=effects)


def is_stand_in(node: Node) -> bool:
    """Whether `align` added this node to stand for an output. It is in neither user's graph."""
    return node.op == "Identity" and node.name.endswith(_RETURNED)


def _paired(first: Sequence[str], second: Sequence[str]) -> dict[str, str]:
    """By name, and the rest by position if they are equally many."""
    common = set(first) & set(second)
    rest = [[name for name in names if name not in common] for names in (first, second)]
    by_position = dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {}
    return {name: name for name in first if name in common} | by_position


def _without_own_defaults(graph: Graph, other: Graph) -> Graph:
    """An optional input that the other graph lacks, or fills differently, counts as a constant."""
    theirs = {node.name: node.attrs.get("default") for node in other.inputs}

    def settled(node: Node) -> Node:
        if node.op != "Input" or (own := node.attrs.get("default")) is None:
            return node
        value = constants.freeze(own)
        if node.name in theirs and (
            theirs[node.name] is None
            or constants.fingerprint(constants.freeze(theirs[node.name]))
            == constants.fingerprint(value)
        ):
            return node
        return replace(node, op=ops.Const, attrs={"value": value})

    return replace(graph, nodes=tuple(map(settled, graph.nodes)))


def _sharing_a_node(graph: Graph) -> set[str]:
    """The outputs whose node has another role as well."""
    uses = Counter(out.tensor.node for out in graph.outputs)
    makers = {out.name: graph.by_id[out.tensor.node] for out in graph.outputs}
    return {
        name
        for name, node in makers.items()
        if uses[node.id] > 1 or len(node.outputs) > 1 or not node.inputs
    }


def _returned_the_same(a: Graph, b: Graph) -> set[str]:
    """The outputs whose node has the same roles in both graphs, and so needs no stand-in."""

    def roles(graph: Graph) -> dict[str, Hashable]:
        returned: defaultdict[int, list[tuple[str, int]]] = defaultdict(list)
        for out in graph.outputs:
            returned[out.tensor.node].append((out.name, out.tensor.slot))
        return {
            name: (node.op, tuple(tensor.spec for tensor in node.outputs), tuple(slots))
            for key, slots in returned.items()
            if (node := graph.by_id[key]).inputs
            for name, _ in slots
        }

    return {name for name, _ in roles(a).items() & roles(b).items()}


def _with_identities(graph: Graph, names: Collection[str]) -> Graph:
    nodes, outputs = list(graph.nodes), list[Output]()
    key = max([graph.first_unused_id, *(node.id + 1 for node in graph.all_nodes())])
    for output in graph.outputs:
        if output.name in names:
            maker, name = graph.by_id[output.tensor.node], output.name + _RETURNED
            result = Tensor(key, 0, name, output.tensor.spec)
            order = order_at(max(key, int(nodes[-1].order[0]) + 1))
            fields = (output.tensor,), (result,), dict[str, object](), (), ()
            nodes.append(Node(key, name, ops.Identity, *fields, order, maker.lineage))
            output, key = replace(output, tensor=result), key + 1
        outputs.append(output)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs), first_unused_id=key)
