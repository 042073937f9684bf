"""Settles now what a gradient would otherwise work out at run time about broadcasting."""

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Graph, Spec, Value, dims
from graphviz_opt.rewrite import Match, Outcome, rule


def _general_form(node: Match) -> tuple[Value, Value, Value] | None:
    """For Reshape(Sum(g, BroadcastGradientArgs(Shape(x), Shape(y))), Shape(x)): g, x and y."""
    if node.node.dynamic != ("shape",):
        return None
    total, shape = node.inputs
    if total.op is not ops.Sum or not total.attrs.get("passthrough") or not total.node.dynamic:
        return None
    gradient, axes = total.inputs
    if axes.op is not ops.BroadcastGradientArgs:
        return None
    own, other = axes.inputs[axes.tensor.slot], axes.inputs[1 - axes.tensor.slot]
    if own != shape or own.op is not ops.Shape or other.op is not ops.Shape:
        return None
    return gradient, own.inputs[0], other.inputs[0]


def _gradient_of_a_bias() -> Graph:
    builder = Builder()
    gradient, bias = builder.input("gradient", Spec((3, 4))), builder.input("bias", Spec((4,)))
    shape = ops.Shape(bias)
    axes = ops.BroadcastGradientArgs(shape, ops.Shape(gradient))
    total = ops.Sum(gradient, axes=axes, passthrough=True)
    return builder.finish({"bias_gradient": ops.Reshape(total, shape=shape)})


@rule(ops.Reshape, pass_name="broadcast_gradients", example=_gradient_of_a_bias)
def undo_known_broadcast(node: Match) -> Outcome:
    """Reshape(Sum(g, BroadcastGradientArgs(...)), Shape(x))  ->  g, or a Sum over fixed axes."""
    if not (found := _general_form(node)):
        return None
    gradient, x, other = found
    shape, full = x.shape, gradient.shape
    if shape is None or full is None:
        return node.refuse(f"The rank of {x.name} or of its gradient is not known until run time")
    for size, full_size in zip(reversed(shape), reversed(full), strict=False):
        if size not in (1, full_size):
            return node.refuse(
                f"{x.name} {dims.show(shape)} and {other.name} {dims.show(other.shape)} are not"
                f" provably alike: {dims.label(size)} may be 1 at run time, and so be broadcast"
            )
    if shape == full:
        reason = (
            f"{x.name} has the result's shape, {dims.show(full)}, so there is no broadcast to undo"
        )
        return node.rewrite(gradient, reason)
    axes, added = ops.broadcast_axes(shape, full), tuple(range(len(full) - len(shape)))
    if axes == added:
        total = ops.Sum(gradient, axes=axes)
    else:  # a Sum over an axis of size 1 would turn -0.0 into +0.0, so such an axis is squeezed
        total = ops.Sum(gradient, axes=axes, keepdims=True) if axes else gradient
        total = ops.Squeeze(total, axes=added) if added else total
    reason = (
        f"{x.name} {dims.show(shape)} is always broadcast to {dims.show(full)} along the same axes,"
        f" so its gradient is a fixed {'Sum' if axes else 'Squeeze'}"
    )
    return node.rewrite(total, reason)
