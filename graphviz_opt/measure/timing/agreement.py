"""Whether two runs gave the same answer, where no graph can say what rounding may do."""

from dataclasses import dataclass

import numpy as np

from graphviz_opt.ir import Spec
from graphviz_opt.ir.spec import Array

_CHUNK = 2**18


@dataclass(frozen=True)
class Tolerance:
    relative: float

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
        if not count:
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
