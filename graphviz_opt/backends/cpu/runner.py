"""Turns a plan into a Python function that allocates the results and makes the native calls."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Graph, Node
from graphviz_opt.ir.errors import byte_size
from graphviz_opt.ir.spec import Array
from graphviz_opt.kernel.layout import Buffer, Layout
from graphviz_opt.kernel.plan import Plan, make_plan
from graphviz_opt.kernel.steps import Call, Launch

from ..backend import Runner
from ..eager import failure
from . import compiler, memory, threads
from .matmul import multiply

# In instructions times lanes. Less than a chunk is not worth another thread's attention, and
# between native calls Python can see an interrupt.
_CHUNK, _WORTH_RELEASING_THE_GIL, _LONGEST_CALL = 2**16, 2**19, 2**33
_CHUNKS_PER_THREAD = 32
_BYTE = np.dtype("uint8")


def _has_whole_strides(array: Array) -> bool:
    return all(stride % array.itemsize == 0 for stride in array.strides)


def plan_for(graph: Graph, examples: Sequence[Array], distinct: bool = True) -> Plan:
    strides = [[stride // array.itemsize for stride in array.strides] for array in examples]
    return make_plan(graph, strides, multiply, distinct)


def source_of(kernel: Hashable, name: str) -> str:
    return compiler.module_text({name: compiler.printed(kernel)})


def prepare(graph: Graph, examples: Sequence[Array], distinct: bool) -> Runner:
    if all(map(_has_whole_strides, examples)):
        return _Binding(plan_for(graph, examples, distinct)).runner()
    run = prepare(graph, [a if _has_whole_strides(a) else a.copy() for a in examples], distinct)

    def run_on_copies(*arrays: Array) -> Sequence[Array]:
        """A field of a packed record array has strides that are not whole elements."""
        copies = [array if _has_whole_strides(array) else array.copy() for array in arrays]
        results = run(*copies)
        for array, copy in zip(arrays, copies, strict=True):
            if copy is not array and graph.effects and array.tobytes() != copy.tobytes():
                array[...] = copy
        return results

    return run_on_copies


def step_times(graph: Graph, arrays: Sequence[Array], repeats: int) -> list[tuple[Node, float]]:
    """The median seconds of each step, timed where it stands in the plan."""
    copies = [array.copy(order="K") for array in arrays]
    binding = _Binding(plan_for(graph, copies))
    steps = binding.plan.steps
    calls = [binding.native([s]) if isinstance(s, Launch) else binding.library(s) for s in steps]
    results = [np.empty(buffer.shape, buffer.dtype) for buffer in binding.plan.output_buffers]
    memories = (*copies, *results, memory.aligned([binding.arena_size], _BYTE))
    seconds = np.empty((repeats + 1, len(steps)))
    for repeat in range(repeats + 1):
        for copy, array in zip(copies if graph.effects else (), arrays, strict=False):
            copy[...] = array
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call(*memories)
            seconds[repeat, index] = time.perf_counter() - start
    return [(step.node, float(t)) for step, t in zip(steps, np.median(seconds[1:], 0), strict=True)]


class _Binding:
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
                [address, kernel.units, math.ceil(kernel.units / chunks), 4 + len(words), *words]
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

    def runner(self) -> Runner:
        """Straight-line source, since a loop over the steps costs more than a small kernel."""
        plan = self.plan
        names: dict[str, Any] = {"empty": np.empty, "recycled": memory.recycled, "binding": self}
        arrays = [f"array{position}" for position in range(len(self.positions) + 1)]
        listed, lines = ", ".join(arrays), []
        for buffer in plan.output_buffers:
            name = arrays[self.positions[buffer]]
            names[f"{name}_dtype"] = buffer.dtype
            maker, size = (
                ("empty", "") if buffer.nbytes < memory.LARGE else ("recycled", buffer.nbytes)
            )
            lines.append(f"{name} = {maker}({buffer.shape}, {name}_dtype, {size})")
        calls = self.calls()
        names |= {f"call{index}": call for index, call in enumerate(calls)}
        arena, keeps_arena = arrays[-1], self.arena_size and plan.arena_size < 16 * memory.LARGE
        names |= {"arenas": [], "byte": _BYTE, "aligned": memory.aligned}
        if keeps_arena:  # taking it off a list makes it this caller's own
            lines += [f"try: {arena} = arenas.pop()"]
            lines += [f"except IndexError: {arena} = aligned([{self.arena_size}], byte)"]
        elif self.arena_size:
            lines.append(f"{arena} = recycled([{self.arena_size}], byte, {self.arena_size})")
        else:
            names[arena] = np.empty(0, _BYTE)
        lines.append(f"arrays = ({listed},)")
        lines += [f"call{index}(*arrays)" for index in range(len(calls))]
        lines += [f"arenas.append({arena})"] if keeps_arena else []
        results = []
        for index, layout in enumerate(plan.outputs):
            names[f"view{index}"] = self.viewer(layout)
            whole = self.is_whole(layout)
            results.append(
                arrays[self.positions[layout.buffer]] if whole else f"view{index}(arrays)"
            )
        needs = byte_size(self.arena_size + sum(buffer.nbytes for buffer in plan.output_buffers))
        names["too_large"] = Error(f"There is not enough memory: this call needs {needs}")
        source = [
            f"def run({', '.join(arrays[: len(plan.inputs)])}):",
            "    try:",
            *(f"        {line}" for line in lines),
            "    except MemoryError:",
            "        raise too_large from None",
            f"    return [{', '.join(results)}]",
        ]
        exec(compile("\n".join(source), "<fused program>", "exec"), names)
        run: Runner = names["run"]
        return run
