"""Arithmetic, comparisons, logic, transcendental functions and activations.

ONNX lacks some functions, and ONNX Runtime has others only in float32. Those are written as
formulas that stay accurate near 0 and do not overflow early.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Spec
from graphviz_opt.ir.spec import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, DType, compute_dtype

from ..schemas import ELEMENTWISE, LOGICAL
from ..tensors import CODES
from . import integers
from .draft import Draft, Wire, equal, where, writes

Formula = Callable[..., Wire]


def _logical(name: str, out: Draft, *operands: Wire) -> Wire:
    is_bitwise = any(operand.dtype in INTEGERS for operand in operands)
    return out.add(f"Bitwise{name}" if is_bitwise else name, *operands)


# The writers below take the place of some of these.
for _name, _op in ELEMENTWISE.items():
    writes(_op.name)(partial(lambda name, out, *operands: out.add(name, *operands), _name))
for _name in LOGICAL:
    writes(_name)(partial(_logical, _name))

writes("Div")(lambda out, x, y: out.add("Div", x, y))
writes("TruncDiv")(lambda out, x, y: integers.quotient(x, y))
writes("Square")(lambda out, x: out.add("Mul", x, x))
writes("NotEqual")(lambda out, x, y: ~equal(x, y))
writes("IsInf")(lambda out, x: out.add("IsInf", x))
writes("Trunc")(lambda out, x: where(x < 0, out.add("Ceil", x), out.add("Floor", x)))
writes("Relu6")(lambda out, x: clip(out, x, *(out.constant(np.array(n, x.dtype)) for n in (0, 6))))


@writes("Rsqrt")
def _rsqrt(out: Draft, x: Wire) -> Wire:
    if out.is_from_onnx and out.came_from("Pow") and not out.came_from("Sqrt"):
        return out.add("Pow", x, -0.5)
    return out.add("Reciprocal", out.add("Sqrt", x))


@writes("Pow")
def _pow(out: Draft, x: Wire, y: Wire) -> Wire:
    if integers.needs_emulation(x) and y.array is not None and y.array.ndim == 0 and y.array > 0:
        return integers.power(x.cast(INT64), int(y.array)).cast(x.dtype)
    if x.dtype in INTEGERS and x.dtype.name not in ("int32", "int64"):
        return out.add("Pow", x.cast(INT64), y.cast(INT64)).cast(x.dtype)
    return out.add("Pow", x, y)


@writes("Cast")
def _cast(out: Draft, x: Wire, dtype: DType) -> Wire:
    return out.step("Cast", [x], {"to": CODES[dtype]}, [Spec(None, dtype)])[0]


@writes("Mul")
def _mul(out: Draft, x: Wire, y: Wire) -> Wire:
    for value, gate in ((x, y.made_by("HardSigmoid")), (y, x.made_by("HardSigmoid"))):
        is_swish = gate and gate.inputs[0] is value and gate.attrs == {"alpha": 1 / 6, "beta": 0.5}
        if is_swish and out.opset >= 14:
            return out.add("HardSwish", value)
    # What a pass made cheaper to run here would be a node more than the source file had.
    if out.is_from_onnx and out.node.op == "Mul":
        if (inverse := y.made_by("Reciprocal")) and out.came_from("Div"):
            return out.add("Div", x, *inverse.inputs)
        if (square := x.made_by("Mul")) and list(square.inputs) == [y, y] and out.came_from("Pow"):
            return out.add("Pow", y, 3)
    return out.add("Mul", x, y)


@writes("LessEqual")
def _less_equal(out: Draft, x: Wire, y: Wire) -> Wire:
    if out.opset >= 12:
        return out.add("LessOrEqual", x, y)
    return ~(x > y) if x.dtype in INTEGERS else (x < y) | equal(x, y)


@writes("GreaterEqual")
def _greater_equal(out: Draft, x: Wire, y: Wire) -> Wire:
    return out.add("GreaterOrEqual", x, y) if out.opset >= 12 else _less_equal(out, y, x)


@writes("Relu")
def _relu(out: Draft, x: Wire) -> Wire:
    return out.apply("Maximum", x, 0) if x.dtype in INTEGERS else out.add("Relu", x)


@writes("Maximum")
def _maximum(out: Draft, x: Wire, y: Wire) -> Wire:
    return where(x > y, x, y) if _lacks_extrema(out, x) else out.add("Max", x, y)


@writes("Minimum")
def _minimum(out: Draft, x: Wire, y: Wire) -> Wire:
    if (inner := x.made_by("Max")) and _is_bound(inner.inputs[1]) and _is_bound(y):
        operand, low = inner.inputs
        if operand and low:
            return clip(out, operand, low, y)
    return where(x < y, x, y) if _lacks_extrema(out, x) else out.add("Min", x, y)


def _lacks_extrema(out: Draft, x: Wire) -> bool:
    return out.opset < 12 and x.dtype in INTEGERS


def _is_bound(wire: Any) -> bool:
    return wire.array is not None and wire.array.ndim == 0


def clip(out: Draft, x: Wire, low: Wire, high: Wire) -> Wire:
    if out.opset >= 12 or (out.opset == 11 and low.dtype == FLOAT32):
        return out.add("Clip", x, low, high)
    if low.dtype == FLOAT32:
        return out.add("Clip", x, min=float(low.array), max=float(high.array))  # type: ignore[arg-type]
    if _lacks_extrema(out, x):
        return where(x > high, high, where(x < low, low, x))
    return out.add("Min", out.add("Max", x, low), high)


def _is_negative(x: Wire) -> Wire:
    """The sign bit, which tells -0.0 from 0.0."""
    return (x < 0) | (1 / x < 0)


@writes("CopySign")
def _copy_sign(out: Draft, x: Wire, y: Wire) -> Wire:
    return abs(x) * (1 - _is_negative(y).cast(x.dtype) * 2)


@writes("FMod")
def _fmod(out: Draft, x: Wire, y: Wire) -> Wire:
    y = integers.safe_divisor(y)
    if x.dtype in INTEGERS and x.dtype.itemsize == 8:  # ONNX Runtime would go through float64
        return x - x / y * y
    return out.add("Mod", x, y, fmod=1)


def _crosses_zero(rest: Wire, y: Wire) -> Wire:
    """Where truncating division and flooring division differ."""
    return ~equal(rest, 0) & ((rest < 0) ^ (y < 0))


@writes("Mod")
def _mod(out: Draft, x: Wire, y: Wire) -> Wire:
    if x.dtype not in FLOATS:
        return out.add("Mod", x, integers.safe_divisor(y))
    rest = _fmod(out, x, y)
    return where(_crosses_zero(rest, y), rest + y, rest)


@writes("FloorDiv")
def _floor_div(out: Draft, x: Wire, y: Wire) -> Wire:
    """Floor(x / y) would not do for floats: 1 // 0.1 is 9, although 1 / 0.1 rounds to 10."""
    if x.dtype in INTEGERS:
        quotient = integers.quotient(x, y)
        if x.dtype.kind == "u":
            return quotient
        rest = x - quotient * y if quotient.made_by("Div") else _fmod(out, x, y)
        return quotient - _crosses_zero(rest, y).cast(x.dtype)
    rest = _fmod(out, x, y)
    whole = out.add("Round", (x - rest) / y) - _crosses_zero(rest, y).cast(x.dtype)
    return where(equal(y, 0), x / y, whole)


def _shift(out: Draft, x: Wire, count: Wire, direction: str) -> Wire:
    """ONNX long shifted only unsigned integers, and only by less than their width."""
    unsigned = np.dtype("uint64" if x.dtype.itemsize == 8 else "uint32")
    width, steps = 8 * x.dtype.itemsize, count.cast(unsigned)
    shifted = out.add("BitShift", x.cast(unsigned), steps, direction=direction).cast(x.dtype)
    if steps.array is not None and (steps.array < width).all():
        return shifted
    return where(steps < width, shifted, 0)


writes("ShiftLeft")(lambda out, x, count: _shift(out, x, count, "LEFT"))


@writes("ShiftRight")
def _shift_right(out: Draft, x: Wire, count: Wire) -> Wire:
    if x.dtype.kind == "u":
        return _shift(out, x, count, "RIGHT")
    negative = x < 0
    shifted = _shift(out, where(negative, -1 - x, x), count, "RIGHT")
    return where(negative, -1 - shifted, shifted)


def _call(op: str, *operands: Any, **attrs: Any) -> Wire:
    draft: Draft = next(item.draft for item in operands if isinstance(item, Wire))
    return draft.apply(op, *operands, **attrs)


def _formula(
    name: str, has_node: Callable[[Draft, Wire], bool] | None = None
) -> Callable[[Any], Formula]:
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


@_formula("Log1p", _is_recent)
def _log1p(x: Wire) -> Wire:
    """Dividing by what 1 + x really added cancels the rounding of that sum."""
    total = x + 1
    logarithm = _call("Log", total)
    if _was_written_with(x, "Log"):
        return logarithm
    return where(equal(total, 1) | equal(x, math.inf), x, logarithm * (x / (total - 1)))


@_formula("Expm1", _is_recent)
def _expm1(x: Wire) -> Wire:
    power = _call("Exp", x)
    if _was_written_with(x, "Exp"):
        return power - 1
    corrected = where(equal(power, 1), x, (power - 1) * (x / _call("Log", power)))
    return where(abs(x) < 1, corrected, power - 1)


@_formula("Hypot")
def _hypot(x: Wire, y: Wire) -> Wire:
    larger, smaller = _call("Maximum", abs(x), abs(y)), _call("Minimum", abs(x), abs(y))
    ratio = where(equal(larger, smaller), 1, smaller / larger)
    is_infinite = _call("IsInf", x) | _call("IsInf", y)
    return where(is_infinite, math.inf, larger * _call("Sqrt", ratio * ratio + 1))


@_formula("Atan2")
def _atan2(y: Wire, x: Wire) -> Wire:
    slope = where(equal(abs(y), abs(x)), (~equal(y, 0)).cast(y.dtype), abs(y / x))
    angle = _call("Atan", slope)
    return _call("CopySign", where(_is_negative(x), math.pi - angle, angle), y)


@_formula("Sinh", _is_narrow)
def _sinh(x: Wire) -> Wire:
    return (_call("Expm1", x) - _call("Expm1", -x)) * 0.5


@_formula("Asinh", _is_narrow)
def _asinh(x: Wire) -> Wire:
    size = abs(x)
    return _call("Sign", x) * _call("Log1p", size + size / (1 / size + _call("Hypot", 1 / size, 1)))


@_formula("Acosh", _is_narrow)
def _acosh(x: Wire) -> Wire:
    return _call("Log1p", x - 1 + _call("Sqrt", x - 1) * _call("Sqrt", x + 1))


_formula("Exp2")(lambda x: _call("Pow", 2, x))
_formula("Log2")(lambda x: _call("Log", x) / math.log(2))
_formula("Log10")(lambda x: _call("Log", x) / math.log(10))
_formula("Cbrt")(lambda x: _call("Sign", x) * _call("Pow", abs(x), 1 / 3))
_formula("Cosh", _is_narrow)(lambda x: (_call("Exp", x) + _call("Exp", -x)) * 0.5)
_formula("Atanh", _is_narrow)(lambda x: (_call("Log1p", x) - _call("Log1p", -x)) * 0.5)
_formula("LogAddExp")(ops.LogAddExp.formula)
for _op in (ops.Tan, ops.Softplus, ops.LeakyRelu, ops.PRelu, ops.Elu, ops.HardSigmoid):
    _formula(_op.name, _is_narrow)(_op.formula)


@writes("Gelu")
def _gelu(out: Draft, x: Wire, approximate: bool) -> Wire:
    """Spelled as PyTorch exports it, which is the form that runtimes recognise."""
    if out.opset >= 20 and (_is_narrow(out, x) or not approximate):
        return out.add("Gelu", x, approximate="tanh" if approximate else "none")
    if approximate:
        inner = (x + _call("Pow", x, 3) * 0.044715) * math.sqrt(2 / math.pi)
        return x * 0.5 * (_call("Tanh", inner) + 1)
    return x * (_call("Erf", x / math.sqrt(2)) + 1) * 0.5


# ONNX Runtime has Swish in the opset that introduced it, and in no later one.
writes("Silu")(lambda out, x: out.add("Swish", x) if out.opset == 24 else x * _call("Sigmoid", x))
