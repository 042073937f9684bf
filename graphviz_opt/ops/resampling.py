"""Ops that change an image's resolution. Their decompositions need static shapes."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt.ir import Dim, Error, Op, Spec, Value, dims
from graphviz_opt.ir.spec import FLOATS, INT64, Array, accumulator_dtype

from .arithmetic import Add
from .define import common_dtype
from .indexing import Gather
from .padding import Pad
from .reduce import reverse
from .shape import Reshape, Transpose
from .spatial import Conv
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


def _spreads(
    window: Sequence[Any],
    strides: Any = (),
    dilations: Any = (),
    pads: Any = (),
    extra: Any = (),
) -> list[tuple[int, int, int, int]]:
    """For each spatial axis: stride, dilation, and the net amounts cut off before and after."""
    rank = len(window)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads, extra = pads or (0,) * 2 * rank, extra or (0,) * rank
    if {len(strides), len(dilations), len(extra), len(pads) / 2} != {rank}:
        raise Error(f"its strides, dilations and pads do not fit {rank} spatial axes")
    if any(step < 1 for step in (*strides, *dilations)):
        raise Error("strides and dilations must be 1 or more")
    return [(strides[i], dilations[i], pads[i], pads[rank + i] - extra[i]) for i in range(rank)]


def _infer_conv_transpose(
    x: Spec, filters: Spec, *bias: Spec, groups: int = 1, **motion: Any
) -> Spec:
    dtype = common_dtype(x, filters, *bias, accepts=FLOATS)
    if x.shape is None or filters.shape is None:
        return Spec(None, dtype)
    fits = x.rank == filters.rank and len(x.shape) > 2 and groups > 0
    if not fits or dims.differ(x.shape[1], filters.shape[0]):
        raise Error(f"the filters {filters} do not fit {x} with groups={groups}")
    window = filters.shape[2:]
    space = [
        (size - 1) * stride + (span - 1) * dilation + 1 - before - after
        if isinstance(size, int) and isinstance(span, int)
        else None
        for size, span, (stride, dilation, before, after) in zip(
            x.shape[2:], window, _spreads(window, **motion), strict=True
        )
    ]
    return Spec((x.shape[0], dims.product([filters.shape[1], groups]), *space), dtype)


def _conv_transpose(
    x: Value, filters: Value, *bias: Value, groups: int = 1, **motion: Any
) -> Value:
    """A convolution, with the filters turned round, of the operand with zeros spread through it."""
    batch, channels, *space = x.spec.sizes
    _, count, *window = filters.spec.sizes
    strides, dilations, befores, afters = zip(*_spreads(window, **motion), strict=True)
    x = Reshape(x, shape=(batch, channels, *(n for size in space for n in (size, 1))))
    gaps = (*[0] * len(space), *(stride - 1 for stride in strides))
    x = Pad(x, pads=gaps, axes=tuple(range(3, 2 + 2 * len(space), 2)))
    x = Reshape(x, shape=(batch, channels, *map(operator.mul, space, strides)))
    reaches = [(span - 1) * dilation for span, dilation in zip(window, dilations, strict=True)]
    ends = (reach - cut - (n - 1) for reach, cut, n in zip(reaches, afters, strides, strict=True))
    axes = tuple(range(2, 2 + len(space)))
    x = Pad(x, pads=(*map(operator.sub, reaches, befores), *ends), axes=axes)
    filters = functools.reduce(reverse, axes, filters)
    filters = Reshape(filters, shape=(groups, channels // groups, count, math.prod(window)))
    filters = Transpose(filters, perm=(0, 2, 1, 3))
    filters = Reshape(filters, shape=(groups * count, channels // groups, *window))
    return Conv(x, filters, *bias, groups=groups, dilations=dilations)


# The transpose of Conv. The filters are (channels, count / groups, *window). `pads` are numbers,
# and are cut off the result; `extra` is added to the end of each of its spatial axes.
ConvTranspose = Op(
    "ConvTranspose",
    _infer_conv_transpose,
    expand=_conv_transpose,
    contracts=True,
    spatial=True,
    needs_sizes=True,
)
