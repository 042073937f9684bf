"""What a converter is given: one TensorFlow node's attributes, and the graph so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from graphviz_opt.formats.importing import Unsupported, require
from graphviz_opt.ir import Error, Value
from graphviz_opt.ir.spec import DType

from .. import tensors
from ..assembler import Assembler
from ..records import Record

# (call, *inputs) -> the node's output, or all of them
Converter = Callable[..., Value | Sequence[Value]]
T = TypeVar("T")

_FIELDS = {bool: "b", int: "i", float: "f", str: "s", tuple: "list"}


@dataclass
class Context:
    builder: Assembler
    producer: int  # the version of the format
    why_no_value: str  # what to say when a variable is read before it is assigned
    shared_variables: dict[tuple[str, str], int] = field(default_factory=dict)  # node ids
    repeated_bytes: int = 0  # written out for constants that the file stores abbreviated


@dataclass(frozen=True)
class Call:
    record: Record
    context: Context
    outputs_read: int

    @property
    def builder(self) -> Assembler:
        return self.context.builder

    def field(self, name: str, kind: str) -> Any:
        """One field of an attribute that the op cannot do without."""
        value = self.record.attrs.get(name)
        if value is None or value.WhichOneof("value") != kind:
            raise Error(f"its attribute {name!r} is missing or of the wrong kind")
        return getattr(value, kind)

    def attr(self, name: str, default: T) -> T:
        """A flag, a number, a string or a tuple of integers, whichever the default is."""
        value = self.record.attrs.get(name)
        if value is None or value.WhichOneof("value") is None:
            return default
        found = self.field(name, _FIELDS[type(default)])
        if isinstance(default, str):
            found = found.decode(errors="replace")
        return tuple(found.i) if isinstance(default, tuple) else found  # type: ignore[return-value]

    def choice(self, name: str, *choices: str) -> str:
        """A string attribute, of which these values are supported and the first is the default."""
        chosen = self.attr(name, choices[0])
        require(chosen in choices)
        return chosen

    def dtype(self, name: str, default: str | None = None) -> DType:
        if default is not None and name not in self.record.attrs:
            return np.dtype(default)
        dtype = tensors.dtype_of(self.field(name, "type"))
        if dtype is None:
            raise Unsupported
        return dtype

    @property
    def has_supported_types(self) -> bool:
        attrs = [value for key, value in self.record.attrs.items() if not key.startswith("_")]
        numbers = [number for value in attrs for number in (value.type, *value.list.type) if number]
        return all(n == tensors.RESOURCE or tensors.dtype_of(n) is not None for n in numbers)


def is_integer(x: Value) -> bool:
    if x.dtype is None:
        raise Unsupported
    return x.dtype.kind in "iu"
