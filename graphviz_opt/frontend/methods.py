"""The methods of an array: those that call a NumPy function, and those that need its values."""

from typing import Any, NoReturn

import numpy as np

from .dispatch import HANDLERS, dispatch
from .location import untraceable

_SAME_AS_FUNCTIONS = {
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal",
    "dot", "max", "mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum",
    "swapaxes", "take", "trace", "var",
}  # fmt: skip


class ArrayMethods:
    """The part of a tracer that records nothing itself."""

    weak: bool

    @property
    def T(self: Any) -> Any:
        return np.transpose(self)

    @property
    def mT(self: Any) -> Any:
        return np.swapaxes(self, -1, -2)

    def __getattr__(self, name: str) -> Any:
        if name in _SAME_AS_FUNCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("item", "tolist", "tobytes"):
            self._needs_value(f".{name}()")
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise untraceable(f"the array attribute .{name} cannot be traced")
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

    def sort(self: Any, axis: int = -1, kind: Any = None) -> None:
        self[...] = np.sort(self, axis)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def reshape(self: Any, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __bool__(self) -> NoReturn:
        self._needs_value(
            "Python's `if`, `while`, `and` or `or`", "Use np.where(condition, a, b), or & and |."
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise untraceable(
            "a traced value cannot become a concrete array, index one, or be written into one. Drop"
            " np.asarray; use np.stack for np.array([x, y]); pass the indexed array as an argument;"
            " and start an accumulator with np.zeros_like(x)."
        )

    def _needs_value(
        self,
        use: str = "converting it to a Python number",
        remedy: str = "Keep it as an array, and use np.sqrt for math.sqrt and so on.",
    ) -> NoReturn:
        if self.weak:
            remedy += (
                " A float argument or a symbolic size is read at run time: to fix a float in the"
                " graph, bind it with functools.partial."
            )
        raise untraceable(f"{use} needs a value that is not known while tracing. {remedy}")

    __float__ = __int__ = __complex__ = _needs_value

    def __round__(self: Any, digits: int | None = None) -> Any:
        if digits is None:
            return self._needs_value("round()")
        is_python_float = self.weak and self.dtype.kind == "f"
        rounded = dispatch("round()", "round" if is_python_float else np.round, self, digits)
        rounded.weak = self.weak
        return rounded

    def __index__(self) -> NoReturn:
        raise untraceable(
            "a traced value cannot be a Python integer: a size, a range or an index into a concrete"
            " array. Pass the indexed array as an argument, or add like=x to np.zeros, np.ones,"
            " np.arange or np.eye."
        )
