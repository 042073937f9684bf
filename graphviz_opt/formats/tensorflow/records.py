"""TensorFlow's nodes as plain records, and its dtypes, shapes and stored tensors as NumPy's."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphviz_opt.formats.importing import MOST_AXES, check_tensor_size
from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import FLOAT16, Array, DType

from .parsing import Message

MOST_OUTPUTS = 100_000
RESOURCE = 20  # the dtype of a handle to a variable
_REFERENCE = 100  # added to a dtype's number for a reference to a variable of that dtype

# By TensorFlow's number: the dtype, and the field that lists a tensor's elements one by one.
_TYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    17: ("uint16", "int_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}


class Edge(NamedTuple):
    """One output of a node."""

    node: str
    slot: int = 0

    @staticmethod
    def parse(text: str) -> "Edge":
        node, colon, slot = text.rpartition(":")
        return Edge(node, checked_slot(slot, text)) if colon and slot.isdecimal() else Edge(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}" if self.slot else self.node


def checked_slot(digits: str, text: str) -> int:
    if len(digits) > 9 or not digits.isdecimal() or int(digits) >= MOST_OUTPUTS:
        raise Error(f"{text!r:.100} names no output: a node may have {MOST_OUTPUTS:,} at most")
    return int(digits)


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    op: str
    inputs: tuple[Edge, ...]
    control: tuple[str, ...]
    attrs: Mapping[str, Message]

    @staticmethod
    def of(node: Message) -> "Record":
        if not node.name or not node.op:
            raise Error(f"A node has no name or no op: {node.name or node.op!r}")
        inputs = tuple(Edge.parse(text) for text in node.input if not text.startswith("^"))
        control = tuple(text[1:] for text in node.input if text.startswith("^"))
        return Record(node.name, node.op, inputs, control, dict(node.attr))

    @property
    def sources(self) -> Iterator[str]:
        """The names of the nodes that must come first."""
        yield from (edge.node for edge in self.inputs)
        yield from self.control


def by_name(records: Iterable[Record]) -> dict[str, Record]:
    """The records, once they are seen to have distinct names and no dangling input."""
    found: dict[str, Record] = {}
    for record in records:
        if found.setdefault(record.name, record) is not record:
            raise Error(f"Two nodes are named {record.name!r}")
    for record in found.values():
        for source in record.sources:
            if source not in found:
                raise Error(
                    f"The node {record.name!r} has a dangling input: no node is named {source!r}"
                )
    return found


def needed_by(names: Iterable[str], records: Mapping[str, Record]) -> dict[str, Record]:
    """The named nodes and all that they read or wait for, in their original order."""
    pending = list(names)
    reached = set(pending)
    while pending:
        new = set(records[pending.pop()].sources) - reached
        reached |= new
        pending += new
    return {name: record for name, record in records.items() if name in reached}


def without_back_edges(records: Mapping[str, Record]) -> dict[str, Record]:
    """A TensorFlow 1 loop is a legal cycle, closed by an edge from NextIteration to Merge."""

    def opened(merge: Record) -> Record:
        forward = (e for e in merge.inputs if not records[e.node].op.endswith("NextIteration"))
        return replace(merge, inputs=tuple(forward))

    return {
        name: opened(record) if record.op in ("Merge", "RefMerge") else record
        for name, record in records.items()
    }


def sinks(records: Sequence[Record]) -> list[Record]:
    """The nodes that nothing reads or waits for."""
    used = {source for record in records for source in record.sources}
    return [record for record in records if record.name not in used]


def dtype_of(number: int) -> DType | None:
    """None for strings, complex numbers, bfloat16 and the other types that no op here takes."""
    entry = _TYPES.get(number % _REFERENCE)
    return None if entry is None else np.dtype(entry[0])


def shape_of(shape: Message) -> list[int | None] | None:
    if shape.unknown_rank:
        return None
    if len(shape.dim) > MOST_AXES:
        raise Error(f"a shape has {len(shape.dim)} axes, and the limit is {MOST_AXES}")
    return [None if dim.size == -1 else dim.size for dim in shape.dim]


def repeated_bytes(tensor: Message) -> int:
    """How much `array_of` writes out beyond what the file holds."""
    dtype_name, field = _TYPES[tensor.dtype % _REFERENCE]
    listed, count = len(getattr(tensor, field)), math.prod(d.size for d in tensor.tensor_shape.dim)
    return max(count - listed, 0) * np.dtype(dtype_name).itemsize if listed > 1 else 0


def array_of(tensor: Message, name: str) -> Array:
    """The value of a tensor whose dtype is supported."""
    dtype_name, field = _TYPES[tensor.dtype % _REFERENCE]
    dtype, declared = np.dtype(dtype_name), shape_of(tensor.tensor_shape)
    shape = [size for size in declared or () if size is not None and size >= 0]
    if shape != declared:
        raise Error("its value has no definite shape")
    check_tensor_size(name, shape, dtype.itemsize)
    count = math.prod(shape)
    if content := tensor.tensor_content:
        if len(content) != count * dtype.itemsize:
            raise Error(f"it holds {len(content)} bytes, which is not a {dtype} tensor of {shape}")
        stored = np.frombuffer(content, dtype.newbyteorder("<"))
        return stored.astype(dtype, copy=False).reshape(shape)
    listed = np.array(getattr(tensor, field), np.uint64 if field == "uint64_val" else None)
    listed = listed.astype(np.uint16).view(dtype) if dtype == FLOAT16 else listed.astype(dtype)
    if listed.size > max(count, 1):
        raise Error(f"it lists {listed.size} elements for the shape {shape}")
    if listed.size <= 1:
        return np.broadcast_to(listed[0] if listed.size else dtype.type(0), shape)
    return np.pad(listed, (0, count - listed.size), "edge").reshape(shape)  # the last one repeats
