"""Convolution, pooling and resampling on tensors laid out as (batch, channels, *space).

Both decompose, once shapes are static, into a view of all the windows. A convolution copies that
view into a matrix ("im2col") and multiplies it by the filters; a pooling reduces it. CPU kernels do
without the copy: see `loops/convolution.py`.

`strides` and `dilations` have a number for each spatial axis, and are all 1 if left out. `pads` is
what to add before each spatial axis and then after each, or "same_upper" or "same_lower", which
keep `ceil(size / stride)` positions and put an odd pad's extra element at the end or the start.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphviz_opt.ir import Dim, Error, Op, Spec, Value, dims
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import FLOATS, INT64, Array, accumulator_dtype

from .arithmetic import Add, Div
from .define import NUMBERS, common_dtype
from .indexing import Gather
from .linalg import ACTIVATIONS, DEFAULT_LEAK, FusedMatMul, activate
from .padding import Pad
from .reduce import Max, Sum, extreme, reverse
from .shape import Reshape, Transpose, view
from .state import Snapshot

SAME_PADS = ("same_upper", "same_lower")
MOTION = ("strides", "dilations", "pads", "ceil_mode")  # the attributes that move a window


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    window: int
    stride: int
    dilation: int
    pads: tuple[int, int] | str
    ceil_mode: bool

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def margins(self, size: int) -> tuple[int, int]:
        if not isinstance(self.pads, str):
            return self.pads
        needed = max((-(-size // self.stride) - 1) * self.stride + self.reach - size, 0)
        half = needed // 2
        return (half, needed - half) if self.pads == "same_upper" else (needed - half, half)

    def count(self, size: int) -> int:
        before, after = self.margins(size)
        room = size + before + after - self.reach
        count = (-(-room // self.stride) if self.ceil_mode else room // self.stride) + 1
        if count < 0:
            raise Error(f"a window that spans {self.reach} does not fit an axis of size {size}")
        starts_in_padding = self.ceil_mode and (count - 1) * self.stride >= size + before
        return count - starts_in_padding

    def overhang(self, size: int) -> int:
        """How far the last window reaches past the padding, as it can under `ceil_mode`."""
        end = (self.count(size) - 1) * self.stride + self.reach
        return max(end - size - sum(self.margins(size)), 0)

    def positions(self, size: Dim) -> Dim | None:
        if isinstance(size, int):
            return self.count(size)
        keeps_size = isinstance(self.pads, str) or sum(self.pads) == self.reach - 1
        return size if self.stride == 1 and keeps_size else None


def sweeps_of(
    window: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Any = (),
    ceil_mode: bool = False,
) -> list[Sweep]:
    rank = len(window)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if isinstance(pads, str) and pads not in SAME_PADS:
        raise unknown_name("padding", pads, SAME_PADS)
    if len(strides) != rank or len(dilations) != rank:
        raise Error(f"{rank} spatial axes need as many strides and dilations")
    if any(number < 1 for number in (*window, *strides, *dilations)):
        raise Error("window sizes, strides and dilations must be 1 or more")
    if isinstance(pads, str):
        return [Sweep(*row, pads, False) for row in zip(window, strides, dilations, strict=True)]
    pads = pads or (0,) * (2 * rank)
    if len(pads) != 2 * rank or any(pad < 0 for pad in pads):
        raise Error(f"{rank} spatial axes need {2 * rank} pads of 0 or more, not {pads}")
    return [
        Sweep(window[i], strides[i], dilations[i], (pads[i], pads[rank + i]), ceil_mode)
        for i in range(rank)
    ]


def explicit_pads(space: Sequence[int], window: Sequence[int], **motion: Any) -> tuple[int, ...]:
    """`pads` as numbers, for an operand whose spatial axes have these sizes."""
    pairs = [s.margins(size) for s, size in zip(sweeps_of(window, **motion), space, strict=True)]
    return (*(before for before, _ in pairs), *(after for _, after in pairs))


def _positions(shape: dims.Shape, sweeps: Sequence[Sweep]) -> list[Dim | None]:
    space = shape[len(shape) - len(sweeps) :]
    return [sweep.positions(size) for sweep, size in zip(sweeps, space, strict=True)]


def _infer_windows(x: Spec, window: Sequence[int], **motion: Any) -> Spec:
    if x.shape is None:
        return Spec(None, x.dtype)
    if len(window) > len(x.shape):
        raise Error(f"{x} has fewer axes than the window {window}")
    positions = _positions(x.shape, sweeps_of(window, **motion))
    return Spec((*x.shape[: len(x.shape) - len(window)], *positions, *window), x.dtype)


def _windows(xp: Any, x: Array, window: Sequence[int], **motion: Any) -> Array:
    sweeps, kept = sweeps_of(window, **motion), len(x.shape) - len(window)
    steps = list(zip(sweeps, x.strides[kept:], strict=True))
    shape = (*x.shape[:kept], *_positions(x.shape, sweeps), *window)
    between = [sweep.stride * step for sweep, step in steps]
    within = [sweep.dilation * step for sweep, step in steps]
    return xp.lib.stride_tricks.as_strided(x, shape, (*x.strides[:kept], *between, *within))


# (..., *space) as (..., *positions, *window), with `strides` and `dilations`. The windows overlap
# in memory, so the view is never written to.
Windows = view("Windows", _infer_windows, _windows, None)


def _padded_windows(x: Value, sweeps: Sequence[Sweep], fill: Any = 0) -> Value:
    pairs = list(zip(sweeps, x.spec.sizes[2:], strict=True))
    before = [sweep.margins(size)[0] for sweep, size in pairs]
    after = [sweep.margins(size)[1] + sweep.overhang(size) for sweep, size in pairs]
    if any(before) or any(after):
        x = Pad(x, fill, pads=(0, 0, *before, 0, 0, *after))
    return Windows(
        x,
        window=tuple(sweep.window for sweep in sweeps),
        strides=tuple(sweep.stride for sweep in sweeps),
        dilations=tuple(sweep.dilation for sweep in sweeps),
    )


def _check_rank(x: Spec, spatial: int) -> None:
    if x.rank != spatial + 2 or spatial < 1:
        raise Error(f"{x} is not a batch of channels with {max(spatial, 1)} spatial axes")


def _infer_conv(
    x: Spec,
    filters: Spec,
    *bias: Spec,
    groups: int = 1,
    activation: str = "linear",
    alpha: float = DEFAULT_LEAK,
    channels_last: bool = False,
    **motion: Any,
) -> Spec:
    if activation not in ACTIVATIONS:
        raise unknown_name("activation", activation, ACTIVATIONS)
    dtype = common_dtype(x, filters, *bias, accepts=NUMBERS)
    rank = x.rank if filters.rank is None else filters.rank
    if rank is None:
        return Spec(None, dtype)
    shape, kernel = (
        Spec([None] * rank).shape if s.shape is None else s.shape for s in (x, filters)
    )
    assert shape is not None and kernel is not None
    _check_rank(Spec(shape, dtype), rank - 2)
    uneven = groups < 1 or (isinstance(kernel[0], int) and kernel[0] % groups)
    if uneven or dims.differ(shape[1], dims.product([kernel[1], groups])):
        raise Error(f"the filters {filters} do not fit {x} with groups={groups}")
    offsets = bias[0].shape if bias else None
    if offsets is not None and (len(offsets) != 1 or dims.differ(offsets[0], kernel[0])):
        raise Error(f"the bias {bias[0]} does not have a number for each of {kernel[0]} filters")
    if not dims.all_ints(kernel[2:]):
        return Spec((shape[0], kernel[0], *[None] * (rank - 2)), dtype)
    sweeps = sweeps_of(list(map(int, kernel[2:])), **motion)
    return Spec((shape[0], kernel[0], *_positions(shape, sweeps)), dtype)


def _conv(x: Value, filters: Value, *bias: Value, groups: int = 1, **attrs: Any) -> Value:
    epilogue = {key: attrs.pop(key) for key in ("activation", "alpha") if key in attrs}
    attrs.pop("channels_last", None)
    if len(bias) > 1:
        return activate(Conv(x, filters, bias[0], groups=groups, **attrs) + bias[1], **epilogue)
    count, depth, *window = filters.spec.sizes
    windows = _padded_windows(x, sweeps_of(window, **attrs))
    rank = len(window)
    batch, _, *positions = windows.spec.sizes[: 2 + rank]
    grouped = (groups,) if groups > 1 else ()
    patch = depth * math.prod(window)
    order = (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))
    columns = Reshape(
        Transpose(windows, perm=order), shape=(batch, *grouped, patch, math.prod(positions))
    )
    rows = Reshape(filters, shape=(*grouped, count // groups, patch))
    offsets = [Reshape(item, shape=(*grouped, count // groups, 1)) for item in bias]
    product = FusedMatMul(rows, columns, *offsets, **epilogue)
    return Reshape(product, shape=(batch, count, *positions))


# activation(convolution + bias + residual). The filters are (count, channels / groups, *window).
# The bias, of shape (count,), is optional, and so is the residual, which is shaped like the result.
# `channels_last` is how CPU kernels lay the result out in memory.
Conv: Op = Op(
    "Conv",
    _infer_conv,
    expand=_conv,
    flops=lambda inputs, output, **attrs: 2 * math.prod(inputs[1][1:]) * math.prod(output),
    contracts=True,
    spatial=True,
    needs_sizes=True,
)


def _pooling(name: str, expand: Any, accepts: Any) -> Op:
    def infer(x: Spec, window: Sequence[int], count_pads: bool = False, **motion: Any) -> Spec:
        dtype, sweeps = common_dtype(x, accepts=accepts), sweeps_of(window, **motion)
        if x.shape is None:
            return Spec([None] * (len(window) + 2), dtype)
        _check_rank(x, len(window))
        return Spec((*x.shape[:2], *_positions(x.shape, sweeps)), dtype)

    def flops(inputs: Any, output: Sequence[int], window: Sequence[int], **attrs: Any) -> int:
        return math.prod(window) * math.prod(output)

    return Op(name, infer, expand=expand, flops=flops, spatial=True, needs_sizes=True)


def _max_pool(x: Value, window: Sequence[int], **motion: Any) -> Value:
    windows = _padded_windows(x, sweeps_of(window, **motion), extreme(x.dtype, highest=False))
    return Max(windows, axes=tuple(range(-len(window), 0)))


def _covered(sweep: Sweep, size: int, count_pads: bool) -> Array:
    """How many elements of each window along one axis count towards its average."""
    before, after = sweep.margins(size)
    starts = np.arange(sweep.count(size)) * sweep.stride - before
    places = starts[:, None] + np.arange(sweep.window) * sweep.dilation
    first, end = (-before, size + after) if count_pads else (0, size)
    return ((places >= first) & (places < end)).sum(axis=1)


def _avg_pool(x: Value, window: Sequence[int], count_pads: bool = False, **motion: Any) -> Value:
    sweeps = sweeps_of(window, **motion)
    windows = _padded_windows(x, sweeps).cast(accumulator_dtype(x.dtype))
    covered = [_covered(s, n, count_pads) for s, n in zip(sweeps, x.spec.sizes[2:], strict=True)]
    counts: Array = np.maximum(functools.reduce(np.multiply.outer, covered), 1)
    totals = Sum(windows, axes=tuple(range(-len(window), 0)))
    return Div(totals, counts.astype(windows.dtype)).cast(x.dtype)


# `window` is the size on each spatial axis. With `ceil_mode`, a last window may hang over the end.
MaxPool = _pooling("MaxPool", _max_pool, NUMBERS)
# Padding is left out of each average, unless `count_pads` is set.
AvgPool = _pooling("AvgPool", _avg_pool, FLOATS)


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
    window: Sequence[Any], strides: Any = (), dilations: Any = (), pads: Any = (), extra: Any = ()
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
