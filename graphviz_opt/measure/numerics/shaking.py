"""Runs a graph with the noise that another order of summing would bring, to see what moves."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import numpy as np

from graphviz_opt.ir import Node
from graphviz_opt.ir.interpret import evaluate, expansion
from graphviz_opt.ir.spec import FLOAT16, FLOATS, Array

from .running import WRITTEN, Arrays, Runner

# Each of these is linear in its operands, so on their magnitudes it gives the sum of its terms'.
_LINEAR = {"Sum", "Mean", "MatMul", "Einsum", "Conv", "ConvTranspose", "AvgPool", "Resize"}
_SUMS = {
    *_LINEAR, "Prod", "Softmax", "LogSoftmax", "LayerNorm", "RMSNorm", "InstanceNorm",
    "LocalResponseNorm",
}  # fmt: skip
_EXACT_IN_KERNELS = {
    "Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Square", "Reciprocal", "Cast", "Where",
    "Maximum", "Minimum", "Relu", "Relu6", "Floor", "Ceil", "Round", "Trunc", "Sign", "CopySign",
}  # fmt: skip
NEAR, FAR = 1, 16  # in units of the dtype's epsilon

Choice = Callable[[Node], bool]


def sums(node: Node) -> bool:
    return node.op in _SUMS


def sums_and_functions(node: Node) -> bool:
    """What a generated kernel may round differently: it has its own exp, log and the like."""
    return sums(node) or (node.op.scalar is not None and node.op not in _EXACT_IN_KERNELS)


def all_arithmetic(node: Node) -> bool:
    return sums(node) or node.op.scalar is not None


class Shaken:
    """Called like a `Runner`. `reach` is the size of the noise, and its sign the direction.

    `seen` collects what the chosen nodes give. One that gives something `spared` gets no noise.
    """

    def __init__(
        self, runner: Runner, is_shaken: Choice, seed: int = 0, reach: int = 0, spared: Any = ()
    ) -> None:
        self.runner, self.is_shaken, self.reach, self.spared = runner, is_shaken, reach, spared
        self.seen: set[bytes] = set()
        self.generator = np.random.default_rng(seed)

    def __call__(self, inputs: Arrays) -> Arrays:
        graph = self.runner.graph
        own = {node.name: inputs.get(node.name, node.attrs.get("default")) for node in graph.inputs}
        written = {name: own[name].copy(order="K") for name in self.runner.written}
        with np.errstate(all="ignore"):
            results = graph.walk((own | written).values(), self._evaluate)
        named = {out.name: array for out, array in zip(graph.outputs, results, strict=True)}
        return named | {name + WRITTEN: array for name, array in written.items()}

    def _evaluate(self, node: Node, operands: list[Array]) -> list[Array]:
        if node.op.inlines or node.op == "FusedMatMul":
            return (node.regions or [expansion(node)])[0].walk(operands, self._evaluate)
        results = evaluate(node, operands, np)
        if not self.is_shaken(node) or results[0].dtype not in FLOATS:
            return results
        result = results[0]
        self.seen.add(digest := sha256(result.tobytes()).digest())
        if not self.reach or digest in self.spared:
            return results
        sizes = terms = np.abs(result)
        if node.op in _LINEAR:
            terms = evaluate(node, [np.abs(x) if x.dtype in FLOATS else x for x in operands], np)[0]
            # Roundings partly cancel, and float16 is summed in float32.
            sizes = np.fmax(sizes, terms * (2**-13 if result.dtype == FLOAT16 else 0.5))
        if self.is_shaken is sums and result.dtype != FLOAT16:
            sizes = np.where(_is_exact(terms), 0, sizes)
        reach = np.clip(self.reach, -2, 2) if result.dtype == FLOAT16 else self.reach
        signs = self.generator.integers(0, 2, result.shape, np.int8) * 2 - 1
        moved = (result + sizes * (signs * reach * np.finfo(result.dtype).eps)).astype(result.dtype)
        return [np.where(np.isfinite(moved) & (sizes > 0), moved, result), *results[1:]]


def _is_exact(totals: Array) -> Array:
    """A sum with bits to spare is the same in any order. Among many, a few have some by chance."""
    bits, width = totals.view(f"u{totals.itemsize}"), np.finfo(totals.dtype).nmant
    roundish = bits % 2 ** (width // 2) == 0
    is_chance = np.count_nonzero(roundish & (totals > 0)) < totals.size / 20
    return bits % 2 ** (width - 4) == 0 if is_chance else roundish
