"""`value_and_grad` inside a trace."""

from collections.abc import Callable, Sequence
from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import Error, Value, dims
from graphviz_opt.ir.tree import flatten

from .backward import backward
from .recording import Recording
from .snapshot import is_input
from .tracer import Tracer, lift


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
