"""A plan's steps as native calls and NumPy calls, on the arrays of one call."""

from collections.abc import Callable, Sequence

import numpy as np

from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import Array
from graphviz_opt.kernel.layout import Buffer, Layout, parts
from graphviz_opt.kernel.plan import Plan
from graphviz_opt.kernel.steps import Call, Launch

from ..eager import failure
from . import compiler, memory, threads

# In instructions times lanes. Less than a chunk is not worth another thread's attention, and
# between native calls Python can see an interrupt.
_CHUNK, _WORTH_RELEASING_THE_GIL, _LONGEST_CALL = 2**16, 2**19, 2**33
_CHUNKS_PER_THREAD = 32


class Binding:
    """Every call is given the inputs, then the result buffers, and last the arena."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.kernels = compiler.compiled(s.kernel for s in plan.steps if isinstance(s, Launch))
        buffers = [*(layout.buffer for layout in plan.inputs), *plan.output_buffers]
        self.positions = {buffer: position for position, buffer in enumerate(buffers)}
        self.scratch = max((item.scratch_bytes for item in self.kernels.values()), default=0)
        self.arena_size = self.scratch + plan.arena_size

    def locate(self, buffer: Buffer) -> tuple[int, int]:
        """A position among a call's arrays and a byte offset, or -1 and a constant's address."""
        if buffer.array is not None:
            return -1, buffer.array.ctypes.data
        if buffer.kind == "temporary":
            return len(self.positions), self.scratch + self.plan.arena[buffer]
        return self.positions[buffer], 0

    def native(self, launches: Sequence[Launch]) -> Callable[..., object]:
        entries = []
        for launch in launches:
            kernel = self.kernels[launch.kernel]
            chunks = max(1, min(kernel.work // _CHUNK, _CHUNKS_PER_THREAD * threads.count()))
            words = []
            for buffer, offset in launch.arguments:
                position, start = self.locate(buffer)
                words += [position, start + offset * buffer.dtype.itemsize]
            address = kernel.native.address
            entries.append(
                [address, kernel.units, parts(kernel.units, chunks), 4 + len(words), *words]
            )
        work = sum(self.kernels[launch.kernel].work for launch in launches)
        return threads.native_call(entries, work >= _WORTH_RELEASING_THE_GIL)

    def viewer(self, layout: Layout) -> Callable[[Sequence[Array]], Array]:
        buffer = layout.buffer
        if buffer.array is not None:
            fixed = memory.view(buffer.array, 0, layout)
            return lambda arrays: fixed
        position, start = self.locate(buffer)
        if self.is_whole(layout):
            return lambda arrays: arrays[position]
        return lambda arrays: memory.view(arrays[position], start, layout)

    def is_whole(self, layout: Layout) -> bool:
        """Whether the layout is one of a call's arrays, just as it is."""
        if layout.buffer.kind == "input":
            return layout == self.plan.inputs[self.positions[layout.buffer]]
        return layout.buffer.kind == "output" and layout == layout.buffer.whole()

    def library(self, step: Call) -> Callable[..., object]:
        inputs, outputs = list(map(self.viewer, step.inputs)), list(map(self.viewer, step.outputs))

        @np.errstate(all="ignore")
        def call(*arrays: Array) -> None:
            try:
                step.function(
                    np, [view(arrays) for view in inputs], [view(arrays) for view in outputs]
                )
            except (Error, ValueError, IndexError) as error:
                raise failure(step.node, error) from None

        return call

    def calls(self) -> list[Callable[..., object]]:
        """Launches that follow one another share one native call."""
        runs: list[Call | list[Launch]] = []
        work = 0
        for step in self.plan.steps:
            if isinstance(step, Call):
                runs.append(step)
                continue
            if not runs or isinstance(runs[-1], Call) or work > _LONGEST_CALL:
                runs.append([])
                work = 0
            assert isinstance(runs[-1], list)
            runs[-1].append(step)
            work += self.kernels[step.kernel].work
        return [self.library(run) if isinstance(run, Call) else self.native(run) for run in runs]
