"""Activation functions."""

import math
from typing import Any

from graphviz_opt.ir import Value

from .arithmetic import Maximum, Minimum
from .define import NUMBERS, elementwise, primitive, widened
from .logic import Where
from .transcendental import Erf, Exp, Expm1, LogAddExp

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


Relu = elementwise(
    "Relu",
    lambda xp, x: xp.maximum(x, 0),
    NUMBERS,
    formula=lambda x: Maximum(x, 0),
    gradient=lambda g, y, x: [Where(y > 0, g, 0)],
    epilogue=True,
)
Relu6 = elementwise(
    "Relu6",
    accepts=NUMBERS,
    formula=lambda x: Minimum(Maximum(x, 0), 6),
    gradient=lambda g, y, x: [Where((y > 0) & (y < 6), g, 0)],
    epilogue=True,
)
LeakyRelu = elementwise(
    "LeakyRelu",
    formula=lambda x, alpha: Where(x > 0, x, x * alpha),
    gradient=lambda g, y, x, alpha: [Where(x > 0, g, g * alpha)],
    epilogue=True,
)
# LeakyRelu with a tensor of slopes.
PRelu = elementwise(
    "PRelu",
    accepts=NUMBERS,
    formula=lambda x, slope: Where(x < 0, x * slope, x),
    gradient=lambda g, y, x, slope: (Where(x < 0, g * slope, g), Where(x < 0, g * x, 0)),
)
Elu = elementwise(
    "Elu",
    formula=lambda x, alpha: Where(x > 0, x, Expm1(x) * alpha),
    gradient=lambda g, y, x, alpha: [Where(x > 0, g, g * (y + alpha))],
)
HardSigmoid = elementwise(
    "HardSigmoid",
    formula=lambda x, alpha, beta: Minimum(Maximum(x * alpha + beta, 0), 1),
    gradient=lambda g, y, x, alpha, beta: [Where((y > 0) & (y < 1), g * alpha, 0)],
)
Tanh = elementwise(
    "Tanh",
    "tanh",
    scalar=primitive("Tanh"),
    gradient=lambda g, y, x: [g * (1 - y * y)],
    epilogue=True,
)
Sigmoid = elementwise(
    "Sigmoid",
    formula=widened(lambda x: 1 / (1 + Exp(-x))),
    gradient=lambda g, y, x: [g * (y * (1 - y))],
    epilogue=True,
)
Softplus = elementwise(
    "Softplus", formula=lambda x: LogAddExp(x, 0), gradient=lambda g, y, x: [g * Sigmoid(x)]
)


def _gelu_logit(x: Any) -> Any:
    """2u, where GELU is x (1 + tanh u) / 2. That is x sigmoid(2u), which does not cancel."""
    return x * (2 * _GELU_SCALE + 2 * _GELU_SCALE * _GELU_CUBIC * (x * x))


def _gelu(x: Value, approximate: bool) -> Value:
    if approximate:
        return x / (1 + Exp(-_gelu_logit(x)))
    return x * 0.5 * (1 + Erf(x * math.sqrt(0.5)))


def _gelu_gradient(g: Value, y: Value, x: Value, approximate: bool) -> Any:
    if approximate:
        gate = Sigmoid(_gelu_logit(x))
        slope = 2 * _GELU_SCALE + 6 * _GELU_SCALE * _GELU_CUBIC * (x * x)
        return [g * (gate + x * gate * (1 - gate) * slope)]
    density = Exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return [g * (0.5 * (1 + Erf(x * math.sqrt(0.5))) + x * density)]


Gelu = elementwise("Gelu", formula=widened(_gelu), gradient=_gelu_gradient, epilogue=True)
