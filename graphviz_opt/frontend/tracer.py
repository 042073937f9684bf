"""The stand-in for an array while a function is traced. NumPy hands it every operation."""

from __future__ import annotations

import math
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
    "all", "any", "argmax", "argmin", "clip", "cumsum", "dot", "max", "mean", "min", "prod",
    "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes", "take", "var",
}  # fmt: skip
_OPERATORS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift,
    "rshift": np.right_shift,
}  # fmt: skip
_ONE_WAY_OPERATORS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute,
    "invert": np.invert, "divmod": np.divmod,
}  # fmt: skip
_POWER_SHORTCUTS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


def handles(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(keys, handler))
        return handler

    return register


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
        self.row_of: tuple[Memory, int] | None = None if parent is None else parent.row_of

    @property
    def dims(self) -> dims.Shape:
        return self.value.shape or ()

    @property
    def shape(self) -> tuple[Any, ...]:
        """A symbolic size comes back as a traced integer, so arithmetic on it is recorded."""
        return tuple(
            size if isinstance(size, int) else _Size(self, axis)
            for axis, size in enumerate(self.dims)
        )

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
    def T(self) -> Any:
        return np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return HANDLERS["ufunc"](ufunc, method, inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        if function not in HANDLERS:
            raise untraceable(f"{name} cannot be traced. Write it with simpler NumPy operations.")
        try:
            return HANDLERS[function](*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            raise untraceable(
                f"{name} cannot be traced with these arguments: it {str(error).partition('() ')[2]}"
            ) from None

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("item", "tolist", "tobytes"):
            self._needs_value(f".{name}()")
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise untraceable(f"the array attribute .{name} cannot be traced")
        raise AttributeError(f"A traced array has no attribute {name!r}")

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return HANDLERS["astype"](self, dtype, copy=copy)

    def copy(self, order: str = "C") -> Any:
        return np.copy(self, order)  # type: ignore[call-overload]

    def __copy__(self) -> Any:
        return np.copy(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return np.copy(self)

    def flatten(self) -> Any:
        return self.copy().reshape(-1)

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, index: Any) -> Any:
        return HANDLERS["getitem"](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        HANDLERS["setitem"](self, index, value)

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
        raise untraceable(
            "Python's `if`, `while`, `and` and `or` need a tensor's value, which is not known while"
            " tracing. Use np.where(condition, a, b), or & and |."
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise untraceable(
            "a traced value cannot become a concrete array, index one, or be written into one. Drop"
            " np.asarray; use np.stack for np.array([x, y]); pass the indexed array as an argument;"
            " and start an accumulator with np.zeros_like(x)."
        )

    def _needs_value(self, conversion: str = "converting it to a Python number") -> NoReturn:
        raise untraceable(
            f"{conversion} needs a tensor's value, which is not known while tracing. Keep it as an"
            " array and use NumPy's functions on it, such as np.sqrt for math.sqrt."
        )

    __float__ = __int__ = __complex__ = __round__ = _needs_value

    def __index__(self) -> NoReturn:
        raise untraceable(
            "a traced value cannot be a Python integer: a size, a range or an index into a concrete"
            " array. Pass the indexed array as an argument, or use np.zeros_like(x, shape=...)."
        )

    def __repr__(self) -> str:
        return f"Traced({self.value.name}: {self.value.spec})"

    def __format__(self, specification: str) -> str:
        return repr(self)


class _Size(Tracer):
    """A symbolic dimension. Its nodes are only recorded if it is used."""

    def __init__(self, array: Tracer, axis: int) -> None:
        self.recording, self.parent, self.row_of = array.recording, None, None
        self.scalar, self.weak, self.permuted = True, True, False
        self.memory, self.writes_seen = Memory(array.recording.depth), 0
        self._source = (array.value, axis)

    def __getattr__(self, name: str) -> Any:
        if name != "value":
            return super().__getattr__(name)
        self.recording.locate()
        array, axis = self._source
        self.value = ops.Gather(ops.Shape(array), np.int64(axis), axis=0)
        return self.value


def recording_of(*items: Any) -> Recording:
    return next(item.recording for item in items if isinstance(item, Tracer))


def lift(recording: Recording, item: Any, dtype: Any = None) -> Tracer:
    """Any operand as a tracer of the given dtype."""
    if not isinstance(item, Tracer):
        permuted = isinstance(item, np.ndarray) and not item.flags.c_contiguous
        return Tracer(recording, recording.constant(item, dtype), permuted=permuted)
    return (
        item
        if dtype is None or item.dtype == dtype
        else record(ops.Cast, item, dtype=np.dtype(dtype))
    )


def record_many(op: Op, *operands: Any, **attrs: Any) -> list[Tracer]:
    """Add a node. A traced attribute, such as a computed shape, is read at run time."""
    recording = recording_of(*operands, *attrs.values())
    tracers = [lift(recording, item) for item in operands]
    attrs = {k: recording.read(v) if isinstance(v, Tracer) else v for k, v in attrs.items()}
    values = recording.emit(op, [recording.read(item) for item in tracers], attrs)
    permuted = op in (ops.Transpose, ops.Gather) or any(item.permuted for item in tracers)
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


def _operate(ufunc: np.ufunc, *operands: Any, **kwargs: Any) -> Any:
    if ufunc is np.power and type(operands[1]) in (int, float) and not operands[0].scalar:
        is_square = operands[1] == 2 and type(operands[1]) is int
        if is_square or (operands[1] in _POWER_SHORTCUTS and operands[0].dtype.kind == "f"):
            ufunc, operands = _POWER_SHORTCUTS[operands[1]], operands[:1]
    result = HANDLERS["ufunc"](ufunc, "__call__", operands, **kwargs)
    # Python's operators keep Python numbers what they are, where NumPy's functions would not.
    if isinstance(result, Tracer) and result.dtype.kind != "b":
        result.weak = all(
            type(item) in (int, float) or getattr(item, "weak", False) for item in operands
        )
    return result


def _define_operators(name: str, ufunc: np.ufunc) -> None:
    def in_place(self: Tracer, other: Any) -> Any:
        return _operate(ufunc, self, other, **({} if self.scalar else {"out": (self,)}))

    setattr(Tracer, f"__{name}__", lambda self, *other: _operate(ufunc, self, *other))
    if name in _OPERATORS:
        setattr(Tracer, f"__r{name}__", lambda self, other: _operate(ufunc, other, self))
        setattr(Tracer, f"__i{name}__", in_place)


for _name, _ufunc in (_OPERATORS | _ONE_WAY_OPERATORS).items():
    _define_operators(_name, _ufunc)
