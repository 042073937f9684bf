"""Python's operators on tracers."""

from typing import Any

import numpy as np

from graphviz_opt.ir.spec import INT64

from .masks import Selection
from .proxy import lowered
from .tracer import SymbolicSize, Tracer
from .ufuncs import apply_ufunc

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_ONE_WAY = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute,
    "invert": np.invert, "divmod": np.divmod,
}  # fmt: skip
_POWER_SHORTCUTS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}  # which `ndarray ** n` takes


def _is_python_number(item: Any) -> bool:
    return item.weak if isinstance(item, Tracer) else type(item) in (bool, int, float)


def _keeps_its_operators(item: Any) -> bool:
    """NumPy leaves an operation to an operand that opts out of ufuncs."""
    return isinstance(item, Selection) or getattr(type(item), "__array_ufunc__", True) is None


def _as_integer(item: Any) -> Any:
    """Python counts with True and False, where NumPy would treat them as logic."""
    if not isinstance(item, Tracer):
        return int(item) if type(item) is bool else item
    if item.dtype.kind == "b":
        item = item.astype(INT64)
        item.weak = True
    return item


def _operate(ufunc: np.ufunc, *operands: Any, **kwargs: Any) -> Any:
    if not kwargs and any(map(_keeps_its_operators, operands)):
        return NotImplemented
    operands = lowered(operands)
    if ufunc in (np.equal, np.not_equal) and (operands[1] is None or type(operands[1]) is str):
        differs = ufunc is np.not_equal
        return differs if operands[0].scalar else np.full_like(operands[0], differs, bool)
    if any(type(item) in (list, tuple) for item in operands) and any(
        map(_is_python_number, operands)
    ):
        return NotImplemented  # `[x] * n` repeats the list
    are_sizes = all(type(item) is SymbolicSize for item in operands)
    if are_sizes and ufunc in (np.equal, np.not_equal) and operands[0].symbol == operands[1].symbol:
        return ufunc is np.equal
    if ufunc is np.power and type(operands[1]) in (int, float) and not operands[0].scalar:
        is_square = operands[1] == 2 and type(operands[1]) is int
        if is_square or (operands[1] in _POWER_SHORTCUTS and operands[0].dtype.kind == "f"):
            ufunc, operands = _POWER_SHORTCUTS[operands[1]], operands[:1]
    # Python's operators keep Python numbers what they are, where NumPy's functions would not.
    stays_python = all(map(_is_python_number, operands))
    if stays_python and ufunc not in _BITWISE.values():
        operands = tuple(map(_as_integer, operands))
    result = apply_ufunc(ufunc, "__call__", operands, **kwargs)
    for item in result if isinstance(result, tuple) else [result]:
        item.weak = stays_python
    return result


def _define(name: str, ufunc: np.ufunc) -> None:
    def in_place(self: Tracer, other: Any) -> Any:
        return _operate(ufunc, self, other, **({} if self.scalar else {"out": (self,)}))

    setattr(Tracer, f"__{name}__", lambda self, *other: _operate(ufunc, self, *other))
    if name not in _ONE_WAY:
        setattr(Tracer, f"__r{name}__", lambda self, other: _operate(ufunc, other, self))
        setattr(Tracer, f"__i{name}__", in_place)


for _name, _ufunc in (_ARITHMETIC | _BITWISE | _ONE_WAY).items():
    _define(_name, _ufunc)
