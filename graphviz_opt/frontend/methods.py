"""The methods of an array: those that call a NumPy function, and those that need its values."""

import operator
import re
from typing import Any

import numpy as np

from graphviz_opt.ir import Value

from .dispatch import HANDLERS, dispatch
from .location import untraceable, user_origin
from .proxy import Member, lowered
from .recording import UNSEEN_ARRAY

_SAME_AS_FUNCTIONS = {
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal",
    "dot", "max", "mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum",
    "swapaxes", "take", "trace", "var", "argpartition", "conjugate", "nonzero", "searchsorted",
}  # fmt: skip
_LIBRARY_METHODS = {"choose", "compress", "partition", "put", "view"}


class ArrayMethods:
    """The part of a tracer that records nothing itself."""

    weak: bool

    @property
    def T(self: Any) -> Any:
        return np.transpose(self)

    @property
    def mT(self: Any) -> Any:
        return np.swapaxes(self, -1, -2)

    @property
    def nbytes(self: Any) -> Any:
        return self.size * self.itemsize

    def __getattr__(self: Any, name: str) -> Any:
        if name in _LIBRARY_METHODS:
            library = HANDLERS["library"]
            return lambda *a, **kw: library(
                self.recording, Member(name), *lowered(((self, *a), kw))
            )
        if name in _SAME_AS_FUNCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name == "strides":
            return HANDLERS["strides"](self)
        if name in ("flat", "tobytes") and self.may_fix:
            return getattr(self.known(), name)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            remedy = "Use .reshape(-1)." if name == "flat" else "Read it outside the function."
            raise untraceable(f"the array attribute .{name} cannot be traced. {remedy}")
        raise AttributeError(f"A traced array has no attribute {name!r}")

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
        result = HANDLERS["astype"](self, dtype, copy=copy)
        return result if order == "K" else result.copy(order)

    def copy(self: Any, order: str = "C") -> Any:
        return np.copy(self, order)  # type: ignore[call-overload]

    def __copy__(self: Any) -> Any:
        return np.copy(self)

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return np.copy(self)

    def flatten(self, order: str = "C") -> Any:
        return self.copy().reshape(-1) if order == "C" else self.ravel(order).copy()

    def conj(self) -> Any:
        return self

    def sort(self: Any, axis: int = -1, kind: Any = None, stable: Any = None) -> None:
        self[...] = np.sort(self, axis)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def reshape(self: Any, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def item(self: Any, *index: Any) -> Any:
        flat = len(index) < 2 and not (index and isinstance(index[0], tuple))
        if not index and any(size != 1 for size in self.dims):
            raise untraceable("only an array with one element can become a Python number")
        element = (
            np.ravel(self)[index or 0] if flat else self[index[0] if len(index) == 1 else index]
        )
        return HANDLERS["convert"](element, {"b": bool, "f": float}.get(self.dtype.kind, int))

    def tolist(self: Any) -> Any:
        if self.dtype.kind != "f" and self.may_fix:  # sizes and labels, most likely
            return np.asarray(self.known()).tolist()
        return [row.tolist() for row in self] if self.ndim else self.item()

    def __bool__(self: Any) -> bool:
        if not self.ndim and _is_beyond_infinity(self.value):
            return False
        use = "Python's `if`, `while`, `and`, `or`, `min` or `max`"
        return bool(self.known(use, "Use np.where(condition, a, b), np.maximum, or & and |."))

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        remedy = f"Use NumPy's and SciPy's functions on it instead. {UNSEEN_ARRAY}"
        return np.array(self.known("making a concrete array", remedy), dtype, copy=copy or None)

    def _as_it_is_now(self: Any) -> Any:
        return self if self.scalar else self.copy("K")

    def _as_number(self: Any) -> Any:
        if not self.ndim and (decoy := self.recording.texts.decoy(self._as_it_is_now())):
            return decoy
        origin = user_origin().code
        if re.search(r"\]\s*[-+*/]?=[^=]", origin):
            return self.known("writing into this array", UNSEEN_ARRAY)
        if re.search(r"%[-+ #0-9.]*[dfegi]", origin):
            return self.known("formatting with %", "Use an f-string.")
        return self.known(
            "converting it to a Python number",
            "Keep it as an array, and use NumPy's functions on it.",
        )

    def __float__(self) -> float:
        return float(self._as_number())

    def __int__(self) -> int:
        return int(self._as_number())

    def __complex__(self) -> complex:
        return complex(self._as_number())

    def __hash__(self: Any) -> int:
        if not self.scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self.known("a dict's key or a set's member", "Use np.isin, or index an array."))

    def __round__(self: Any, digits: int | None = None) -> Any:
        if digits is None:
            return HANDLERS["convert"](np.rint(self), int)
        is_python_float = self.weak and self.dtype.kind == "f"
        rounded = dispatch("round()", "round" if is_python_float else np.round, self, digits)
        rounded.weak = self.weak
        return rounded

    def __index__(self: Any) -> int:
        if not self.ndim and (decoy := self.recording.texts.decoy(self._as_it_is_now())):
            return int(decoy)
        if self.dtype.kind == "f" or self.ndim:
            raise TypeError(f"{self.value.spec} cannot be interpreted as an integer")
        remedy = f"Pass it as a Python int if it is a size or a count. {UNSEEN_ARRAY}"
        return operator.index(self.known("a size, a range or an index into a list", remedy))


def _is_beyond_infinity(test: Value) -> bool:
    """`norm > np.inf` is how code switches clipping off."""
    bound = {"Greater": np.inf, "Less": -np.inf}.get(test.op)
    return bound is not None and (test.inputs[1].fill == bound or test.inputs[0].fill == -bound)
