"""The plainest way to run nodes: what folding uses, and what the executors must agree with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .builder import Builder, as_attribute
from .errors import Error
from .graph import Graph
from .node import Node, Tensor
from .spec import Array, Spec
from .value import Value


def expansion(node: Node, specs: Sequence[Spec] | None = None) -> Graph:
    """A composite node's decomposition, as a graph whose inputs are the node's operands."""
    assert node.definition.expand is not None
    builder = Builder()
    specs = [tensor.spec for tensor in node.operands] if specs is None else specs
    operands = [builder.input(f"operand{index}", spec) for index, spec in enumerate(specs)]
    results = node.definition.expand(*operands, **node.attrs)
    values = [results] if isinstance(results, Value) else results
    return builder.finish({f"result{index}": value for index, value in enumerate(values)})


def evaluate(node: Node, inputs: Sequence[Array], xp: Any) -> list[Array]:
    """One node's outputs, computed with `xp`, which is NumPy or CuPy."""
    count = len(node.operands)
    operands, attrs = inputs[:count], node.attrs
    if node.dynamic:
        attrs = {**attrs, **dict(zip(node.dynamic, map(as_attribute, inputs[count:]), strict=True))}
    if node.definition.evaluate is None:
        if node.definition.expand is None:
            raise Error(f"{node.name} ({node.op}) cannot be run")
        body = expansion(replace(node, attrs=attrs), [Spec.of(array) for array in operands])
        return interpret(body, operands, xp)
    results = node.definition.evaluate(xp, *operands, **attrs)
    return [xp.asarray(result) for result in (results if type(results) is list else [results])]


def interpret(graph: Graph, arguments: Sequence[Array], xp: Any) -> list[Array]:
    """Run every node of a graph, in order."""
    values: dict[Tensor, Array] = {
        node.outputs[0]: argument for node, argument in zip(graph.inputs, arguments, strict=True)
    }
    for node in graph.nodes:
        if node.op != "Input":
            results = evaluate(node, [values[tensor] for tensor in node.inputs], xp)
            values.update(zip(node.outputs, results, strict=True))
    return [values[output.tensor] for output in graph.outputs]
