"""The stand-in for an array while a function is traced. NumPy hands it every operation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value, dims
from graphviz_opt.ir.spec import DType

from .dispatch import HANDLERS, dispatch
from .location import untraceable
from .methods import ArrayMethods
from .proxy import Proxy, lowered
from .recording import Memory, Recording, current_recording
from .values import Source

# With `like=x`, NumPy hands these to `x`, and leaves that argument out.
TAKE_LIKE = {
    np.arange, np.array, np.asanyarray, np.asarray, np.ascontiguousarray, np.empty, np.eye, np.full,
    np.ones, np.zeros,
}  # fmt: skip
_PYTHON_TYPES = {"b": bool, "i": int, "f": float}


class Tracer(ArrayMethods):
    """Stands for an array; for a NumPy scalar if `scalar`; for a Python number if also `weak`."""

    source: Source | None = None  # if it is one of the graph's inputs
    number: Any = None  # the `Number` that it was made for
    view: Value | None = None  # how it was taken from `parent`, if that needs no other value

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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(item, Proxy) for item in (*inputs, *kwargs.get("out", ()))):
            function = ufunc if method == "__call__" else getattr(ufunc, method)
            return HANDLERS["call"](self.recording, function, inputs, kwargs)
        return dispatch(f"np.{ufunc.__name__}", "ufunc", ufunc, method, inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        like = {"like": self} if function in TAKE_LIKE else {}
        return HANDLERS["call"](self.recording, function, args, kwargs | like)

    def __getitem__(self, index: Any) -> Any:
        return dispatch("indexing", "getitem", self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not (isinstance(value, Proxy) and HANDLERS["write_back"](value, self, lowered(index))):
            dispatch("this assignment", "setitem", self, index, value)

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("a value of shape () has no len()")
        if not isinstance(self.dims[0], int):
            raise untraceable(
                f"len() needs a number, and the size is {self.dims[0]!r}. Use .shape[0]."
            )
        return self.dims[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    @property
    def may_fix(self) -> bool:
        """Whether Python can be told its value, since no array argument or draw goes into it."""
        return self.recording.values.can_fix(self.recording.read(self).tensor)

    def known(self, use: str = "this", remedy: str = "") -> Any:
        """Its value now, which the script will check on each call."""
        if self.number is not None:
            return self.number._outside()
        if not self.may_fix:
            raise untraceable(
                f"{use} needs a value that is not known while tracing. {remedy}".strip()
            )
        array = self.recording.values.fix(self.recording.read(self).tensor)
        return array.item() if self.weak else array[()] if self.scalar else array

    def _as_text(self, render: Callable[[Any], str], may_be_lost: bool = False) -> str:
        if current_recording.get() is not self.recording:
            return f"Traced({self.value.name}: {self.value.spec})"
        label = f"traced {self.value.spec}"
        return self.recording.texts.marker(self._as_it_is_now(), render, label, may_be_lost)

    def __repr__(self) -> str:
        return self._as_text(repr, may_be_lost=True)  # a debugger asks for it too

    def __str__(self) -> str:
        return self._as_text(str)

    def __format__(self, specification: str) -> str:
        if self.ndim and specification:
            raise TypeError("unsupported format string passed to numpy.ndarray.__format__")
        return self._as_text(lambda value: format(value, specification))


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
    if (tracer := _first_tracer(items)) is None:
        tracer = _first_tracer(lowered(items))
    assert tracer is not None
    return tracer.recording


def unlisted(item: Any) -> Any:
    """A list that holds traced values as one traced array, and anything else as it is."""
    if isinstance(item, list | tuple) and _first_tracer(item) is not None:
        return np.stack([lift(recording_of(item), part) for part in item])
    return item


def lift(recording: Recording, item: Any, dtype: Any = None) -> Any:
    """Any operand as a tracer of the given dtype."""
    item = unlisted(lowered(item))
    if not isinstance(item, Tracer):
        permuted = isinstance(item, np.ndarray) and not item.flags.c_contiguous
        return Tracer(recording, recording.constant(item, dtype), permuted=permuted)
    if dtype is None or item.dtype == dtype:
        return item
    if (
        item.number is not None
        and item.weak
        and item.dtype.kind == "i"
        and np.dtype(dtype).kind in "iu"
    ):
        limits = np.iinfo(dtype)
        if not limits.min <= item.number <= limits.max:  # which is guarded
            raise untraceable(f"the integer {item.known()} does not fit {limits.dtype}")
    return record(ops.Cast, item, dtype=np.dtype(dtype))


def as_arrays(*items: Any) -> list[Any]:
    """As `np.asarray` would make them, so that a Python number no longer adapts to the others."""
    recording = recording_of(*items)
    tracers = [lift(recording, item) for item in items]
    return [record(ops.Snapshot, tracer) if tracer.weak else tracer for tracer in tracers]


def record_many(op: Op, *operands: Any, **attrs: Any) -> list[Tracer]:
    """Add a node. A traced attribute, such as a computed shape, is read at run time."""
    recording = recording_of(*operands, *attrs.values())
    tracers = [lift(recording, item) for item in operands]
    attrs |= {key: recording.read(item) for key, item in attrs.items() if isinstance(item, Tracer)}
    values = recording.emit(op, [recording.read(item) for item in tracers], attrs)
    rank = values[0].spec.rank or 0  # which all of a node's outputs share
    parent = tracers[0] if op.aliases and not tracers[0].scalar else None
    scalar = not op.aliases and values[0].shape == ()
    permuted = rank > 1 and _may_be_permuted(op, tracers, attrs, rank)
    made = [Tracer(recording, value, parent, scalar=scalar, permuted=permuted) for value in values]
    for tracer in made if parent is not None and len(values[0].inputs) == 1 else ():
        tracer.view = tracer.value
    return made


def _may_be_permuted(op: Op, operands: list[Tracer], attrs: dict[str, Any], rank: int) -> bool:
    """Whether NumPy might lay this result out in another order than row-major."""
    if op is ops.Transpose or (op is ops.Gather and attrs["axis"] != 0):
        return True
    if op in (ops.MatMul, ops.FusedMatMul) and rank <= 3:
        return False  # matrices come out row-major, and only their batch axes follow the operands
    return any(operand.permuted for operand in operands)


def record(op: Op, *operands: Any, **attrs: Any) -> Any:
    return record_many(op, *operands, **attrs)[0]
