"""Matrix products, convolution, pooling, normalization, reductions and scans.

Our spatial ops take (batch, channels, *space), so TensorFlow's usual layout, with the channels
last, is transposed on the way in and out. The passes cancel the transposes that meet.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.formats.importing import Unsupported
from graphviz_opt.ir import Error, Op, Value, dims
from graphviz_opt.ir.spec import FLOAT32, INT64
from graphviz_opt.ops.indexing import AFTER_LAST, BEFORE_FIRST
from graphviz_opt.ops.linalg import matmul

from . import sizes
from .context import Context, Converter, is_integer


def _matmul(ctx: Context, a: Value, b: Value) -> Value:
    if {a.spec.rank, b.spec.rank} - {2, None}:
        raise Error(f"it multiplies two matrices, not {a.spec} and {b.spec}")
    return matmul(a, b, ctx.attr("transpose_a", False), ctx.attr("transpose_b", False))


def _batch_matmul(ctx: Context, a: Value, b: Value) -> Value:
    if "Tout" in ctx.record.attrs:
        a, b = a.cast(ctx.dtype("Tout")), b.cast(ctx.dtype("Tout"))
    return matmul(a, b, ctx.attr("adj_x", False), ctx.attr("adj_y", False))


def _has_channels_first(ctx: Context) -> bool:
    return ctx.choice("data_format", "NHWC", "NDHWC", "NCHW", "NCDHW").startswith("NC")


def _bias_add(ctx: Context, x: Value, bias: Value) -> Value:
    if _has_channels_first(ctx):
        bias = sizes.with_trailing_axes(bias, sizes.rank_of(x) - 2)
    return x + bias


class _DataFormat:
    """Where one node keeps its channels, and how its window moves."""

    def __init__(self, ctx: Context, spatial_rank: int) -> None:
        self.ctx, self.rank = ctx, spatial_rank + 2
        self.channels_first = _has_channels_first(ctx)
        self.space = range(2, self.rank) if self.channels_first else range(1, self.rank - 1)

    def enter(self, x: Value) -> Value:
        return x if self.channels_first else ops.Transpose(x, perm=(0, self.rank - 1, *self.space))

    def leave(self, x: Value) -> Value:
        return x if self.channels_first else ops.Transpose(x, perm=(0, *range(2, self.rank), 1))

    def spatial(self, numbers: Sequence[int], neutral: int = 1) -> tuple[int, ...]:
        """The spatial part of an attribute that has a number for every axis."""
        if len(numbers) != self.rank:
            raise Error(f"{list(numbers)} does not have a number for each of {self.rank} axes")
        if any(n != neutral for axis, n in enumerate(numbers) if axis not in self.space):
            raise Unsupported  # the window also moves across the batch or the channels
        return tuple(numbers[axis] for axis in self.space)

    def window_attrs(self) -> dict[str, Any]:
        window_attrs: dict[str, Any] = {}
        for name in ("strides", "dilations"):
            numbers = self.spatial(self.ctx.attr(name, (1,) * self.rank))
            if set(numbers) != {1}:
                window_attrs[name] = numbers
        padding = self.ctx.choice("padding", "VALID", "SAME", "EXPLICIT")
        if padding == "SAME":
            window_attrs["pads"] = "same_upper"
        elif padding == "EXPLICIT":
            pads: tuple[int, ...] = self.ctx.attr("explicit_paddings", ())
            window_attrs["pads"] = self.spatial(pads[::2], 0) + self.spatial(pads[1::2], 0)
        return window_attrs


def _convolve(layout: _DataFormat, x: Value, filters: Value, groups: int | None = None) -> Value:
    """TensorFlow's filters are (*window, channels / groups, count)."""
    rank = layout.rank
    x = layout.enter(x)
    filters = ops.Transpose(filters, perm=(rank - 1, rank - 2, *range(rank - 2)))
    if groups is None:
        channels, depth = sizes.size_along(x, 1), sizes.size_along(filters, 1)
        is_static = isinstance(channels, int) and isinstance(depth, int) and depth > 0
        groups = channels // depth if is_static else 1
    grouping = {} if groups == 1 else {"groups": groups}
    return layout.leave(ops.Conv(x, filters, **grouping, **layout.window_attrs()))


def _convolution(spatial_rank: int) -> Converter:
    return lambda ctx, x, filters: _convolve(_DataFormat(ctx, spatial_rank), x, filters)


def _depthwise_convolution(ctx: Context, x: Value, filters: Value) -> Value:
    """Filters of (height, width, channels, multiplier) are a group for each channel."""
    if filters.spec.rank not in (4, None):
        raise Error(f"the filters must have 4 axes, and are {filters.spec}")
    height, width, channels, multiplier = (sizes.size_along(filters, axis) for axis in range(4))
    layout = _DataFormat(ctx, 2)
    if not isinstance(channels, int):
        channels = sizes.static(sizes.size_along(layout.enter(x), 1))
    grouped = ops.Reshape(filters, shape=sizes.packed([height, width, 1, channels * multiplier]))
    return _convolve(layout, x, grouped, channels)


def _pool(ctx: Context, op: Op, spatial_rank: int, x: Value) -> Value:
    layout = _DataFormat(ctx, spatial_rank)
    window = layout.spatial(ctx.attr("ksize", ()))
    return layout.leave(op(layout.enter(x), window=window, **layout.window_attrs()))


def _batch_norm(
    ctx: Context, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> Sequence[Value]:
    """The result; the updated mean and variance; and the mean and variance that were used."""
    channel_axis = 1 if _has_channels_first(ctx) else -1
    updated = [mean, variance]
    if is_training := ctx.attr("is_training", True):
        mean, variance, unbiased = _batch_statistics(ctx, x.cast(scale.dtype or FLOAT32))
        weight = ctx.attr("exponential_avg_factor", 1.0)
        updated = [
            new if weight == 1 else old.cast(new.dtype) * (1 - weight) + new * weight
            for old, new in zip(updated, [mean, unbiased], strict=True)
        ]
    epsilon = ctx.attr("epsilon", 1e-4)
    y = ops.BatchNorm(x, scale, offset, mean, variance, epsilon=epsilon, channel_axis=channel_axis)
    # The sixth output is scratch space for a GPU, and a lone zero on a CPU.
    outputs = [y, *updated, mean, variance, mean.lift(0)]
    return outputs[: max(ctx.outputs_read, 3 if is_training else 1)]


def _batch_statistics(ctx: Context, x: Value) -> tuple[Value, Value, Value]:
    """Each channel's mean, its variance, and its variance with Bessel's correction."""
    layout = _DataFormat(ctx, 3 if "D" in ctx.attr("data_format", "") else 2)
    axes = (0, *layout.space)
    mean = ops.Mean(x, axes=axes)
    centred = x - sizes.with_trailing_axes(mean, len(layout.space) if layout.channels_first else 0)
    variance = ops.Mean(ops.Square(centred), axes=axes)
    count = sizes.product([sizes.size_along(x, axis) for axis in axes])
    freedom = sizes.choose(count > 1, count - 1, 1)
    return mean, variance, variance * (sizes.as_value(count, x) / sizes.as_value(freedom, x))


def _over(ctx: Context, x: Value, indices: Value) -> dict[str, Any]:
    axes = sizes.flat(indices)
    if isinstance(axes, tuple):  # older versions let an axis be listed twice
        rank = x.spec.rank
        axes = tuple(dict.fromkeys(a if rank is None else dims.axis_in(rank, a) for a in axes))
    return {"axes": axes, "keepdims": ctx.attr("keep_dims", False)}


def _reduction(op: Op) -> Converter:
    return lambda ctx, x, indices: op(x, **_over(ctx, x, indices))


def _sum(ctx: Context, x: Value, indices: Value) -> Value:
    over = _over(ctx, x, indices)
    may_have_no_axes = over["axes"] == () or isinstance(over["axes"], Value)
    return ops.Sum(x, **over, passthrough=True) if may_have_no_axes else ops.Sum(x, **over)


def _mean(ctx: Context, x: Value, indices: Value) -> Value:
    over = _over(ctx, x, indices)
    if not is_integer(x):
        return ops.Mean(x, **over)
    # The mean of integers is summed in 64 bits and rounded towards zero.
    total = ops.Sum(x if x.dtype == np.uint64 else x.cast(INT64), **over)
    axes = over["axes"] if isinstance(over["axes"], Value) else np.array(over["axes"], INT64)
    count = sizes.scalar(ops.Prod(ops.Gather(ops.Shape(x), axes, axis=0), axes=(0,)))
    return ops.TruncDiv(total, sizes.as_value(count, total)).cast(x.dtype)


def _position(op: Op) -> Converter:
    def convert(ctx: Context, x: Value, axis: Value) -> Value:
        return op(x, axis=sizes.scalar(axis)).cast(ctx.dtype("output_type", "int64"))

    return convert


def _cumsum(ctx: Context, x: Value, index: Value) -> Value:
    axis, reverse = sizes.scalar(index), ctx.attr("reverse", False)
    if isinstance(axis, int) and x.spec.rank is not None:
        dims.axis_in(x.spec.rank, axis)

    def part(of: Value, start: int, stop: int, step: int = 1) -> Value:
        return ops.Slice(
            of, starts=(start,), stops=(stop,), steps=(step,), axes=sizes.packed([axis])
        )

    result = ops.CumSum(part(x, AFTER_LAST, BEFORE_FIRST, -1) if reverse else x, axis=axis)
    if ctx.attr("exclusive", False):  # shifted, since subtracting x would round and make NaN
        zero = ops.FullLike(part(result, 0, 1), value=0, dtype=ctx.dtype("T"))
        result = ops.Concat(zero, part(result, 0, -1), axis=axis)
    return part(result, AFTER_LAST, BEFORE_FIRST, -1) if reverse else result


TABLE: dict[str, Converter] = {
    "MatMul": _matmul,
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV2": _batch_matmul,
    "BatchMatMulV3": _batch_matmul,
    "BiasAdd": _bias_add,
    "BiasAddV1": _bias_add,
    "Softmax": lambda ctx, x: ops.Softmax(x, axis=-1),
    "LogSoftmax": lambda ctx, x: ops.LogSoftmax(x, axis=-1),
    "Conv2D": _convolution(2),
    "Conv3D": _convolution(3),
    "DepthwiseConv2dNative": _depthwise_convolution,
    "MaxPool": lambda ctx, x: _pool(ctx, ops.MaxPool, 2, x),
    "MaxPool3D": lambda ctx, x: _pool(ctx, ops.MaxPool, 3, x),
    "AvgPool": lambda ctx, x: _pool(ctx, ops.AvgPool, 2, x),
    "AvgPool3D": lambda ctx, x: _pool(ctx, ops.AvgPool, 3, x),
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "Sum": _sum,
    "Mean": _mean,
    "Prod": _reduction(ops.Prod),
    "Max": _reduction(ops.Max),
    "Min": _reduction(ops.Min),
    "All": _reduction(ops.All),
    "Any": _reduction(ops.Any_),
    "ArgMax": _position(ops.ArgMax),
    "ArgMin": _position(ops.ArgMin),
    "Cumsum": _cumsum,
}
