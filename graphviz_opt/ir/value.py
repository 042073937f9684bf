"""A tensor together with the builder that it belongs to, so that `x * 2` can add a node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import constants
from .arithmetic import Arithmetic
from .dims import Shape
from .node import Node, Tensor
from .op import Op
from .spec import Array, DType, Spec

if TYPE_CHECKING:
    from .builder import Builder


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value(Arithmetic):
    """What importers, gradients, decompositions and rules all compute with. It never casts."""

    builder: Builder
    tensor: Tensor

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def spec(self) -> Spec:
        return self.tensor.spec

    @property
    def shape(self) -> Shape | None:
        return self.tensor.spec.shape

    @property
    def dtype(self) -> DType | None:
        return self.tensor.spec.dtype

    @property
    def node(self) -> Node:
        return self.builder.node(self.tensor.node)

    @property
    def op(self) -> Op:
        return self.builder.op_of(self.tensor.node)

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.node.attrs

    @property
    def inputs(self) -> tuple[Value, ...]:
        node = self.builder.look_through(self.tensor.node)
        return tuple(Value(self.builder, tensor) for tensor in node.inputs)

    @property
    def is_constant(self) -> bool:
        return self.op == "Const"

    @property
    def constant(self) -> Array | None:
        """The read-only array of a Const, and None for any other node."""
        if not self.is_constant:
            return None
        return self.builder.look_through(self.tensor.node).attrs["value"]

    @property
    def fill(self) -> Array | None:
        """The one number that every element is known to hold, or None."""
        value = self.inputs[0] if self.op in ("BroadcastTo", "Identity", "Snapshot") else self
        if value.op == "FullLike":
            attrs = self.builder.look_through(value.tensor.node).attrs
            return attrs["dtype"].type(attrs["value"])
        return None if value.constant is None else constants.fill_of(value.constant)

    def lift(self, operand: Any) -> Value:
        """An operand as a value: a number takes this value's dtype, and an array keeps its own."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.builder.constant(np.array(operand))
        with np.errstate(over="ignore"):
            return self.builder.constant(np.array(operand, self.dtype))

    def cast(self, dtype: DType | None) -> Value:
        if dtype is None or (self.dtype is not None and dtype == self.dtype):
            return self
        return Op.registry["Cast"](self, dtype=np.dtype(dtype))

    def _apply(self, op: str, *operands: Any) -> Any:
        return Op.registry[op](*operands)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self.tensor == other.tensor

    def __hash__(self) -> int:
        return hash(self.tensor)

    def __repr__(self) -> str:
        """A small constant reads as its value, and anything else as its name."""
        shown = constants.describe(self.attrs["value"]) if self.is_constant else None
        return self.name if shown is None or shown.startswith("all") else shown
