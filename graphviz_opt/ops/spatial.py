"""Convolution and pooling on tensors laid out as (batch, channels, *space).

Both decompose, once shapes are static, into a view of all the windows. A convolution copies that
view into a matrix ("im2col") and multiplies it by the filters; a pooling reduces it.

`strides` and `dilations` have a number for each spatial axis, and are all 1 if left out. `pads` is
what to add before each spatial axis and then after each, or "same_upper" or "same_lower", which
keep `ceil(size / stride)` positions and put an odd pad's extra element at the end or the start.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphviz_opt.ir import Dim, Error, Op, Spec, Value, dims
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import FLOATS, Array, accumulator_dtype

from .arithmetic import Div
from .define import NUMBERS, common_dtype
from .linalg import ACTIVATIONS, DEFAULT_LEAK, FusedMatMul
from .padding import Pad
from .reduce import Max, Sum, extreme
from .shape import Reshape, Transpose, view

SAME_PADS = ("same_upper", "same_lower")


@dataclass(frozen=True)
class _Sweep:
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


def _sweeps(
    window: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Any = (),
    ceil_mode: bool = False,
) -> list[_Sweep]:
    rank = len(window)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if isinstance(pads, str) and pads not in SAME_PADS:
        raise unknown_name("padding", pads, SAME_PADS)
    if len(strides) != rank or len(dilations) != rank:
        raise Error(f"{rank} spatial axes need as many strides and dilations")
    if any(number < 1 for number in (*window, *strides, *dilations)):
        raise Error("window sizes, strides and dilations must be 1 or more")
    if isinstance(pads, str):
        return [_Sweep(*row, pads, False) for row in zip(window, strides, dilations, strict=True)]
    pads = pads or (0,) * (2 * rank)
    if len(pads) != 2 * rank or any(pad < 0 for pad in pads):
        raise Error(f"{rank} spatial axes need {2 * rank} pads of 0 or more, not {pads}")
    return [
        _Sweep(window[i], strides[i], dilations[i], (pads[i], pads[rank + i]), ceil_mode)
        for i in range(rank)
    ]


def explicit_pads(space: Sequence[int], window: Sequence[int], **motion: Any) -> tuple[int, ...]:
    """`pads` as numbers, for an operand whose spatial axes have these sizes."""
    pairs = [s.margins(size) for s, size in zip(_sweeps(window, **motion), space, strict=True)]
    return (*(before for before, _ in pairs), *(after for _, after in pairs))


def _positions(shape: dims.Shape, sweeps: Sequence[_Sweep]) -> list[Dim | None]:
    space = shape[len(shape) - len(sweeps) :]
    return [sweep.positions(size) for sweep, size in zip(sweeps, space, strict=True)]


def _infer_windows(x: Spec, window: Sequence[int], **motion: Any) -> Spec:
    if x.shape is None:
        return Spec(None, x.dtype)
    if len(window) > len(x.shape):
        raise Error(f"{x} has fewer axes than the window {window}")
    positions = _positions(x.shape, _sweeps(window, **motion))
    return Spec((*x.shape[: len(x.shape) - len(window)], *positions, *window), x.dtype)


def _windows(xp: Any, x: Array, window: Sequence[int], **motion: Any) -> Array:
    sweeps, kept = _sweeps(window, **motion), len(x.shape) - len(window)
    steps = list(zip(sweeps, x.strides[kept:], strict=True))
    shape = (*x.shape[:kept], *_positions(x.shape, sweeps), *window)
    between = [sweep.stride * step for sweep, step in steps]
    within = [sweep.dilation * step for sweep, step in steps]
    return xp.lib.stride_tricks.as_strided(x, shape, (*x.strides[:kept], *between, *within))


# (..., *space) as (..., *positions, *window), with `strides` and `dilations`. The windows overlap
# in memory, so the view is never written to.
Windows = view("Windows", _infer_windows, _windows, None)


def _padded_windows(x: Value, sweeps: Sequence[_Sweep], fill: Any = 0) -> Value:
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
    sweeps = _sweeps(list(map(int, kernel[2:])), **motion)
    return Spec((shape[0], kernel[0], *_positions(shape, sweeps)), dtype)


def _conv(x: Value, filters: Value, *bias: Value, groups: int = 1, **attrs: Any) -> Value:
    epilogue = {key: attrs.pop(key) for key in ("activation", "alpha") if key in attrs}
    count, depth, *window = filters.spec.sizes
    windows = _padded_windows(x, _sweeps(window, **attrs))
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


# activation(convolution + bias). The filters are (count, channels / groups, *window), and the
# bias, which is optional, is (count,).
Conv = Op(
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
        dtype, sweeps = common_dtype(x, accepts=accepts), _sweeps(window, **motion)
        if x.shape is None:
            return Spec([None] * (len(window) + 2), dtype)
        _check_rank(x, len(window))
        return Spec((*x.shape[:2], *_positions(x.shape, sweeps)), dtype)

    def flops(inputs: Any, output: Sequence[int], window: Sequence[int], **attrs: Any) -> int:
        return math.prod(window) * math.prod(output)

    return Op(name, infer, expand=expand, flops=flops, spatial=True, needs_sizes=True)


def _max_pool(x: Value, window: Sequence[int], **motion: Any) -> Value:
    windows = _padded_windows(x, _sweeps(window, **motion), extreme(x.dtype, highest=False))
    return Max(windows, axes=tuple(range(-len(window), 0)))


def _covered(sweep: _Sweep, size: int, count_pads: bool) -> Array:
    """How many elements of each window along one axis count towards its average."""
    before, after = sweep.margins(size)
    starts = np.arange(sweep.count(size)) * sweep.stride - before
    places = starts[:, None] + np.arange(sweep.window) * sweep.dilation
    first, end = (-before, size + after) if count_pads else (0, size)
    return ((places >= first) & (places < end)).sum(axis=1)


def _avg_pool(x: Value, window: Sequence[int], count_pads: bool = False, **motion: Any) -> Value:
    sweeps = _sweeps(window, **motion)
    windows = _padded_windows(x, sweeps).cast(accumulator_dtype(x.dtype))
    covered = [_covered(s, n, count_pads) for s, n in zip(sweeps, x.spec.sizes[2:], strict=True)]
    counts: Array = np.maximum(functools.reduce(np.multiply.outer, covered), 1)
    totals = Sum(windows, axes=tuple(range(-len(window), 0)))
    return Div(totals, counts.astype(windows.dtype)).cast(x.dtype)


# `window` is the size on each spatial axis. With `ceil_mode`, a last window may hang over the end.
MaxPool = _pooling("MaxPool", _max_pool, NUMBERS)
# Padding is left out of each average, unless `count_pads` is set.
AvgPool = _pooling("AvgPool", _avg_pool, FLOATS)
