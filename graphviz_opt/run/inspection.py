"""Looks inside a compiled graph: its static shapes, and where its time goes."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from graphviz_opt import targets
from graphviz_opt.ir import Builder, Error, Graph, Node, Value
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import Array

from .arguments import by_input_name, converted
from .executable import Executable

_STAND_IN_SIZE = 16


def segments(graph: Graph, inputs: Mapping[str, Array] | None) -> list[tuple[Graph, list[Array]]]:
    """Each segment with static shapes, and arrays like its inputs. Most graphs are one segment."""
    if not isinstance(graph, Graph):
        hint = ": pass its .graph" * hasattr(graph, "graph")
        raise Error(f"Expected a graph from trace or load, not a {type(graph).__name__}{hint}")
    whole = Executable(graph, graph.outputs, graph.effects, "fused", "cpu", unread_inputs=True)
    given = by_input_name(graph, inputs or {})
    return whole.specialized(
        [
            np.asarray(converted(given[node.name], node)) if node.name in given else _stand_in(node)
            for node in whole.sources
        ]
    )


def _stand_in(node: Node) -> Array:
    """Zeros, whose pages are never touched unless a shape depends on them."""
    spec = node.outputs[0].spec
    if "default" in node.attrs:
        return node.attrs["default"]
    if spec.shape is None or spec.dtype is None:
        raise Error(f"The input {node.name!r} has no known rank or dtype, so it must be given")
    return np.zeros(
        [dim if isinstance(dim, int) else _STAND_IN_SIZE for dim in spec.shape], spec.dtype
    )


def specialized(graph: Graph, inputs: Mapping[str, Array] | None = None) -> Graph:
    """The nodes that run, under their own names, with the shapes that these inputs give them."""
    graphs = [piece for piece, _ in segments(graph, inputs)]
    if len(graphs) == 1:
        return graphs[0]
    builder = Builder()
    outputs: list[Value] = []
    for piece in graphs:
        own = [builder.input(node.name, node.outputs[0].spec) for node in piece.inputs]
        outputs += builder.inline(piece, own)
    return builder.finish({f"output_{index}": value for index, value in enumerate(outputs)})


def original(graph: Graph, node: Node) -> Node:
    """A copy that an output needs has no node of its own, and is credited to that output's."""
    if node.name in graph and graph[node.name].op is node.op:
        return graph[node.name]
    inner = graph.unfolded[len(graph.nodes) :]
    for name in (node.name, *(tensor.name for tensor in node.inputs)):
        if alike := [item for item in inner if name in (item.name, item.outputs[0].name)]:
            return next((item for item in alike if item.lineage is node.lineage), alike[0])
    names = [tensor.name for tensor in node.inputs if tensor.name in graph]
    return graph[names[0]] if names else graph.by_id[graph.outputs[0].tensor.node]


def node_times(
    graph: Graph, inputs: Mapping[str, Array], mode: str = "fused", repeats: int = 10
) -> dict[int, float]:
    """Seconds on the CPU for each node that does work, by its id, timed during whole runs."""
    targets.check_choice(mode, "cpu")
    timer = targets.generator("cpu").step_times if mode == "fused" else _eager_times
    seconds: defaultdict[int, float] = defaultdict(float)
    for piece, arrays in segments(graph, inputs):
        for node, spent in timer(piece, arrays, max(1, repeats)):
            seconds[original(graph, node).id] += spent
    return dict(seconds)


@np.errstate(all="ignore")
def _eager_times(graph: Graph, arrays: Sequence[Array], repeats: int) -> list[tuple[Node, float]]:
    seconds: defaultdict[Node, list[float]] = defaultdict(list)

    def timed(node: Node, operands: list[Array]) -> list[Array]:
        start = time.perf_counter()
        results = evaluate(node, operands, np)
        seconds[node].append(time.perf_counter() - start)
        return results

    for _ in range(repeats + 1):
        graph.walk([array.copy(order="K") for array in arrays], timed)
    medians = ((node, np.median(times[1:])) for node, times in seconds.items())
    return [(node, float(t)) for node, t in medians if node.inputs and not node.op.is_view]
