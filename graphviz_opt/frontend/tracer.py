"""The stand-in for an array while a function is traced. NumPy hands it every operation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value, dims
from graphviz_opt.ir.spec import DType

from .dispatch import HANDLERS, dispatch
from .location import untraceable
from .methods import ArrayMethods
from .recording import Memory, Recording

_TAKE_LIKE = {
    np.arange, np.array, np.asanyarray, np.asarray, np.empty, np.eye, np.full, np.ones, np.zeros,
}  # fmt: skip
_PYTHON_TYPES = {"b": bool, "i": int, "f": float}


class Tracer(ArrayMethods):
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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return dispatch(f"np.{ufunc.__name__}", "ufunc", ufunc, method, inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        if function not in HANDLERS:
            raise untraceable(f"{name} cannot be traced. Write it with simpler NumPy operations.")
        like = {"like": self} if function in _TAKE_LIKE else {}
        return dispatch(name, function, *args, **kwargs | like)

    def __getitem__(self, index: Any) -> Any:
        return dispatch("indexing", "getitem", self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        dispatch("this assignment", "setitem", self, index, value)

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
    return [Tracer(recording, value, parent, scalar=scalar, permuted=permuted) for value in values]


def _may_be_permuted(op: Op, operands: list[Tracer], attrs: dict[str, Any], rank: int) -> bool:
    """Whether NumPy might lay this result out in another order than row-major."""
    if op is ops.Transpose or (op is ops.Gather and attrs["axis"] != 0):
        return True
    if op in (ops.MatMul, ops.FusedMatMul) and rank <= 3:
        return False  # matrices come out row-major, and only their batch axes follow the operands
    return any(operand.permuted for operand in operands)


def record(op: Op, *operands: Any, **attrs: Any) -> Any:
    return record_many(op, *operands, **attrs)[0]
