"""A plan: the launches for one input signature, in order, and where each buffer lives."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphviz_opt import ops
from graphviz_opt.ir import Graph, Tensor

from . import loops
from .in_place import merge_writes
from .layout import Buffer, Layout, parts
from .lazy import Lazy
from .lowering import Lowering
from .products import Multiply
from .steps import Call, Launch, Loop

ALIGNMENT = 256


class Lifetime(NamedTuple):
    """The first and the last step that use a buffer."""

    first: int
    last: int


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Layout]  # an input buffer's address is that of its array's first element
    steps: Sequence[Launch | Call]
    outputs: Sequence[Layout]
    arena: dict[Buffer, int]  # where each temporary starts, in bytes
    arena_size: int
    lifetimes: dict[Buffer, Lifetime]

    @property
    def output_buffers(self) -> list[Buffer]:
        return [b for b in dict.fromkeys(at.buffer for at in self.outputs) if b.kind == "output"]

    @property
    def bytes_needed(self) -> int:
        """The memory that one call allocates."""
        return self.arena_size + sum(buffer.nbytes for buffer in self.output_buffers)


def make_plan(
    graph: Graph, strides: Sequence[Sequence[int]], multiply: Multiply, distinct: bool = True
) -> Plan:
    """Plan a specialized graph whose inputs have these strides, counted in elements."""
    lowering = Lowering(multiply, distinct)
    emitter = lowering.emitter
    inputs = []
    values: dict[Tensor, Lazy] = {}
    for node, steps_between in zip(graph.inputs, strides, strict=True):
        spec = node.outputs[0].spec
        assert spec.dtype is not None
        inputs.append(
            Layout.of(Buffer("input", spec.dtype, spec.sizes), 0, spec.sizes, steps_between)
        )
        values[node.outputs[0]] = emitter.lazy(inputs[-1])
    for node in graph.nodes:
        if node.op is not ops.Input:
            results = lowering.run(node, [values[tensor] for tensor in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
    outputs = [emitter.in_memory(values[output.tensor]) for output in graph.outputs]
    for layout in outputs:
        if layout.buffer.kind == "temporary":
            layout.buffer.kind = "output"
    steps = [loops.launch(s) if isinstance(s, Loop) else s for s in merge_writes(emitter.steps)]
    lifetimes = _lifetimes(steps)
    return Plan(inputs, steps, outputs, *_share_memory(steps, lifetimes), lifetimes)


def _lifetimes(steps: Sequence[Launch | Call]) -> dict[Buffer, Lifetime]:
    found: dict[Buffer, Lifetime] = {}
    for index, step in enumerate(steps):
        for buffer in step.buffers:
            found[buffer] = Lifetime(found[buffer].first if buffer in found else index, index)
    return found


def _share_memory(
    steps: Sequence[Launch | Call], lifetimes: dict[Buffer, Lifetime]
) -> tuple[dict[Buffer, int], int]:
    """Give each temporary the lowest place that is free for as long as it lives."""
    used = [[b for b in dict.fromkeys(step.buffers) if b.kind == "temporary"] for step in steps]
    starts: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = [(0, 2**63)]
    size = 0
    for index, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in starts:
                starts[buffer] = _claim(gaps, _padded(buffer))
                size = max(size, starts[buffer] + _padded(buffer))
        for buffer in buffers:
            if lifetimes[buffer].last == index:
                _release(gaps, starts[buffer], starts[buffer] + _padded(buffer))
    return starts, size


def _padded(buffer: Buffer) -> int:
    return max(1, parts(buffer.nbytes, ALIGNMENT)) * ALIGNMENT


def _claim(gaps: list[tuple[int, int]], size: int) -> int:
    index = next(index for index, (start, end) in enumerate(gaps) if end - start >= size)
    start, end = gaps[index]
    gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
    return start


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    low = high = bisect.bisect(gaps, (start, end))
    if low and gaps[low - 1][1] == start:
        low, start = low - 1, gaps[low - 1][0]
    if gaps[high][0] == end:
        high, end = high + 1, gaps[high][1]
    gaps[low:high] = [(start, end)]
