"""What NumPy lacks. Each function works on arrays and on traced values."""

import functools
import operator
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from . import ops
from .frontend.dispatch import lower, lowered
from .frontend.elementwise import result_type
from .frontend.randomness import new_stream
from .frontend.recording import current_recording
from .frontend.shaping import axes_of
from .frontend.snapshot import is_input
from .frontend.tracer import Tracer, lift, record, recording_of, unlisted
from .ir import Error, Value
from .ir.spec import FLOAT64, Array
from .run.jit import Jitted

__all__ = [
    "dropout",
    "erf",
    "fused_matmul",
    "gelu",
    "layer_norm",
    "relu",
    "sigmoid",
    "softmax",
    "zero_state",
]


def _also_on_arrays(traced: Callable[..., Array]) -> Callable[..., Array]:
    """Arrays go through the eager executor, so both kinds of call share one definition."""
    return Jitted(lambda *args: traced(*lowered(args)), mode="eager", passes=())


def _floats(*items: Any) -> list[Tracer]:
    dtype = result_type(*items)
    return [
        lift(recording_of(*items), item, dtype if dtype.kind == "f" else FLOAT64) for item in items
    ]


def _array(item: Any) -> Any:
    item = unlisted(lowered(item))
    if is_input(item):
        return item
    if isinstance(item, Value):
        raise Error("In a rule, build with gvo.ops rather than gvo.nn: ops.Relu(x), for example")
    try:
        array = np.asarray(item)
    except ValueError as error:
        raise Error(f"Expected an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"Expected an array, not {item!r}")
    return array


def _optional(item: Any) -> Any:
    return item if item is None or type(item) is int else _array(item)


def _axis(axis: Any) -> int:
    try:
        return operator.index(axis)
    except TypeError:
        raise Error(f"axis must be one integer, not {axis!r}") from None


_relu = _also_on_arrays(lambda x: record(ops.Relu, x))
_sigmoid = _also_on_arrays(lambda x: record(ops.Sigmoid, *_floats(x)))
_erf = _also_on_arrays(lambda x: record(ops.Erf, *_floats(x)))
_gelu = _also_on_arrays(lambda x, tanh: record(ops.Gelu, *_floats(x), approximate=tanh))
_softmax = _also_on_arrays(lambda x, axis: record(ops.Softmax, *_floats(x), axis=axis))


def relu(x: Array) -> Array:
    """max(x, 0). Its derivative at 0 is 0, where that of np.maximum(x, 0) is one half."""
    return _relu(_array(x))


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))"""
    return _sigmoid(_array(x))


def erf(x: Array) -> Array:
    """The error function."""
    return _erf(_array(x))


def gelu(x: Array, approximate: bool | str = False) -> Array:
    """x times the normal distribution function of x, or its tanh form if `approximate`."""
    if approximate not in (True, False, "tanh", "none"):
        raise Error(f"approximate must be True, False, 'tanh' or 'none', not {approximate!r}")
    return _gelu(_array(x), approximate in (True, "tanh"))


def softmax(x: Array, axis: int = -1) -> Array:
    """exp(x) / sum(exp(x)) along an axis, computed so that it does not overflow."""
    return _softmax(_array(x), _axis(axis))


@_also_on_arrays
def _layer_norm(x: Any, scale: Any, bias: Any, axis: int, epsilon: str) -> Array:
    parameters = [] if scale is None and bias is None else [1 if scale is None else scale]
    operands = _floats(x, *parameters, *([] if bias is None else [bias]))
    first = axes_of(operands[0].ndim, axis)[0] - operands[0].ndim
    return record(ops.LayerNorm, *operands, axis=first, epsilon=float(epsilon))


def layer_norm(
    x: Array, scale: Array = None, bias: Array = None, epsilon: Any = 1e-5, axis: int = -1
) -> Array:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over the axes from `axis` on."""
    if isinstance(epsilon := lower(epsilon), Tracer):
        axes = tuple(range(axis % x.ndim, x.ndim))
        result = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
        return result * (1 if scale is None else scale) + (0 if bias is None else bias)
    # As text, epsilon is fixed in the graph; a float argument would be a run-time input.
    return _layer_norm(
        _array(x), _optional(scale), _optional(bias), _axis(axis), repr(float(epsilon))
    )


@_also_on_arrays
def _fused_matmul(a: Any, b: Any, bias: Any, attrs: dict[str, Any], alpha: str) -> Array:
    given = [a, b] if bias is None else [a, b, bias]
    keeps_integers = attrs["activation"] in ("linear", "relu", "relu6")
    operands = (
        [lift(recording_of(*given), item, result_type(*given)) for item in given]
        if keeps_integers
        else _floats(*given)
    )
    leak = {"alpha": float(alpha)} if attrs["activation"] == "leaky_relu" else {}
    return record(ops.FusedMatMul, *operands, **{k: v for k, v in attrs.items() if v}, **leak)


def fused_matmul(
    a: Array,
    b: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    bias: Array = None,
    activation: str = "linear",
    alpha: float = ops.DEFAULT_LEAK,
) -> Array:
    """activation(a @ b + bias) as one node. The bias must broadcast to the product.

    The activations are linear, relu, relu6, leaky_relu (with slope `alpha` below 0), sigmoid, tanh,
    gelu and gelu_tanh.
    """
    activation = {"leakyrelu": "leaky_relu"}.get(activation, activation)
    attrs = {
        "transpose_a": bool(transpose_a),
        "transpose_b": bool(transpose_b),
        "activation": activation,
    }
    return _fused_matmul(_array(a), _array(b), _optional(bias), attrs, repr(float(alpha)))


@_also_on_arrays
def _dropout(x: Any, keep_prob: Any, seed: Any) -> Array:
    recording = recording_of(x, keep_prob, seed)
    if isinstance(keep_prob, Tracer):
        keep_prob = record(ops.CheckProbability, keep_prob)
    return record(ops.Dropout, *_floats(lift(recording, x)), keep_prob, seed)


def dropout(x: Array, keep_prob: Array, seed: Array = None) -> Array:
    """Keep each element with probability `keep_prob`, scaled by 1 / keep_prob, and zero the rest.

    The mask depends only on the seed and the element's position. Without a seed, each call
    draws a new mask. A `keep_prob` of 1 returns `x` itself.
    """
    if type(keep_prob) in (int, float) and keep_prob == 1:
        return x
    if type(keep_prob) in (int, float, np.ndarray) or issubclass(type(keep_prob), np.generic):
        if np.ndim(keep_prob) or not 0 < keep_prob <= 1:
            raise Error(f"keep_prob must be one number above 0 and at most 1, not {keep_prob}")
        if keep_prob == 1:
            return x
    if seed is None and (recording := current_recording.get()):
        seed = new_stream(recording, np.random.default_rng, (), {}).integers(2**63, dtype="uint64")
    seed = secrets.randbits(63) if seed is None else seed
    return _dropout(_array(x), keep_prob, np.uint64(seed % 2**64) if type(seed) is int else seed)


@functools.lru_cache(maxsize=64)
def _zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    zeros = np.zeros(shape, dtype)
    zeros.flags.writeable = False
    return zeros


def zero_state(like: Array, size: int) -> Array:
    """A recurrent cell's first state: `size` zeros for each row of `like`, in its dtype.

    For NumPy arrays it is built once for each batch size and dtype, and is read-only.
    """
    if type(like) is np.ndarray:
        return _zeros((len(like), size), like.dtype)
    return np.zeros_like(like, shape=(like.shape[0], size))
