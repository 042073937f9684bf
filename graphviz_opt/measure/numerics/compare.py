"""Measures how far apart two results are. Whether that is too far is for `judge` to say."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphviz_opt.ir import Spec
from graphviz_opt.ir.spec import Array

ULP_BINS = ("0", "1", "2", "3-4", "5-8", "9-16", "17-64", "65-1k", "1k-1M", ">1M")
_BIN_TOPS = (0, 1, 2, 4, 8, 16, 64, 2**10, 2**20)


@dataclass(frozen=True, repr=False)
class Difference:
    """One output, before and after. Distances are the largest among the finite elements."""

    name: str
    size: int
    changed: int = 0  # elements whose bits differ
    absolute: float = 0.0
    relative: float = 0.0
    ulps: float = 0.0  # representable numbers between the two
    nans: int = 0  # elements that became NaN or stopped being NaN
    infinities: int = 0
    zero_signs: int = 0
    type_change: str | None = None
    error_before: float = 0.0  # against float64, as a share of the output's largest value
    error_after: float = 0.0
    histogram: tuple[int, ...] = (0,) * len(ULP_BINS)

    def __repr__(self) -> str:
        if self.type_change:
            return f"{self.name}: {self.type_change}"
        if not self.changed:
            return f"{self.name}: identical"
        counts = {"NaN": self.nans, "infinity": self.infinities, "sign of zero": self.zero_signs}
        special = "".join(f"; {kind} differs in {n}" for kind, n in counts.items() if n)
        return (
            f"{self.name}: {self.changed} of {self.size} elements differ, by up to"
            f" {self.absolute:.2g} ({self.relative:.2g} relative, {self.ulps:.3g} ULP){special}"
        )


def difference(name: str, before: Array, after: Array, reference: Array) -> Difference:
    if change := type_change(before, after):
        return Difference(name, before.size, before.size, type_change=change)
    where = changed_positions(before, after)
    old, new = before.ravel()[where], after.ravel()[where]
    finite = np.isfinite(old) & np.isfinite(new)
    ulps = np.where(finite, ulp_distance(old, new), np.inf)
    histogram = np.bincount(np.searchsorted(_BIN_TOPS, ulps), minlength=len(ULP_BINS))
    histogram[0] += before.size - where.size
    gaps, sizes = distance(old[finite], new[finite]), np.abs(old[finite].astype(float))
    error_before = _error(before, reference)
    with np.errstate(over="ignore"):
        relative = gaps[sizes > 0] / sizes[sizes > 0]
    return Difference(
        name,
        size=before.size,
        changed=where.size,
        absolute=float(gaps.max(initial=0)),
        relative=float(relative.max(initial=0)),
        ulps=float(ulps[finite].max(initial=0)),
        nans=int(np.count_nonzero(np.isnan(old) != np.isnan(new))),
        infinities=int(np.count_nonzero(np.isinf(old) | np.isinf(new))),
        zero_signs=int(np.count_nonzero((old == 0) & (new == 0))),
        error_before=error_before,
        error_after=_error(after, reference) if where.size else error_before,
        histogram=tuple(histogram.tolist()),
    )


def identical(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return a.keys() == b.keys() and not any(
        type_change(a[name], b[name]) or changed_positions(a[name], b[name]).size for name in a
    )


def type_change(before: Array, after: Array) -> str | None:
    old, new = Spec.of(before), Spec.of(after)
    return None if old == new else f"{old} became {new}"


def changed_positions(before: Array, after: Array) -> Array:
    """The flat positions at which the bits differ. Any NaN equals any NaN."""
    if before.dtype.kind != "f":
        return np.flatnonzero(before != after)
    differs = _bits(before) != _bits(after)
    if differs.any():
        differs &= ~(np.isnan(before) & np.isnan(after))
    return np.flatnonzero(differs)


def distance(a: Array, b: Array) -> Array:
    """|a - b| in float64, and 0 where either is not finite."""
    with np.errstate(all="ignore"):
        gaps = np.abs(np.subtract(a, b, dtype=float))
    return np.where(np.isfinite(a) & np.isfinite(b), gaps, 0)


def ulp_distance(a: Array, b: Array) -> Array:
    """How many steps from one float to the next lead from a to b. For integers, a step is 1."""
    if a.dtype.kind != "f":
        return np.maximum(distance(a, b), a != b)
    # Floats of one sign are ordered like their bit patterns.
    x, y = (_bits(np.abs(array)).astype(np.int64) for array in (a, b))
    return np.where(np.signbit(a) == np.signbit(b), np.abs(x - y), np.add(x, y, dtype=float))


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _error(array: Array, reference: Array) -> float:
    if array.shape != reference.shape:
        return 0.0
    largest = np.abs(reference.astype(float, copy=False))
    scale = np.max(largest, initial=0, where=np.isfinite(largest))
    return float(distance(array, reference).max(initial=0) / (scale or 1))
