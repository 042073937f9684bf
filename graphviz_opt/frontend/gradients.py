"""Reverse-mode differentiation: walks recorded nodes backwards, and records each op's VJP."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Node, Tensor, Value, dims
from graphviz_opt.ir.spec import FLOATS
from graphviz_opt.ir.tree import flatten

from .location import untraceable
from .recording import Recording
from .snapshot import is_input
from .tracer import Tracer, lift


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
    if op.is_library and op.gradient is None:
        problem = f"{node.attrs['function']} has no gradient. Write it with simpler operations."
        raise untraceable(problem, node.origin[0])
    if op.spatial and not dims.all_ints((operands[0].shape or (None,) * 3)[2:]):
        raise _no_gradient(node, " unless the sizes of its spatial axes are fixed")
    if op.gradient is None:
        return _through_expansion(builder, node, operands, upstream[0], varying)
    attrs = node.attrs_given(inputs)
    if op is ops.Split:
        return op.gradient(upstream, outputs, *operands, **attrs)
    terms = op.gradient(upstream[0], outputs[0], *operands, **attrs)
    if terms is NotImplemented:  # the rule covers only some forms of the op
        return _through_expansion(builder, node, operands, upstream[0], varying)
    if op.elementwise and len(operands) > 1:
        return _undo_broadcast(terms, operands, outputs[0])
    if op in (ops.BroadcastTo, ops.MatMul):
        pairs = zip(terms, operands, strict=True)
        return [
            t if t is None or t.shape == x.shape else _undo_broadcast([t], [x], t)[0]
            for t, x in pairs
        ]
    return terms


def _no_gradient(node: Node, condition: str = "") -> Error:
    place = f" at {node.origin[0].place}" if node.origin[0].place else ""
    return Error(f"{node.op} (the node {node.name}{place}) has no gradient{condition}")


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
    if node.op.expand is None:
        raise _no_gradient(node)
    if node.op.needs_sizes and (node.dynamic or not all(x.spec.is_static for x in operands)):
        raise _no_gradient(node, " unless its sizes are fixed")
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


def differentiate(
    recording: Recording,
    fn: Callable[..., Any],
    argnums: int | Sequence[int],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    has_aux: bool,
) -> tuple[Any, Any]:
    """What the function returns, and its gradient with respect to the chosen arguments."""
    chosen = _positions(argnums, len(args))
    arguments, trees, parameters = list(args), [], []
    for position in chosen:
        leaves, tree = flatten(
            args[position],
            lambda item: is_input(item) or isinstance(item, int),
            f"argument {position}",
        )
        own = [_parameter(recording, path, leaf) for path, leaf in leaves]
        if not own:
            raise Error(f"grad needs arrays in argument {position}, not {args[position]!r}")
        arguments[position] = tree.build(own)
        trees.append(tree)
        parameters += own
    followed = {parameter.value.tensor.node for parameter in parameters}
    recording.depth += 1
    recording.values.differentiated |= followed
    try:
        returned = fn(*arguments, **kwargs)
    finally:
        recording.depth -= 1
        recording.values.differentiated -= followed
    loss = _loss(recording, fn, returned, has_aux)
    values = backward(recording.read(loss), [parameter.value for parameter in parameters])
    gradients = iter(
        [_own_array(recording, *pair) for pair in zip(values, parameters, strict=True)]
    )
    built = tuple(tree.build(gradients) for tree in trees)
    return returned, built[0] if isinstance(argnums, int) else built


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    listed = [argnums] if isinstance(argnums, int) else list(argnums)
    for position in listed:
        if not isinstance(position, int) or not -count <= position < count:
            raise Error(f"argnums={argnums} does not fit a call with {count} positional arguments")
    positions = [position % count for position in listed]
    if len(set(positions)) < len(positions):
        raise Error(f"argnums={argnums} names an argument twice")
    return positions


def _parameter(recording: Recording, path: str, leaf: Any) -> Tracer:
    """A node of its own, so that the function's other uses of the same array are not counted."""
    tracer = lift(recording, leaf)
    if tracer.dtype.kind != "f":
        raise Error(f"grad needs floating-point values, and {path} is {tracer.dtype}")
    value = ops.Identity(recording.read(tracer))
    recording.scaffolding[value.tensor.node] = None
    weak = tracer.weak or type(leaf) is float
    return Tracer(
        recording, value, tracer, scalar=tracer.scalar, weak=weak, permuted=tracer.permuted
    )


def _loss(recording: Recording, fn: Callable[..., Any], returned: Any, has_aux: bool) -> Tracer:
    name = getattr(fn, "__name__", "the function")
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise Error(f"With has_aux, {name} must return a pair: the loss and the extra results")
    loss = returned[0] if has_aux else returned
    if not is_input(loss):
        raise Error(f"grad needs {name} to return a scalar loss, not a {type(loss).__name__}")
    tracer: Tracer = lift(recording, loss)
    if tracer.dims or tracer.dtype.kind != "f":
        raise Error(
            f"grad needs {name} to return a floating-point scalar, and it returns {tracer.dtype} of"
            f" shape {dims.show(tracer.dims)}. Take its .sum() or .mean()."
        )
    return tracer


def _own_array(recording: Recording, gradient: Value, parameter: Tracer) -> Tracer:
    """A gradient may be a view of anything, and the caller may write to it or to that."""
    recording.locate()
    own = Tracer(recording, ops.Snapshot(gradient), scalar=parameter.scalar)
    recording.scaffolding[own.value.tensor.node] = own.memory
    return own
