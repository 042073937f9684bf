"""A few elements of every tensor, by which the same value is recognised in another graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphviz_opt.ir import Graph, Node, Spec
from graphviz_opt.ir.graph import walk
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ir.spec import FLOAT16, FLOATS, Array
from graphviz_opt.measure.numerics.judge import CANNOT_RUN
from graphviz_opt.measure.numerics.running import Arrays, variables_as_inputs

_ELEMENTS = 64


@dataclass(frozen=True)
class Sketch:
    spec: Spec
    elements: Array  # in float64, with 0 for what is not finite

    @property
    def is_telling(self) -> bool:
        """Masks, sizes and zeros are often equal by chance."""
        return self.spec.dtype in FLOATS and bool((self.elements % 1).any())

    def gaps(self, others: Array) -> Array:
        """The distance to each row of elements, where 1 is as far as rounding could take it."""
        share = 1e-2 if self.spec.dtype == FLOAT16 else 1e-4 * (self.spec.dtype in FLOATS)
        allowed = max(share * np.abs(self.elements).max(), 1e-300)
        with np.errstate(all="ignore"):
            return np.abs(others - self.elements).max(axis=1) / allowed


def sketches(graph: Graph, inputs: Arrays) -> dict[int, Sketch]:
    """By node, of its first output. Nodes that cannot run, and their readers, are left out."""
    nodes = needed(variables_as_inputs(graph), graph.outputs, graph.effects).nodes
    found = {}

    def run(node: Node, operands: list[Array | None]) -> Sequence[Array | None]:
        if any(operand is None for operand in operands):
            return [None] * len(node.outputs)
        try:
            with np.errstate(all="ignore"):
                is_given = node.op == "Input"
                results = [inputs[node.name].copy()] if is_given else evaluate(node, operands, np)
        except (*CANNOT_RUN, LookupError):
            return [None] * len(node.outputs)
        if node.inputs and results[0].size:  # taken now, before a later write can change it
            places = np.random.default_rng(0).integers(results[0].size, size=_ELEMENTS)
            elements = np.nan_to_num(results[0].flat[places].astype(float), posinf=0, neginf=0)
            found[node.id] = Sketch(Spec.of(results[0]), elements)
        return results

    walk(nodes, {}, run, keep=())
    return found
