"""Layers that are defined by their decomposition, which is how they run and are differentiated."""

from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Op, Spec, Value, dims
from graphviz_opt.ir.spec import FLOAT32, FLOATS, INTEGERS, Array, accumulator_dtype

from .arithmetic import Reciprocal, Rsqrt
from .define import common_dtype, same_type
from .logic import Equal, Where
from .reduce import Max, Mean, Sum
from .shape import Positions
from .transcendental import Exp, Log1p

_UINT32, _UINT64 = np.dtype("uint32"), np.dtype("uint64")


def _infer_layer(x: Spec, *parameters: Spec, axis: int, **attrs: Any) -> Spec:
    if x.rank is not None:
        dims.axis_in(x.rank, axis)
    shape = dims.broadcast(x.shape, *(parameter.shape for parameter in parameters))
    return Spec(shape, common_dtype(x, *parameters, accepts=FLOATS))


def _shifted(x: Value, axis: int) -> Value:
    x = x.cast(accumulator_dtype(x.dtype))
    return x - Max(x, axes=(axis,), keepdims=True)


def _softmax(x: Value, axis: int) -> Value:
    weights = Exp(_shifted(x, axis))
    return (weights * Reciprocal(Sum(weights, axes=(axis,), keepdims=True))).cast(x.dtype)


def _log_softmax(x: Value, axis: int) -> Value:
    """The largest element adds 1 to the sum, which is kept apart so as not to swamp the others."""
    shifted, row = _shifted(x, axis), {"axes": (axis,), "keepdims": True}
    is_largest = Equal(shifted, 0)
    ties = Sum(is_largest.cast(shifted.dtype), **row) - 1
    others = Sum(Where(is_largest, 0, Exp(shifted)), **row)
    return (shifted - Log1p(others + ties)).cast(x.dtype)


Softmax = Op(
    "Softmax",
    _infer_layer,
    expand=_softmax,
    gradient=lambda g, y, x, axis: [y * (g - Sum(g * y, axes=(axis,), keepdims=True))],
    rowwise=True,
)
LogSoftmax = Op(
    "LogSoftmax",
    _infer_layer,
    expand=_log_softmax,
    gradient=lambda g, y, x, axis: [g - Exp(y) * Sum(g, axes=(axis,), keepdims=True)],
    rowwise=True,
)


def _layer_norm(x: Value, *parameters: Value, axis: int, epsilon: float) -> Value:
    axes = tuple(range(axis, 0 if axis < 0 else x.spec.rank or 0))
    centred = x.cast(accumulator_dtype(x.dtype))
    centred = centred - Mean(centred, axes=axes, keepdims=True)
    variance = Mean(centred * centred, axes=axes, keepdims=True)
    result = (centred * Rsqrt(variance + epsilon)).cast(x.dtype)
    result = result * parameters[0] if parameters else result
    return result + parameters[1] if len(parameters) > 1 else result


# Normalizes over every axis from `axis` on. A scale may follow the operand, and then a bias.
LayerNorm = Op("LayerNorm", _infer_layer, expand=_layer_norm, rowwise=True)


def _rms_norm(x: Value, *scale: Value, axis: int, epsilon: float) -> Value:
    axes = tuple(range(axis, 0 if axis < 0 else x.spec.rank or 0))
    z = x.cast(accumulator_dtype(x.dtype))
    result = (z * Rsqrt(Mean(z * z, axes=axes, keepdims=True) + epsilon)).cast(x.dtype)
    return result * scale[0] if scale else result


# LayerNorm without the centring and the bias.
RMSNorm = Op("RMSNorm", _infer_layer, expand=_rms_norm, rowwise=True)


def check_keep_probability(xp: Any, keep_prob: Array) -> Array:
    if not 0 < keep_prob <= 1:
        raise Error(f"keep_prob must be above 0 and at most 1, not {keep_prob}")
    return keep_prob.copy()


# Passes on a probability that is only known at run time, once it is seen to be in (0, 1].
CheckProbability = Op("CheckProbability", same_type, check_keep_probability, jumps="anywhere")


def _scramble(bits: Value) -> Value:
    """MurmurHash3's finalizer: each input bit flips about half of the output bits."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def _dropout(x: Value, keep_prob: Value, seed: Value) -> Value:
    """Each draw is a hash of the seed and the element's position, the same on every device."""
    seed = seed.cast(_UINT64)
    key = _scramble(_scramble((seed >> 32).cast(_UINT32) + 0x9E3779B9) ^ seed.cast(_UINT32))
    bits = _scramble(_scramble(Positions(x).cast(_UINT32) + key) ^ key)
    draw = (bits >> 8).cast(FLOAT32) * 2.0**-24
    scale = Reciprocal(keep_prob.cast(accumulator_dtype(x.dtype))).cast(x.dtype)
    return Where(draw < keep_prob.cast(FLOAT32), x * scale, 0)


def _infer_dropout(x: Spec, keep_prob: Spec, seed: Spec) -> Spec:
    if keep_prob.shape != () or seed.shape != () or seed.dtype not in INTEGERS:
        raise Error(f"keep_prob must be a scalar and seed an integer, not {keep_prob} and {seed}")
    return Spec(x.shape, common_dtype(x, accepts=FLOATS))


Dropout = Op("Dropout", _infer_dropout, expand=_dropout, pure=False, rowwise=True, jumps="anywhere")
