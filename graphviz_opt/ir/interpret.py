"""The plainest way to run nodes: what folding uses, and what the executors must agree with."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .builder import Builder, Value, as_attribute
from .errors import Error
from .graph import Graph, Node
from .sizes import strictly
from .spec import Array, Spec


def expansion(node: Node, specs: Sequence[Spec] | None = None) -> Graph:
    """A composite node's decomposition, as a graph whose inputs are the node's operands."""
    assert node.op.expand is not None
    builder = Builder()
    specs = [tensor.spec for tensor in node.operands] if specs is None else specs
    operands = [builder.input(f"operand{index}", spec) for index, spec in enumerate(specs)]
    with strictly() if node.op.needs_sizes else nullcontext():
        results = node.op.expand(*operands, **node.attrs)
    values = [results] if isinstance(results, Value) else results
    return builder.finish({f"result{index}": value for index, value in enumerate(values)})


def evaluate(node: Node, inputs: Sequence[Array], xp: Any) -> list[Array]:
    """One node's outputs, computed with `xp`, which is NumPy or CuPy."""
    count = len(node.operands)
    operands, attrs = inputs[:count], node.attrs
    if node.dynamic:
        attrs = {**attrs, **dict(zip(node.dynamic, map(as_attribute, inputs[count:]), strict=True))}
    if node.op.evaluate is None:
        if node.op.expand is None:
            raise Error(f"{node.name} ({node.op}) cannot be run")
        body = expansion(replace(node, attrs=attrs), [Spec.of(array) for array in operands])
        return interpret(body, operands, xp)
    results = node.op.evaluate(xp, *operands, **attrs)
    return [xp.asarray(result) for result in (results if type(results) is list else [results])]


def evaluate_if_known(node: Node, inputs: Sequence[Array | None]) -> Sequence[Array | None]:
    """A step of `walk` for partial evaluation: None where an input is None or the node fails."""
    if all(array is not None for array in inputs):
        with suppress(Error, ValueError, IndexError), np.errstate(all="ignore"):
            return evaluate(node, inputs, np)
    return [None] * len(node.outputs)


def interpret(graph: Graph, arguments: Sequence[Array], xp: Any) -> list[Array]:
    """Run every node of a graph, in order."""
    return graph.walk(arguments, lambda node, inputs: evaluate(node, inputs, xp))
