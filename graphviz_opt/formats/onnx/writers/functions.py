"""Transcendental functions and activations.

ONNX lacks some of them, and ONNX Runtime has others only in float32. Those are spelled out, in
forms that stay accurate near 0 and do not overflow early.
"""

import math
from collections.abc import Callable
from typing import Any

from graphviz_opt.ir.spec import FLOAT64, INTEGERS, compute_dtype

from ..draft import Draft, Wire
from .arithmetic import is_negative
from .table import equal, where, writes

Formula = Callable[..., Wire]


def _call(op: str, *operands: Any, **attrs: Any) -> Wire:
    draft: Draft = next(item.draft for item in operands if isinstance(item, Wire))
    return draft.apply(op, *operands, **attrs)


def _spelled(
    name: str, has_node: Callable[[Draft, Wire], bool] | None = None
) -> Callable[[Formula], Formula]:
    """Write an op as the ONNX node of its name where `has_node`, and as a formula elsewhere."""

    def register(formula: Formula) -> Formula:
        @writes(name)
        def write(out: Draft, *operands: Wire, **attrs: Any) -> Wire:
            if has_node is not None and has_node(out, operands[0]):
                return out.add(name, *operands, **{key: float(n) for key, n in attrs.items()})
            dtype = operands[0].dtype
            if dtype is None or (working := compute_dtype(dtype)) == dtype:
                return formula(*operands, **attrs)
            return formula(*(item.cast(working) for item in operands), **attrs).cast(dtype)

        return formula

    return register


def _is_narrow(out: Draft, x: Wire) -> bool:
    return x.dtype is None or (x.dtype != FLOAT64 and x.dtype not in INTEGERS)


def _is_recent(out: Draft, x: Wire) -> bool:
    return out.opset >= 29


def _was_written_with(x: Wire, op: str) -> bool:
    """Whether a pass made this node from a plainer form, which is then accurate enough."""
    return x.draft.node.op in ("Log1p", "Expm1") and x.draft.came_from(op)


@_spelled("Log1p", _is_recent)
def _log1p(x: Wire) -> Wire:
    """Dividing by what 1 + x really added cancels the rounding of that sum."""
    total = x + 1
    logarithm = _call("Log", total)
    if _was_written_with(x, "Log"):
        return logarithm
    return where(equal(total, 1) | equal(x, math.inf), x, logarithm * (x / (total - 1)))


@_spelled("Expm1", _is_recent)
def _expm1(x: Wire) -> Wire:
    power = _call("Exp", x)
    if _was_written_with(x, "Exp"):
        return power - 1
    corrected = where(equal(power, 1), x, (power - 1) * (x / _call("Log", power)))
    return where(abs(x) < 1, corrected, power - 1)


@_spelled("LogAddExp")
def _log_add_exp(x: Wire, y: Wire) -> Wire:
    gap = where(equal(x, y), 0, abs(x - y))
    return _call("Maximum", x, y) + _call("Log1p", _call("Exp", -gap))


@_spelled("Hypot")
def _hypot(x: Wire, y: Wire) -> Wire:
    larger, smaller = _call("Maximum", abs(x), abs(y)), _call("Minimum", abs(x), abs(y))
    ratio = where(equal(larger, smaller), 1, smaller / larger)
    is_infinite = _call("IsInf", x) | _call("IsInf", y)
    return where(is_infinite, math.inf, larger * _call("Sqrt", ratio * ratio + 1))


@_spelled("Atan2")
def _atan2(y: Wire, x: Wire) -> Wire:
    slope = where(equal(abs(y), abs(x)), (~equal(y, 0)).cast(y.dtype), abs(y / x))
    angle = _call("Atan", slope)
    return _call("CopySign", where(is_negative(x), math.pi - angle, angle), y)


@_spelled("Sinh", _is_narrow)
def _sinh(x: Wire) -> Wire:
    return (_call("Expm1", x) - _call("Expm1", -x)) * 0.5


@_spelled("Asinh", _is_narrow)
def _asinh(x: Wire) -> Wire:
    size = abs(x)
    return _call("Sign", x) * _call("Log1p", size + size / (1 / size + _call("Hypot", 1 / size, 1)))


@_spelled("Acosh", _is_narrow)
def _acosh(x: Wire) -> Wire:
    return _call("Log1p", x - 1 + _call("Sqrt", x - 1) * _call("Sqrt", x + 1))


_spelled("Exp2")(lambda x: _call("Pow", 2, x))
_spelled("Log2")(lambda x: _call("Log", x) / math.log(2))
_spelled("Log10")(lambda x: _call("Log", x) / math.log(10))
_spelled("Cbrt")(lambda x: _call("Sign", x) * _call("Pow", abs(x), 1 / 3))
_spelled("Tan", _is_narrow)(lambda x: _call("Sin", x) / _call("Cos", x))
_spelled("Cosh", _is_narrow)(lambda x: (_call("Exp", x) + _call("Exp", -x)) * 0.5)
_spelled("Atanh", _is_narrow)(lambda x: (_call("Log1p", x) - _call("Log1p", -x)) * 0.5)
_spelled("Softplus", _is_narrow)(lambda x: _call("LogAddExp", x, 0))
_spelled("LeakyRelu", _is_narrow)(lambda x, alpha: where(x > 0, x, x * alpha))
_spelled("PRelu", _is_narrow)(lambda x, slope: where(x < 0, x * slope, x))
_spelled("Elu", _is_narrow)(lambda x, alpha: where(x > 0, x, _call("Expm1", x) * alpha))
_spelled("HardSigmoid", _is_narrow)(
    lambda x, alpha, beta: _call("Minimum", _call("Maximum", x * alpha + beta, 0), 1)
)


@writes("Gelu")
def _gelu(out: Draft, x: Wire, approximate: bool) -> Wire:
    """Spelled as PyTorch exports it, which is the form that runtimes recognise."""
    if out.opset >= 20 and (_is_narrow(out, x) or not approximate):
        return out.add("Gelu", x, approximate="tanh" if approximate else "none")
    if approximate:
        inner = (x + _call("Pow", x, 3) * 0.044715) * math.sqrt(2 / math.pi)
        return x * 0.5 * (_call("Tanh", inner) + 1)
    return x * (_call("Erf", x / math.sqrt(2)) + 1) * 0.5
