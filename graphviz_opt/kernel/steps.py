"""What a plan is made of."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from graphviz_opt.ir import Node

from .form import Address
from .layout import Buffer, Layout
from .lazy import Lazy, reads_in

Assignment = tuple[Lazy, Layout]  # a value, and where it goes


@dataclass(frozen=True)
class Launch:
    """A generated kernel: a `Kernel`, or a back end's own kind, such as a matrix product."""

    node: Node
    kernel: Hashable
    arguments: Sequence[Address]

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer, _ in self.arguments]


@dataclass(frozen=True)
class Call:
    """A library call: `function(xp, inputs, outputs)` fills the arrays in `outputs`."""

    node: Node
    function: Callable[[Any, Sequence[Any], Sequence[Any]], object]
    inputs: Sequence[Layout]
    outputs: Sequence[Layout]

    @property
    def buffers(self) -> list[Buffer]:
        return [layout.buffer for layout in (*self.inputs, *self.outputs)]


@dataclass(frozen=True)
class Loop:
    """Assignments that will be one kernel. Each reads memory as it was before any of them."""

    node: Node
    assignments: Sequence[Assignment]
    in_place: bool = False  # it carries out an Assign

    @property
    def buffers(self) -> list[Buffer]:
        reads = [read for value, _ in self.assignments for read in reads_in(value.expr)]
        return [read.layout.buffer for read in reads] + [at.buffer for _, at in self.assignments]
