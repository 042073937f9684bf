"""Comparisons, bit operations, selection and casts."""

import math
from typing import Any

from graphviz_opt.ir import Error, Op, Spec, Value, dims
from graphviz_opt.ir.scalar import Expr, apply, literal, where
from graphviz_opt.ir.spec import BOOL, DTYPES, FLOATS, INTEGERS, DType

from .define import common_dtype, elementwise, primitive


def _comparison(name: str, ufunc: str) -> Op:
    return elementwise(name, ufunc, DTYPES, scalar=primitive(name), returns=BOOL, jumps="anywhere")


Equal = _comparison("Equal", "equal")
NotEqual = _comparison("NotEqual", "not_equal")
Less = _comparison("Less", "less")
LessEqual = _comparison("LessEqual", "less_equal")
Greater = _comparison("Greater", "greater")
GreaterEqual = _comparison("GreaterEqual", "greater_equal")

IsNaN = elementwise("IsNaN", "isnan", scalar=lambda x: x.differs(x), returns=BOOL)
IsInf = elementwise("IsInf", "isinf", scalar=lambda x: abs(x).equals(math.inf), returns=BOOL)
IsFinite = elementwise("IsFinite", "isfinite", formula=lambda x: abs(x) < math.inf, returns=BOOL)

# Logical on bool, and bit by bit on integers.
And = elementwise("And", "bitwise_and", INTEGERS | {BOOL}, scalar=primitive("And"))
Or = elementwise("Or", "bitwise_or", INTEGERS | {BOOL}, scalar=primitive("Or"))
Xor = elementwise("Xor", "bitwise_xor", INTEGERS | {BOOL}, scalar=primitive("Xor"))
Not = elementwise("Not", "invert", INTEGERS | {BOOL}, scalar=primitive("Not"))


def _shift(name: str, x: Expr, count: Expr) -> Expr:
    """NumPy shifts every bit out when the count is too large or negative; C leaves it undefined."""
    width = 8 * x.dtype.itemsize
    if count.literal is not None and 0 <= count.literal < width:
        return apply(name, x, count)
    keeps_sign = name == "ShiftRight" and x.dtype.kind == "i"
    emptied = x >> (width - 1) if keeps_sign else literal(0, x.dtype)
    return where((count >= 0) & (count < width), apply(name, x, count & (width - 1)), emptied)


ShiftLeft = elementwise(
    "ShiftLeft", "left_shift", INTEGERS, scalar=lambda x, n: _shift("ShiftLeft", x, n)
)
ShiftRight = elementwise(
    "ShiftRight", "right_shift", INTEGERS, scalar=lambda x, n: _shift("ShiftRight", x, n)
)


def _infer_where(condition: Spec, x: Spec, y: Spec) -> Spec:
    if condition.dtype is not None and condition.dtype != BOOL:
        raise Error(f"the condition is {condition.dtype}, not bool")
    return Spec(dims.broadcast(condition.shape, x.shape, y.shape), common_dtype(x, y))


def _where_gradient(g: Value, out: Value, condition: Value, x: Value, y: Value) -> Any:
    return None, Where(condition, g, 0), Where(condition, 0, g)


Where: Op = Op(
    "Where",
    _infer_where,
    lambda xp, condition, x, y: xp.where(condition, x, y),
    gradient=_where_gradient,
    scalar=where,
    elementwise=True,
)


def _cast_gradient(g: Value, out: Value, x: Value, dtype: DType) -> Any:
    return [g.cast(x.dtype) if x.dtype in FLOATS else None]


Cast = Op(
    "Cast",
    lambda x, dtype: Spec(x.shape, dtype),
    lambda xp, x, dtype: x.astype(dtype),
    gradient=_cast_gradient,
    scalar=lambda x, dtype: x.cast(dtype),
    elementwise=True,
)
