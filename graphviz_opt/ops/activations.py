"""Activation functions."""

import math
from collections.abc import Callable
from typing import Any

from graphviz_opt.ir import Op, Value
from graphviz_opt.ir.scalar import Expr, apply, literal, where
from graphviz_opt.ir.spec import FLOATS, Array, compute_dtype

from .define import NUMBERS, elementwise, primitive
from .logic import Where
from .transcendental import Erf, Exp, LogAddExp, erf

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def _activation(
    name: str, evaluate: Any, scalar: Any, gradient: Any, accepts: Any = FLOATS, **traits: Any
) -> Op:
    return elementwise(name, evaluate, accepts, scalar=scalar, gradient=gradient, **traits)


def _in_float32(scalar: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda x, **attrs: scalar(x.cast(compute_dtype(x.dtype)), **attrs).cast(x.dtype)


Relu = _activation(
    "Relu",
    lambda xp, x: xp.maximum(x, 0),
    lambda x: apply("Maximum", x, 0),
    lambda g, y, x: [Where(y > 0, g, 0)],
    NUMBERS,
    epilogue=True,
)
Relu6 = _activation(
    "Relu6",
    lambda xp, x: xp.minimum(xp.maximum(x, 0), 6),
    lambda x: apply("Minimum", apply("Maximum", x, 0), 6),
    lambda g, y, x: [Where((y > 0) & (y < 6), g, 0)],
    NUMBERS,
    epilogue=True,
)
LeakyRelu = _activation(
    "LeakyRelu",
    lambda xp, x, alpha: xp.where(x > 0, x, x * alpha),
    lambda x, alpha: where(x > 0, x, x * alpha),
    lambda g, y, x, alpha: [Where(x > 0, g, g * alpha)],
    epilogue=True,
)
Tanh: Op = _activation(
    "Tanh", "tanh", primitive("Tanh"), lambda g, y, x: [g * (1 - y * y)], epilogue=True
)


def _sigmoid_array(xp: Any, x: Array) -> Array:
    return (1 / (1 + xp.exp(-x.astype(compute_dtype(x.dtype), copy=False)))).astype(
        x.dtype, copy=False
    )


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + apply("Exp", -x))


Sigmoid = _activation(
    "Sigmoid",
    _sigmoid_array,
    _in_float32(_sigmoid),
    lambda g, y, x: [g * (y * (1 - y))],
    epilogue=True,
)


def _softplus(x: Expr) -> Expr:
    assert LogAddExp.scalar is not None
    return LogAddExp.scalar(x, literal(0, x.dtype))


Softplus = _activation(
    "Softplus", lambda xp, x: xp.logaddexp(x, 0), _softplus, lambda g, y, x: [g * Sigmoid(x)]
)


def _gelu_logit(x: Any) -> Any:
    """2u, where GELU is x (1 + tanh u) / 2. That is x sigmoid(2u), which does not cancel."""
    return x * (2 * _GELU_SCALE + 2 * _GELU_SCALE * _GELU_CUBIC * (x * x))


def _gelu_array(xp: Any, x: Array, approximate: bool) -> Array:
    z = x.astype(compute_dtype(x.dtype), copy=False)
    if approximate:
        return (z / (1 + xp.exp(-_gelu_logit(z)))).astype(x.dtype, copy=False)
    return (z * 0.5 * (1 + erf(xp, z * math.sqrt(0.5)))).astype(x.dtype, copy=False)


def _gelu(x: Expr, approximate: bool) -> Expr:
    if approximate:
        return x / (1 + apply("Exp", -_gelu_logit(x)))
    return x * 0.5 * (1 + apply("Erf", x * math.sqrt(0.5)))


def _gelu_gradient(g: Value, y: Value, x: Value, approximate: bool) -> Any:
    if approximate:
        gate = Sigmoid(_gelu_logit(x))
        slope = 2 * _GELU_SCALE + 6 * _GELU_SCALE * _GELU_CUBIC * (x * x)
        return [g * (gate + x * gate * (1 - gate) * slope)]
    density = Exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return [g * (0.5 * (1 + Erf(x * math.sqrt(0.5))) + x * density)]


Gelu = _activation("Gelu", _gelu_array, _in_float32(_gelu), _gelu_gradient, epilogue=True)


Elu = _activation(
    "Elu",
    lambda xp, x, alpha: xp.where(x > 0, x, xp.expm1(x) * alpha),
    lambda x, alpha: where(x > 0, x, apply("Expm1", x) * alpha),
    lambda g, y, x, alpha: [Where(x > 0, g, g * (y + alpha))],
)
HardSigmoid = _activation(
    "HardSigmoid",
    lambda xp, x, alpha, beta: xp.minimum(xp.maximum(x * alpha + beta, 0), 1),
    lambda x, alpha, beta: apply("Minimum", apply("Maximum", x * alpha + beta, 0), 1),
    lambda g, y, x, alpha, beta: [Where((y > 0) & (y < 1), g * alpha, 0)],
)
# LeakyRelu with a tensor of slopes.
PRelu = _activation(
    "PRelu",
    lambda xp, x, slope: xp.where(x < 0, x * slope, x),
    lambda x, slope: where(x < 0, x * slope, x),
    lambda g, y, x, slope: (Where(x < 0, g * slope, g), Where(x < 0, g * x, 0)),
    NUMBERS,
)
