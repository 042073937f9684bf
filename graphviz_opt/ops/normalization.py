"""Normalizations of tensors laid out as (batch, channels, *space)."""

import functools
import operator
from typing import Any

from graphviz_opt.ir import Error, Op, Spec, Value, dims
from graphviz_opt.ir.spec import FLOATS, accumulator_dtype

from .arithmetic import Rsqrt, Square
from .define import common_dtype
from .indexing import Slice
from .nn import LayerNorm
from .padding import Pad
from .shape import ExpandDims
from .transcendental import Pow


def _infer_per_channel(x: Spec, *parameters: Spec, channel_axis: int = 1, **attrs: Any) -> Spec:
    channels = None if x.shape is None else x.shape[dims.axis_in(len(x.shape), channel_axis)]
    for spec in parameters:
        common_dtype(spec, accepts=FLOATS)
        if spec.shape is None or channels is None:
            continue
        if len(spec.shape) != 1 or dims.differ(spec.shape[0], channels):
            raise Error(f"{spec} does not have a number for each of {channels} channels")
    return Spec(x.shape, common_dtype(x, accepts=FLOATS))


def _per_channel(vector: Value, like: Value, channel_axis: int = 1) -> Value:
    rank = like.spec.rank or 0
    later = tuple(range(1, rank - dims.axis_in(rank, channel_axis)))
    return (ExpandDims(vector, axes=later) if later else vector).cast(like.dtype)


def _batch_norm(x: Value, *parameters: Value, epsilon: float, channel_axis: int = 1) -> Value:
    z = x.cast(accumulator_dtype(x.dtype))
    scale, bias, mean, variance = (_per_channel(item, z, channel_axis) for item in parameters)
    return ((z - mean) * (scale * Rsqrt(variance + epsilon)) + bias).cast(x.dtype)


# The inference form. Its operands are x, scale, bias, mean and variance, the last four being
# vectors of any float dtype.
BatchNorm = Op("BatchNorm", _infer_per_channel, expand=_batch_norm, normalizes=True)


def _instance_norm(x: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    return LayerNorm(x, _per_channel(scale, x), _per_channel(bias, x), axis=2, epsilon=epsilon)


InstanceNorm = Op("InstanceNorm", _infer_per_channel, expand=_instance_norm, normalizes=True)


def _infer_local_response_norm(x: Spec, size: int, **attrs: Any) -> Spec:
    if size < 1:
        raise Error(f"the size must be 1 or more, not {size}")
    return _infer_per_channel(x)


def _local_response_norm(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    z, channels = x.cast(accumulator_dtype(x.dtype)), x.spec.sizes[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = Pad(Square(z), pads=(before, after), axes=(1,))
    neighbours = (
        Slice(squares, starts=(start,), stops=(start + channels,), steps=(1,), axes=(1,))
        for start in range(before + after + 1)
    )
    power = functools.reduce(operator.add, neighbours) * (alpha / size)
    return (z / Pow(power + bias, beta)).cast(x.dtype)


# x / (bias + alpha * mean of the squares in `size` neighbouring channels) ** beta
LocalResponseNorm = Op(
    "LocalResponseNorm", _infer_local_response_norm, expand=_local_response_norm, normalizes=True
)
