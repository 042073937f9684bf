"""Applies a bias and an activation while a matrix product is still in registers."""

from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Value, dims
from graphviz_opt.rewrite import Match, Outcome, rule

_PRODUCTS = (ops.MatMul, ops.FusedMatMul)
_ACTIVATION_OPS = (ops.Relu, ops.Relu6, ops.LeakyRelu, ops.Sigmoid, ops.Tanh, ops.Gelu)


def _activation_of(product: Value) -> str:
    return str(product.attrs.get("activation", "linear"))


@rule(*_PRODUCTS, pass_name="matmul_fusion", example=lambda x: x.T @ x)
def fuse_transpose(node: Match) -> Outcome:
    """MatMul(Transpose(a), b)  ->  MatMul(a, b, transpose_a=True), and likewise for b."""
    operands = list(node.inputs)
    for index, flag in enumerate(("transpose_a", "transpose_b")):
        operand, rank = operands[index], operands[index].spec.rank or 0
        if operand.op is not ops.Transpose or rank < 2 or "perm" not in operand.attrs:
            continue
        if dims.axes_in(rank, operand.attrs["perm"]) == (*range(rank - 2), rank - 1, rank - 2):
            operands[index] = operand.inputs[0]
            attrs = {**node.attrs, flag: True}
            if node.attrs.get(flag):
                del attrs[flag]
            reason = (
                f"{node.name} can read {operands[index].name} transposed, without {operand.name}"
            )
            return node.rewrite(node.op(*operands, **attrs), reason)
    return None


@rule(ops.Add, pass_name="matmul_fusion", example=lambda x: x @ x.T + 1)
def fuse_bias(node: Match) -> Outcome:
    """MatMul(a, b) + bias  ->  FusedMatMul(a, b, bias), if the bias broadcasts to the product."""
    refusal: Outcome = None
    for product, bias in (node.inputs, node.inputs[::-1]):
        if product.op not in _PRODUCTS or len(product.node.inputs) > 2 or product == bias:
            continue
        if _activation_of(product) != "linear":
            continue
        if bias.shape != () and (product.shape is None or product.shape != node.shape):
            sure = None not in (bias.shape, product.shape) and ops.enlarges(
                bias.shape, product.shape
            )  # type: ignore[arg-type]
            refusal = node.refuse(
                f"Adding {bias.name} {dims.show(bias.shape)} {'would' if sure else 'might'} enlarge"
                f" the product {product.name} {dims.show(product.shape)}, so it is not a bias"
            )
        elif use := node.other_use(product):
            refusal = node.refuse(f"{use}, so the fusion ends there")
        else:
            fused = ops.FusedMatMul(*product.inputs, bias, **product.attrs)
            reason = (
                f"{node.name} adds {bias} to {product.name}, so the product can add it as a bias"
            )
            return node.rewrite(fused, reason)
    return refusal


def _as_activation(node: Match) -> tuple[Value, str, dict[str, Any]] | None:
    """The operand, the activation's name and its attributes."""
    if node.op in (ops.Maximum, ops.Minimum):
        bound, name = (0, "relu") if node.op is ops.Maximum else (6, "relu6")
        for x, limit in (node.inputs, node.inputs[::-1]):
            if x.op in _PRODUCTS and x.shape == node.shape and limit.fill == bound:
                follows = _activation_of(x) == ("linear" if bound == 0 else "relu")
                return (x, name, {}) if follows and not np.signbit(limit.fill) else None  # type: ignore[arg-type]
        return None
    x = node.inputs[0]
    if x.op not in _PRODUCTS or _activation_of(x) != "linear":
        return None
    if node.op is ops.LeakyRelu:
        return x, "leaky_relu", dict(node.attrs)
    names = [
        name for name, entry in ops.ACTIVATIONS.items() if entry == (node.op, dict(node.attrs))
    ]
    return x, names[0], {}


@rule(
    *_ACTIVATION_OPS,
    ops.Maximum,
    ops.Minimum,
    pass_name="matmul_fusion",
    example=lambda x: np.maximum(x @ x.T, 0),
)
def fuse_activation(node: Match) -> Outcome:
    """relu(MatMul(a, b))  ->  FusedMatMul(a, b, activation="relu"), and other activations."""
    if not (found := _as_activation(node)):
        return None
    product, name, attrs = found
    if use := node.other_use(product):
        return node.refuse(f"{use}, so the fusion ends there")
    fused = ops.FusedMatMul(*product.inputs, **{**product.attrs, "activation": name, **attrs})
    reason = f"Only {node.name} reads {product.name}, so the product can apply {name} before it is stored"
    return node.rewrite(fused, reason)
