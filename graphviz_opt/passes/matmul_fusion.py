"""Applies a bias and an activation while a matrix product is still in registers."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import dims
from graphviz_opt.rewrite import Match, Outcome, rule

from .matching import ACTIVATION_ROOTS, activation_of, fuse_epilogue

_PRODUCTS = (ops.MatMul, ops.FusedMatMul)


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
        if activation_of(product) != "linear":
            continue
        if bias.shape != () and (product.shape is None or product.shape != node.shape):
            sure = bias.shape and product.shape and ops.enlarges(bias.shape, product.shape)
            refusal = node.refuse(
                f"Adding {bias.name} {dims.show(bias.shape)} {'would' if sure else 'might'} enlarge"
                f" the product {product.name} {dims.show(product.shape)}, so it is not a bias"
            )
        elif use := node.other_use(product):
            refusal = node.refuse(f"{use}, so the fusion ends there")
        else:
            fused = ops.FusedMatMul(*product.inputs, bias, **product.attrs)
            reason = f"{node.name} adds {bias} to the product {product.name}, so it is a bias"
            return node.rewrite(fused, reason)
    return refusal


@rule(*ACTIVATION_ROOTS, pass_name="matmul_fusion", example=lambda x: np.maximum(x @ x.T, 0))
def fuse_activation(node: Match) -> Outcome:
    """relu(MatMul(a, b))  ->  FusedMatMul(a, b, activation="relu"), and other activations."""
    return fuse_epilogue(node, _PRODUCTS, ops.FusedMatMul, "product")
