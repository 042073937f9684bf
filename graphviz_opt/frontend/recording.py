"""The graph under construction, and the memory behind each traced array."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Op, Value
from graphviz_opt.ir.errors import InvalidNode
from graphviz_opt.ir.spec import Array, checked_dtype

from .location import TracingError, untraceable, user_origin

if TYPE_CHECKING:
    from .tracer import Tracer


@dataclass(eq=False)
class Memory:
    """What a traced array shares with its views."""

    depth: int  # how many `grad` calls were open when it was made
    argument: str | None = None
    example: Array | None = None  # an argument that is not contiguous, for its strides
    writes: int = 0
    last_write: int | None = None  # a node's id
    # NumPy lays a result out like its operands, and executors need not. That only shows when a
    # reshape, which is a view or a copy depending on the layout, meets a write.
    layout_unsure: bool = False
    unwritable: str | None = None  # why a write cannot be traced


class Recording:
    def __init__(self, outermost: FrameType | None) -> None:
        self.builder = Builder()
        self.outermost = outermost
        self.is_open = True
        self.depth = 0
        # Copies that stand for views or selections, and the error if one is never written back.
        self.unsaved: dict[Memory, Error] = {}
        # Nodes that only grad needed. A copy stays if its memory is written to.
        self.scaffolding: dict[int, Memory | None] = {}
        self._captured: dict[int, tuple[Array, Value]] = {}

    def locate(self) -> None:
        if not self.is_open:
            raise untraceable(
                "this traced value has outlived its trace. Return it instead of storing it."
            )
        self.builder.origin = user_origin(self.outermost)

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """A copy of a captured array or number. An array that is used again is stored once."""
        self.locate()
        try:
            with np.errstate(all="ignore"):
                array = np.array(value, dtype, order="C")
            checked_dtype(array.dtype)
        except TracingError:
            raise
        except (Error, OverflowError, TypeError, ValueError) as error:
            raise untraceable(f"this operand cannot be a constant: {error}") from None
        if array.ndim == 0 or not isinstance(value, np.ndarray):
            return self.builder.constant(array)
        earlier = self._captured.get(id(value))
        if earlier is None or not _same_bits(earlier[0], array):
            earlier = self._captured[id(value)] = (array, self.builder.constant(array))
        return earlier[1]

    def read(self, tracer: Tracer) -> Value:
        """The tensor that holds a traced array's contents now, after every write so far."""
        if tracer.recording is not self:
            raise untraceable("this value belongs to another trace. Pass it in as an argument.")
        self.locate()
        memory = tracer.memory
        if tracer.view_of is not None and tracer.view_of[0].writes != tracer.view_of[1]:
            raise untraceable(
                "the array that this was taken from has since been written to. Take a .copy()."
            )
        if tracer.writes_seen != memory.writes:
            tracer.writes_seen = memory.writes
            if memory.last_write is not None:
                tracer.value = self.builder.emit(
                    ops.Identity, [tracer.value], {}, control=[memory.last_write]
                )[0]
            elif tracer.parent is not None:
                # Under grad a write makes a new tensor (see `writes.py`), so a view is made again.
                node = tracer.value.node
                inputs = [self.read(tracer.parent), *tracer.value.inputs[1:]]
                tracer.value = self.builder.copy(node, inputs)[tracer.value.tensor.slot]
        return tracer.value

    def refuse_concrete_target(self) -> NoReturn:
        raise untraceable(
            "a traced value cannot be written into a concrete array. Write acc = acc + x for"
            " acc += x, start from np.zeros_like(x), or pass the array in as an argument."
        )

    def emit(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> tuple[Value, ...]:
        self.locate()
        try:
            return self.builder.emit(op, operands, attrs)
        except InvalidNode as error:
            raise untraceable(f"{op.name}: {error.cause}") from None


# Set during a trace, so that `grad` joins it even when only its function's closure is traced.
current_recording: ContextVar[Recording | None] = ContextVar("current_recording", default=None)


def _same_bits(a: Array, b: Array) -> bool:
    return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())
