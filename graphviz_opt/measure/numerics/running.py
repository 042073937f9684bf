"""Runs a graph so that nothing outlives the run, and makes the variants to compare it with."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.backends.program import Program
from graphviz_opt.ir import Graph, Node, Spec, Tensor, constants
from graphviz_opt.ir.graph import buffers
from graphviz_opt.ir.spec import FLOAT64, FLOATS, Array

Arrays = Mapping[str, Array]
WRITTEN = " (written)"  # after an input's name, it names what a run left in that input
_MOST_REMEMBERED_BYTES = 2**26


class Runner:
    """Gives a graph's outputs and the inputs that it wrote to, and leaves its arguments alone."""

    def __init__(self, graph: Graph, mode: str = "eager") -> None:
        self.graph = variables_as_inputs(graph)
        self._program = Program(self.graph, mode, "cpu")
        memory = buffers(self.graph.nodes)
        targets = {memory[tensor] for node in self.graph.nodes for tensor in node.written}
        self.written = [node.name for node in self.graph.inputs if node.outputs[0] in targets]

    def __call__(self, inputs: Arrays) -> Arrays:
        feeds = {node.name: inputs[node.name] for node in self.graph.inputs if node.name in inputs}
        copies = {name: feeds[name].copy(order="K") for name in self.written}
        outputs = self._program.run(feeds | copies)
        results = {name: np.asarray(array) for name, array in outputs.items()}
        return results | {name + WRITTEN: array for name, array in copies.items()}


class RememberingRunner(Runner):
    """Runs once for the same inputs, as long as they and the results are small enough to keep."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._results: dict[Hashable, Arrays] = {}
        self._room = _MOST_REMEMBERED_BYTES

    def __call__(self, inputs: Arrays) -> Arrays:
        if _total_bytes(inputs) > _MOST_REMEMBERED_BYTES:
            return super().__call__(inputs)
        key = tuple(
            (name, array.dtype, array.shape, array.strides, sha256(array.tobytes()).digest())
            for name, array in inputs.items()
        )
        if key in self._results:
            return self._results[key]
        results = super().__call__(inputs)
        if _total_bytes(results) <= self._room:
            self._results[key] = results
            self._room -= _total_bytes(results)
        return results


def _total_bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


def result_named(name: str, results: Arrays, inputs: Arrays) -> Array:
    """A graph that does not write to an input leaves it as it was."""
    return results[name] if name in results else inputs[name.removesuffix(WRITTEN)]


def variables_as_inputs(graph: Graph) -> Graph:
    """With its state passed in, every run of a graph starts afresh, and its writes can be seen."""

    def as_input(node: Node) -> Node:
        spec = node.outputs[0].spec
        attrs: dict[str, Any] = {"spec": spec}
        if "initial" in node.attrs and spec.is_static:
            initial = np.asarray(node.attrs["initial"], spec.dtype)
            attrs["default"] = np.broadcast_to(initial, spec.sizes)
        return replace(node, op=ops.Input, attrs=attrs)

    nodes = (as_input(node) if node.op is ops.Variable else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def in_float64(graph: Graph) -> Graph:
    """The same program with every float widened, which stands in for the true result."""

    def wide_tensors(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(replace(tensor, spec=widened(tensor.spec)) for tensor in tensors)

    nodes = (
        replace(
            node,
            inputs=wide_tensors(node.inputs),
            outputs=wide_tensors(node.outputs),
            attrs={key: widened(value) for key, value in node.attrs.items()},
        )
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def widened(value: Any) -> Any:
    """An array, a type or an attribute, with float64 in place of any narrower float."""
    if isinstance(value, Graph):
        return in_float64(value)
    if isinstance(value, np.dtype):
        return FLOAT64 if value in FLOATS else value
    if isinstance(value, tuple):
        return tuple(map(widened, value))
    if isinstance(value, Spec) and value.dtype in FLOATS:
        return Spec(value.shape, FLOAT64)
    if isinstance(value, np.ndarray) and value.dtype in FLOATS:
        fill = constants.fill_of(value)
        if fill is not None and not value.flags.writeable:
            return np.broadcast_to(np.float64(fill), value.shape)
        return value.astype(FLOAT64, copy=False)
    return value


def weights_as_inputs(graph: Graph) -> tuple[Graph, dict[str, Array]]:
    """The graph with its weight matrices passed in, and their values."""
    weights = {
        node.name: value
        for node in graph.nodes
        if node.op is ops.Const
        and (value := node.attrs["value"]).dtype in FLOATS
        and value.ndim > 1
        and constants.fill_of(value) is None
    }
    nodes = (
        replace(node, op=ops.Input, attrs={"spec": node.outputs[0].spec})
        if node.name in weights
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes)), weights
