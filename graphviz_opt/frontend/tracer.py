"""The stand-in for an array while a function is traced. NumPy hands it every operation."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value, dims
from graphviz_opt.ir.spec import DType

from .location import untraceable
from .recording import Memory, Recording

# What each NumPy function, and each of the few methods with no function, does to tracers.
HANDLERS: dict[Any, Callable[..., Any]] = {}

_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "clip", "conj", "cumprod", "cumsum", "diagonal",
    "dot", "max", "mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum",
    "swapaxes", "take", "trace", "var",
}  # fmt: skip
_TAKE_LIKE = {
    np.arange, np.array, np.asanyarray, np.asarray, np.empty, np.eye, np.full, np.ones, np.zeros,
}  # fmt: skip
_PYTHON_TYPES = {"b": bool, "i": int, "f": float}


def handles(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(keys, handler))
        return handler

    return register


def _dispatch(name: str, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return HANDLERS[key](*args, **kwargs)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = re.sub(r"^\S+\(\) ", "it ", str(error))
        raise untraceable(f"{name} cannot be traced with these arguments: {cause}") from error


class Tracer:
    """Stands for an array; for a NumPy scalar if `scalar`; for a Python number if also `weak`."""

    def __init__(
        self,
        recording: Recording,
        value: Value,
        parent: Tracer | None = None,
        *,
        scalar: bool = False,
        weak: bool = False,
        permuted: bool = False,
    ) -> None:
        self.recording, self.value, self.parent = recording, value, parent
        self.scalar, self.weak = scalar or weak, weak
        self.permuted = permuted  # its axes may not be in row-major order in NumPy's memory
        self.memory: Memory = (
            Memory(recording.depth, layout_unsure=permuted) if parent is None else parent.memory
        )
        self.writes_seen = self.memory.writes
        # Set where NumPy gives a view and we have a copy: the source, and its writes so far.
        self.view_of: tuple[Memory, int] | None = None if parent is None else parent.view_of

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance(x, np.ndarray)` takes the branch that it takes outside a trace."""
        if type(self) is SymbolicSize:
            return int
        if self.weak:
            return _PYTHON_TYPES[self.dtype.kind]
        return self.dtype.type if self.scalar else np.ndarray

    @property
    def dims(self) -> dims.Shape:
        return self.value.shape or ()

    @property
    def shape(self) -> tuple[Any, ...]:
        """A symbolic size comes back as a traced integer, so arithmetic on it is recorded."""
        return tuple(
            size if isinstance(size, int) else SymbolicSize(self, axis)
            for axis, size in enumerate(self.dims)
        )

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise untraceable("assigning to .shape cannot be traced. Write x = x.reshape(...).")

    @property
    def dtype(self) -> DType:
        assert self.value.dtype is not None
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def real(self) -> Any:
        return self

    @property
    def T(self) -> Any:
        return np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _dispatch(f"np.{ufunc.__name__}", "ufunc", ufunc, method, inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        if function not in HANDLERS:
            raise untraceable(f"{name} cannot be traced. Write it with simpler NumPy operations.")
        like = {"like": self} if function in _TAKE_LIKE else {}
        return _dispatch(name, function, *args, **kwargs | like)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("item", "tolist", "tobytes"):
            self._needs_value(f".{name}()")
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise untraceable(f"the array attribute .{name} cannot be traced")
        raise AttributeError(f"A traced array has no attribute {name!r}")

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
        result = HANDLERS["astype"](self, dtype, copy=copy)
        return result if order == "K" else result.copy(order)

    def copy(self, order: str = "C") -> Any:
        return np.copy(self, order)  # type: ignore[call-overload]

    def __copy__(self) -> Any:
        return np.copy(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return np.copy(self)

    def flatten(self, order: str = "C") -> Any:
        return (
            self.copy(order).reshape(-1, order=order) if order == "C" else self.ravel(order).copy()
        )

    def sort(self, axis: int = -1, kind: Any = None) -> None:
        self[...] = np.sort(self, axis)

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, index: Any) -> Any:
        return _dispatch("indexing", "getitem", self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _dispatch("this assignment", "setitem", self, index, value)

    def __len__(self) -> int:
        if not self.dims:
            raise untraceable("a value of shape () has no length")
        if not isinstance(self.dims[0], int):
            raise untraceable(
                f"len() needs a number, and the size is {self.dims[0]!r}. Use .shape[0]."
            )
        return self.dims[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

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

    def __round__(self, digits: int | None = None) -> Any:
        return self._needs_value("round()") if digits is None else np.round(self, digits)

    def __index__(self) -> NoReturn:
        raise untraceable(
            "a traced value cannot be a Python integer: a size, a range or an index into a concrete"
            " array. Pass the indexed array as an argument, or add like=x to np.zeros, np.ones,"
            " np.arange or np.eye."
        )

    def __repr__(self) -> str:
        return f"Traced({self.value.name}: {self.value.spec})"

    def __format__(self, specification: str) -> str:
        return repr(self)


class SymbolicSize(Tracer):
    """A symbolic dimension. Its nodes are only recorded if it is used."""

    def __init__(self, array: Tracer, axis: int) -> None:
        self.recording, self.parent, self.view_of = array.recording, None, None
        self.scalar, self.weak, self.permuted = True, True, False
        self.memory, self.writes_seen = Memory(array.recording.depth), 0
        self.symbol, self._source = array.dims[axis], (array.value, axis)

    def __getattr__(self, name: str) -> Any:
        if name != "value":
            return super().__getattr__(name)
        self.recording.locate()
        array, axis = self._source
        self.value = ops.Gather(ops.Shape(array), np.int64(axis), axis=0)
        return self.value


def _first_tracer(items: Any) -> Tracer | None:
    if isinstance(items, list | tuple):
        return next((found for found in map(_first_tracer, items) if found is not None), None)
    return items if isinstance(items, Tracer) else None


def recording_of(*items: Any) -> Recording:
    tracer = _first_tracer(items)
    assert tracer is not None
    return tracer.recording


def unlisted(item: Any) -> Any:
    """A list that holds traced values as one traced array, and anything else as it is."""
    if isinstance(item, list | tuple) and _first_tracer(item) is not None:
        return np.stack([lift(recording_of(item), part) for part in item])
    return item


def lift(recording: Recording, item: Any, dtype: Any = None) -> Any:
    """Any operand as a tracer of the given dtype."""
    item = unlisted(item)
    if not isinstance(item, Tracer):
        permuted = isinstance(item, np.ndarray) and not item.flags.c_contiguous
        return Tracer(recording, recording.constant(item, dtype), permuted=permuted)
    if dtype is None or item.dtype == dtype:
        return item
    return record(ops.Cast, item, dtype=np.dtype(dtype))


def record_many(op: Op, *operands: Any, **attrs: Any) -> list[Tracer]:
    """Add a node. A traced attribute, such as a computed shape, is read at run time."""
    recording = recording_of(*operands, *attrs.values())
    tracers = [lift(recording, item) for item in operands]
    attrs = {k: recording.read(v) if isinstance(v, Tracer) else v for k, v in attrs.items()}
    values = recording.emit(op, [recording.read(item) for item in tracers], attrs)
    permuted = op is ops.Transpose or (op is ops.Gather and attrs["axis"] != 0)
    # NumPy's matrices come out row-major, and only their batch axes follow the operands.
    is_matrix = op in (ops.MatMul, ops.FusedMatMul) and len(values[0].shape or ()) <= 3
    permuted |= not is_matrix and any(item.permuted for item in tracers)
    parent = tracers[0] if op.aliases and not tracers[0].scalar else None
    scalar = not op.aliases and values[0].shape == ()
    return [
        Tracer(
            recording,
            value,
            parent,
            scalar=scalar,
            permuted=permuted and len(value.shape or ()) > 1,
        )
        for value in values
    ]


def record(op: Op, *operands: Any, **attrs: Any) -> Any:
    return record_many(op, *operands, **attrs)[0]
