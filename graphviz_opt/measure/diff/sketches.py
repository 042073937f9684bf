"""A few elements of every tensor, by which the same value is recognised in another graph."""

from dataclasses import dataclass

import numpy as np

from graphviz_opt.analysis.liveness import last_readers, needed
from graphviz_opt.ir import Graph, Spec, Tensor
from graphviz_opt.ir.interpret import evaluate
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
    last_read = last_readers(nodes)
    values: dict[Tensor, Array] = {}
    found = {}
    for position, node in enumerate(nodes):
        try:
            with np.errstate(all="ignore"):
                results = (
                    [inputs[node.name].copy()]
                    if node.op == "Input"
                    else evaluate(node, [values[tensor] for tensor in node.inputs], np)
                )
        except (*CANNOT_RUN, LookupError):
            continue
        values.update(zip(node.outputs, results, strict=True))
        if node.inputs and results[0].size:  # taken now, before a later write can change it
            places = np.random.default_rng(0).integers(results[0].size, size=_ELEMENTS)
            elements = np.nan_to_num(results[0].flat[places].astype(float), posinf=0, neginf=0)
            found[node.id] = Sketch(Spec.of(results[0]), elements)
        for tensor in node.inputs:
            if last_read[tensor] == position:
                values.pop(tensor, None)
    return found
