"""What a tensor holds in the call that is being traced, for the few things that must know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Graph, Node, Output, Tensor
from graphviz_opt.ir.graph import walk
from graphviz_opt.ir.interpret import evaluate_if_known, interpret
from graphviz_opt.ir.spec import FLOATS, Array, is_on_gpu

from .script import Script


@dataclass(frozen=True, eq=False)
class Source:
    """Where one of the graph's inputs comes from."""

    path: str  # as the user would write it: `self.layers[0].w`
    variable: str  # in the script
    example: Any  # None for a Spec
    may_fix: bool  # whether Python may look at its value, and have that guarded


def on_host(item: Any) -> Array:
    return item.get() if is_on_gpu(item) else np.asarray(item)


class Values:
    def __init__(self, builder: Builder, sources: Mapping[int, Source], script: Script) -> None:
        self.builder, self.sources, self.script = builder, sources, script
        self.looked_at: set[str] = set()  # the paths of the sources that `fix` has read
        self.differentiated: set[int] = set()  # the nodes that stand for grad's parameters
        self._examples: dict[Tensor, Array] = {}
        self._unfixable: set[int] = set()
        self._evaluated = self._classified = 0

    def example(self, tensor: Tensor) -> Array | None:
        """Runs what has been recorded so far, on copies. None where a Spec or an error stops it."""

        def run(node: Node, inputs: list[Array | None]) -> Sequence[Array | None]:
            if node.op is not ops.Input:
                return evaluate_if_known(node, inputs)
            example = self.sources[node.id].example
            return [None if example is None else on_host(example).copy()]

        walk(self._nodes_from(self._evaluated), self._examples, run)
        self._evaluated = self.builder.next_id
        return self._examples.get(tensor)

    def can_fix(self, tensor: Tensor) -> bool:
        """Whether it comes from constants and state alone, without an argument or a draw."""
        for node in self._nodes_from(self._classified):
            is_data = node.op is ops.Input and not self.sources[node.id].may_fix
            if is_data or not self._unfixable.isdisjoint(_needs(node)):
                self._unfixable.add(node.id)
        self._classified = self.builder.next_id
        if tensor.node in self._unfixable:
            return False
        # Looking at a float that grad follows would cut it out of the gradient.
        has_gradient = self.differentiated and tensor.spec.dtype in FLOATS
        return not has_gradient or self.differentiated.isdisjoint(self._ancestors(tensor))

    def fix(self, tensor: Tensor) -> Array:
        """The value of a tensor that `can_fix`. The script computes it again, as a guard."""
        graph = Graph.of(self._ancestors(tensor).values(), [Output("value", tensor, None)])
        sources = [self.sources[node.id] for node in graph.inputs]
        writes = any(node.written for node in graph.nodes)

        def compute(*inputs: Any) -> Array:
            arrays = [on_host(item).copy() if writes else on_host(item) for item in inputs]
            with np.errstate(all="ignore"):
                return interpret(graph, arrays, np)[0]

        value = compute(*(source.example for source in sources)).copy()
        value.flags.writeable = False
        if sources:
            again = self.script.call(compute, (source.variable for source in sources))
            self.script.guard(f"same({again}, {self.script.constant(value)})")
        self.looked_at.update(source.path for source in sources)
        return value

    def _nodes_from(self, start: int) -> list[Node]:
        nodes = self.builder.nodes
        return [nodes[key] for key in range(start, self.builder.next_id) if key in nodes]

    def _ancestors(self, tensor: Tensor) -> dict[int, Node]:
        found, waiting = {}, [tensor.node]
        while waiting:
            if (key := waiting.pop()) not in found:
                found[key] = self.builder.nodes[key]
                waiting += _needs(found[key])
        return found


def _needs(node: Node) -> list[int]:
    return [*node.control, *(tensor.node for tensor in node.inputs)]
