"""Resampling, one axis at a time, as weighted sums of gathered neighbours."""

import functools
import math
from typing import Any

import numpy as np

from graphviz_opt.ir import Dim, Error, Op, Spec, Value, dims
from graphviz_opt.ir.spec import FLOATS, INT64, Array, accumulator_dtype

from .arithmetic import Add
from .define import common_dtype
from .indexing import Gather
from .state import Snapshot

# Where the result's element `i` lies in an axis that goes from `old` to `new` elements.
# Runtimes compute this in float32, whose rounding decides which neighbour is the nearest.
RESIZE_GRIDS: dict[str, Any] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5 if new > 1 else i * 0,
    "asymmetric": lambda i, scale, old, new: i / scale,
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
}
_TIE = 1e-6  # a place that is this close to halfway counts as halfway, as in ONNX Runtime
RESIZE_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5 - _TIE),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _scaled(size: Dim, scale: float) -> Dim | None:
    if not 0 < scale < math.inf:
        raise Error(f"a scale of {scale} is not a positive number")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    return dims.product([size, int(scale)]) if scale == int(scale) else None


def _infer_resize(x: Spec, mode: str, sizes: Any = None, scales: Any = None, **attrs: Any) -> Spec:
    dtype = x.dtype if mode == "nearest" else common_dtype(x, accepts=FLOATS)
    given = scales if sizes is None else sizes
    if x.shape is None or given is None:
        return Spec(sizes if x.rank is None else [None] * x.rank, dtype)
    if len(given) != len(x.shape):
        raise Error(f"{x} needs {len(x.shape)} sizes or scales, not {len(given)}")
    return Spec(map(_scaled, x.shape, scales) if sizes is None else sizes, dtype)


def _kernel(distance: Array, mode: str, a: float) -> Array:
    """The weight of a neighbour: a triangle, or Keys' cubic with the coefficient `a`."""
    if mode == "linear":
        return 1 - distance
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def _resample(x: Value, axis: int, places: Array, mode: str, rounding: str, cubic: float) -> Value:
    def at(indices: Array) -> Value:
        return Gather(x, np.clip(indices, 0, x.spec.sizes[axis] - 1).astype(INT64), axis=axis)

    if mode == "nearest":
        return at(RESIZE_ROUNDINGS[rounding](places))
    terms: list[Value] = []
    for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        neighbour = np.floor(places) + offset
        weights = _kernel(abs(places - neighbour), mode, cubic).astype(x.dtype)
        terms.append(at(neighbour) * weights.reshape(-1, *[1] * (len(x.spec.sizes) - axis - 1)))
    return functools.reduce(Add, terms)


def _resize(
    x: Value,
    mode: str,
    grid: str,
    sizes: Any = None,
    scales: Any = None,
    rounding: str = "round_prefer_floor",
    cubic: float = -0.75,
) -> Value:
    result = x if mode == "nearest" else x.cast(accumulator_dtype(x.dtype))
    target = _infer_resize(x.spec, mode, sizes, scales).sizes
    if target == x.shape:  # even if a scale is a little over 1
        return Snapshot(x)
    for axis, (old, new) in enumerate(zip(x.spec.sizes, target, strict=True)):
        scale = np.float32(scales[axis] if sizes is None else max(new, 1) / max(old, 1))
        if scale != 1:
            places = RESIZE_GRIDS[grid](np.arange(new, dtype=np.float32), scale, old, new)
            result = _resample(result, axis, places.astype(float), mode, rounding, cubic)
    return result.cast(x.dtype)


# Takes `sizes` or `scales`, with a number for each axis. `mode` is nearest, linear or cubic.
Resize = Op("Resize", _infer_resize, expand=_resize, spatial=True, needs_sizes=True)
