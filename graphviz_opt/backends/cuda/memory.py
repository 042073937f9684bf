"""Where a plan's buffers are during a call."""

from collections.abc import Callable, Sequence
from typing import Any

from graphviz_opt.ir.spec import Array
from graphviz_opt.kernel.layout import Buffer, Layout, row_major
from graphviz_opt.kernel.plan import Plan

from . import transfers

# A `cupy.cuda.MemoryPointer` for each input, each result buffer, each constant and the arena.
Pointers = Sequence[Any]


class Places:
    def __init__(self, cupy: Any, plan: Plan) -> None:
        self.cupy, self.plan = cupy, plan
        used = [*(b for s in plan.steps for b in s.buffers), *(at.buffer for at in plan.outputs)]
        constants = [buffer for buffer in dict.fromkeys(used) if buffer.kind == "constant"]
        self.constants = [transfers.constant(buffer.array).data for buffer in constants]
        buffers = [*(layout.buffer for layout in plan.inputs), *plan.output_buffers, *constants]
        self.positions = {buffer: position for position, buffer in enumerate(buffers)}

    def locate(self, buffer: Buffer, offset: int = 0) -> tuple[int, int]:
        """A position among a call's pointers, and the bytes from there to an element."""
        start = offset * buffer.dtype.itemsize
        if buffer.kind == "temporary":
            return len(self.positions), self.plan.arena[buffer] + start
        return self.positions[buffer], start

    def whole(self, buffer: Buffer) -> Layout:
        """All of a buffer. An input has the strides that it came with."""
        return (
            self.plan.inputs[self.positions[buffer]] if buffer.kind == "input" else buffer.whole()
        )

    def viewer(self, layout: Layout) -> Callable[[Pointers], Array]:
        ndarray, shape, dtype = self.cupy.ndarray, layout.shape, layout.buffer.dtype
        if 0 in shape:  # its buffer may be a null pointer, to which nothing can be added
            return lambda pointers: ndarray(shape, dtype)
        position, start = self.locate(layout.buffer, layout.offset)
        is_dense = layout == Layout.of(layout.buffer, layout.offset, shape, row_major(shape))
        strides = None if is_dense else tuple(step * dtype.itemsize for step in layout.strides)
        return lambda pointers: ndarray(shape, dtype, pointers[position] + start, strides)
