"""Whether two runs gave the same answer. The time of a wrong answer is never shown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphviz_opt.ir import Graph, Node, Spec
from graphviz_opt.ir.spec import FLOATS, Array

_RELATIVE = {0: 0.0, 2: 3e-2, 4: 1e-3, 8: 1e-7}  # by the bytes of the narrowest float
_FLIPS = 1e-3
_ROUNDING_OPS = frozenset({"Floor", "Ceil", "Round", "Trunc", "Sign", "Mod", "FloorDiv"})
_CHUNK = 2**18


@dataclass(frozen=True)
class Tolerance:
    relative: float
    flips: float = 0.0  # the share of elements that rounding may push across a threshold

    @staticmethod
    def of(graph: Graph) -> Tolerance:
        dtypes = {tensor.spec.dtype for node in graph.nodes for tensor in node.outputs}
        narrowest = min((dtype.itemsize for dtype in FLOATS if dtype in dtypes), default=0)
        return Tolerance(_RELATIVE[narrowest], _FLIPS * any(map(_has_threshold, graph.nodes)))

    def disagreement(self, actual: Array, expected: Array) -> str | None:
        """How `actual` is wrong, or None if it is not."""
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"it is {Spec.of(actual)} instead of {Spec.of(expected)}"
        got, wanted = actual.ravel(), expected.ravel()
        wrong = np.empty(wanted.shape, bool)
        for start in range(0, wanted.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            wrong[part] = self._differs(got[part], wanted[part])
        count = np.count_nonzero(wrong)
        if count <= self.flips * wanted.size:
            return None
        first = wrong.argmax()
        return (
            f"{count:,} of {wanted.size:,} elements differ, such as {got[first]!s} instead of"
            f" {wanted[first]!s}"
        )

    def _differs(self, got: Array, wanted: Array) -> Array:
        if wanted.dtype.kind != "f":
            return got != wanted
        sample = np.abs(wanted[:: 1 + wanted.size // 1021]).astype(float)
        sample = sample[np.isfinite(sample) & (sample > 0)]
        # A sum that cancels is only as exact as its terms: small values get a typical margin.
        typical = float(np.quantile(sample, 0.4)) if sample.size else 0.0
        room = self.relative * max(typical, self.relative)
        with np.errstate(all="ignore"):
            return ~np.isclose(got, wanted, rtol=self.relative, atol=room, equal_nan=True)


def _has_threshold(node: Node) -> bool:
    """Whether the last bit of a float operand can change the node's result by a whole step."""
    if node.definition.shape_only or not any(t.spec.dtype in FLOATS for t in node.operands):
        return False
    return node.op in _ROUNDING_OPS or any(t.spec.dtype not in FLOATS for t in node.outputs)
