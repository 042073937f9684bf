"""Lets a convolution do its own padding, add a residual, and apply its own activation."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Graph, Spec
from graphviz_opt.rewrite import Match, Outcome, rule

from .matching import (
    ACTIVATION_ROOTS,
    activation_of,
    either_order,
    fuse_epilogue,
    is_filled_with,
    keeps_shape,
    rebuilt,
)


def _padded_convolution() -> Graph:
    builder = Builder()
    x = ops.Pad(builder.input("x", Spec((1, 2, 3), "float32")), pads=(0, 0, 1, 0, 0, 1))
    filters = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 2, 2)
    return builder.finish({"y": ops.Relu(ops.Conv(x, filters))})


@rule(ops.Conv, pass_name="convolution_fusion", example=_padded_convolution)
def fuse_padding(node: Match) -> Outcome:
    """Conv(Pad(x), w)  ->  Conv(x, w, pads=...), for zeros around the spatial axes."""
    padded, *parameters = node.inputs
    own, rank = node.attrs.get("pads", ()), padded.spec.rank
    if padded.op is not ops.Pad or padded.node.dynamic or isinstance(own, str) or rank is None:
        return None
    (x, *filler), attrs = padded.inputs, padded.attrs
    is_constant = attrs.get("mode", "constant") == "constant"
    if not is_constant or not all(is_filled_with(item, 0) for item in filler):
        return node.refuse(f"{padded.name} does not pad with zeros, as a convolution does")
    axes = range(rank) if attrs.get("axes", "all") == "all" else attrs["axes"]
    margins = np.zeros((2, rank), int)
    margins[:, list(axes)] = np.reshape(attrs["pads"], (2, -1))
    if margins[:, :2].any() or (margins < 0).any():
        return node.refuse(f"{padded.name} does more than add a border to the spatial axes")
    pads = tuple((margins[:, 2:].ravel() + (own or 0)).tolist())
    reason = f"{padded.name} adds a border of zeros, which {node.name} can add itself"
    return node.rewrite(rebuilt(node, [x, *parameters], pads=pads), reason)


@rule(*ACTIVATION_ROOTS, pass_name="convolution_fusion", example=_padded_convolution)
def fuse_convolution_activation(node: Match) -> Outcome:
    """relu(Conv(x, w))  ->  Conv(x, w, activation="relu"), and other activations."""
    return fuse_epilogue(node, [ops.Conv], ops.Conv, "convolution")


def _residual_block() -> Graph:
    builder = Builder()
    x = builder.input("x", Spec((1, 2, 3), "float32"))
    filters = np.linspace(-1, 1, 4, dtype="float32").reshape(2, 2, 1)
    return builder.finish({"y": ops.Conv(x, filters, np.ones(2, "float32")) + x})


@rule(ops.Add, pass_name="convolution_fusion", example=_residual_block)
def fuse_residual(node: Match) -> Outcome:
    """Conv(x, w, bias) + r  ->  Conv(x, w, bias, r), if r is an image of the same shape."""
    refusal: Outcome = None
    # Of two convolutions the later one adds the other's result, which is then at hand.
    pairs = sorted(either_order(node, ops.Add), key=lambda pair: pair[0].node.order, reverse=True)
    for layer, other in pairs:
        if layer.op is not ops.Conv or len(layer.inputs) != 3 or activation_of(layer) != "linear":
            continue
        if layer == other or not (keeps_shape(node, layer) and keeps_shape(node, other)):
            continue
        if use := node.other_use(layer):
            refusal = node.refuse(f"{use}, so the fusion ends there")
            continue
        reason = f"Only {node.name} reads {layer.name}, which can add {other} before it is stored"
        return node.rewrite(ops.Conv(*layer.inputs, other, **layer.attrs), reason)
    return refusal
