"""The activation that a convolution or a matrix product can apply to its own result."""

from collections.abc import Sequence
from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value
from graphviz_opt.rewrite import Match

from .matching import either_order, is_filled_with, is_negative, keeps_shape

ACTIVATION_ROOTS = (*(op for op in Op.registry.values() if op.epilogue), ops.Maximum, ops.Minimum)
# For each side of a clip: its bound, the activation that it follows, and the one that it makes.
_CLIPS = {ops.Maximum: (0, "linear", "relu"), ops.Minimum: (6, "relu", "relu6")}


def activation_of(layer: Value) -> str:
    return str(layer.attrs.get("activation", "linear"))


def as_activation(node: Match, layers: Sequence[Op]) -> tuple[Value, dict[str, Any]] | None:
    """The layer that this node activates, and the attributes with which it would do so itself."""
    if node.op in _CLIPS:
        bound, earlier, name = _CLIPS[node.op]
        for x, limit in either_order(node, node.op):
            fits = limit.shape == () or keeps_shape(node, x)
            if (
                x.op in layers
                and fits
                and is_filled_with(limit, bound)
                and not is_negative(limit.fill)
            ):
                return (x, {"activation": name}) if activation_of(x) == earlier else None
        return None
    x = node.inputs[0]
    if x.op not in layers or activation_of(x) != "linear":
        return None
    if node.op is ops.LeakyRelu:
        return x, {"activation": "leaky_relu", **node.attrs}
    wanted = (node.op, dict(node.attrs))
    names = [name for name, entry in ops.ACTIVATIONS.items() if entry == wanted]
    return (x, {"activation": names[0]}) if names else None
