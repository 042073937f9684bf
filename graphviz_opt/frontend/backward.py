"""Reverse-mode differentiation: walks recorded nodes backwards and records their gradients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Node, Tensor, Value
from graphviz_opt.ir.spec import FLOATS

from .location import untraceable


def backward(loss: Value, parameters: Sequence[Value]) -> list[Value]:
    """The gradient of a scalar with respect to each parameter, as new nodes of its builder."""
    builder = loss.builder
    first_new = builder.next_id
    start = min((parameter.tensor.node for parameter in parameters), default=first_new)
    nodes = [node for key, node in builder.nodes.items() if key >= start]
    seed = builder.constant(np.ones((), loss.dtype))
    found = _sweep(builder, nodes, {loss.tensor: seed}, {item.tensor for item in parameters})
    gradients = [found.get(item.tensor) or ops.zeros_like(item) for item in parameters]
    _discard_unread(builder, first_new, gradients)
    return gradients


def _sweep(
    builder: Builder, nodes: Sequence[Node], gradients: dict[Tensor, Value], varying: set[Tensor]
) -> dict[Tensor, Value]:
    """Forwards to find what depends on the `varying` tensors, then backwards for the gradients."""
    for node in nodes:
        if not varying.isdisjoint(node.inputs[node.op.shape_only :]):
            varying.update(tensor for tensor in node.outputs if tensor.spec.dtype in FLOATS)
    for node in reversed(nodes):
        if varying.isdisjoint(node.inputs) or not any(item in gradients for item in node.outputs):
            continue
        builder.origin = replace(node.origin[0], name="", op="", backward=True)
        terms = _of_node(builder, node, gradients, varying)
        for tensor, term in zip(node.operands, terms, strict=True):
            if term is not None and tensor in varying:
                gradients[tensor] = gradients[tensor] + term if tensor in gradients else term
    return gradients


def _of_node(
    builder: Builder, node: Node, gradients: dict[Tensor, Value], varying: set[Tensor]
) -> Sequence[Value | None]:
    op = node.op
    inputs = [Value(builder, tensor) for tensor in node.inputs]
    operands = inputs[: len(node.operands)]
    outputs = [Value(builder, tensor) for tensor in node.outputs]
    upstream = [gradients.get(output.tensor) or ops.zeros_like(output) for output in outputs]
    if op.gradient is None:
        if op in (ops.Library, ops.Draw):
            problem = f"{node.attrs['function']} has no gradient. Write it with simpler operations."
            raise untraceable(problem, node.origin[0])
        if op.expand is None:
            place = f" at {node.origin[0].place}" if node.origin[0].place else ""
            raise Error(f"{node.op} (the node {node.name}{place}) has no gradient")
        return _through_expansion(builder, node, operands, upstream[0], varying)
    attrs = node.attrs_given(inputs)
    if op is ops.Split:
        return op.gradient(upstream, outputs, *operands, **attrs)
    terms = op.gradient(upstream[0], outputs[0], *operands, **attrs)
    if op.elementwise and len(operands) > 1:
        return _undo_broadcast(terms, operands, outputs[0])
    if op in (ops.BroadcastTo, ops.MatMul):
        pairs = zip(terms, operands, strict=True)
        return [
            t if t is None or t.shape == x.shape else _undo_broadcast([t], [x], t)[0]
            for t, x in pairs
        ]
    return terms


def _undo_broadcast(
    terms: Sequence[Value | None], operands: Sequence[Value], result: Value
) -> list[Value | None]:
    """Sum each term back to its operand's shape, in the general form that TensorFlow emits.

    The pass `broadcast_gradients` removes this wherever the shapes are known well enough.
    """
    shapes = [ops.Shape(operand) for operand in operands]
    if len(operands) == 2:
        axes = ops.BroadcastGradientArgs.many(*shapes)
    else:
        full = ops.Shape(result)
        axes = tuple(ops.BroadcastGradientArgs(shape, full) for shape in shapes)
    return [
        None if term is None else _summed_to(term, operand, summed, shape)
        for term, operand, summed, shape in zip(terms, operands, axes, shapes, strict=True)
    ]


def _summed_to(term: Value, operand: Value, axes: Value, shape: Value) -> Value:
    total = ops.Sum(term, axes=axes, passthrough=True)
    return term.builder.emit(ops.Reshape, [total], {"shape": shape}, specs=[operand.spec])[0]


def _through_expansion(
    builder: Builder, node: Node, operands: Sequence[Value], upstream: Value, varying: set[Tensor]
) -> list[Value | None]:
    """Differentiate a composite op's decomposition. What the gradient reads of it is recomputed."""
    assert node.op.expand is not None
    own = [ops.Identity(operand) for operand in operands]
    start = builder.next_id
    result = node.op.expand(*own, **node.attrs)
    assert isinstance(result, Value)
    inner = list(filter(None, map(builder.nodes.get, range(start, builder.next_id))))
    sources = {
        copy.tensor for copy, item in zip(own, operands, strict=True) if item.tensor in varying
    }
    found = _sweep(builder, inner, {result.tensor: upstream}, sources)
    return [found.get(copy.tensor) for copy in own]


def _discard_unread(builder: Builder, start: int, results: Sequence[Value]) -> None:
    """Gradient rules build a term for every operand, including those that nobody asked about."""
    read = {value.tensor.node for value in results}
    for key in reversed(range(start, builder.next_id)):
        if key in read:
            read.update(tensor.node for tensor in builder.nodes[key].inputs)
        else:
            builder.nodes.pop(key, None)
