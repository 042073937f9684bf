"""Turns a plan into a Python function that allocates the results and makes the native calls."""

import time
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Graph, Node
from graphviz_opt.ir.errors import byte_size
from graphviz_opt.ir.spec import Array
from graphviz_opt.kernel.plan import Plan, make_plan
from graphviz_opt.kernel.steps import Launch

from ..backend import Runner
from . import compiler, memory
from .binding import Binding
from .matmul import multiply

_LARGEST_KEPT_ARENA = 16 * memory.LARGE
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
        return _runner(Binding(plan_for(graph, examples, distinct)))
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
    binding = Binding(plan_for(graph, copies))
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


def _runner(binding: Binding) -> Runner:
    """Straight-line source, since a loop over the steps costs more than a small kernel."""
    plan = binding.plan
    needs = byte_size(binding.scratch + plan.bytes_needed)
    names: dict[str, Any] = {
        "binding": binding,  # which keeps the machine code alive
        "empty": np.empty,
        "aligned": memory.aligned,
        "recycled": memory.recycled,
        "byte": _BYTE,
        "arenas": [],
        "arena": np.empty(0, _BYTE),
        "too_large": lambda: Error(f"There is not enough memory: this call needs {needs}"),
    }
    arrays = {buffer: f"array{position}" for buffer, position in binding.positions.items()}
    lines = []
    for buffer in plan.output_buffers:
        names[f"{arrays[buffer]}_dtype"] = buffer.dtype
        kind = f"{buffer.shape}, {arrays[buffer]}_dtype"
        is_small = buffer.nbytes < memory.LARGE
        maker = f"empty({kind})" if is_small else f"recycled({kind}, {buffer.nbytes})"
        lines.append(f"{arrays[buffer]} = {maker}")
    take_arena, return_arena = _arena_lines(binding)
    lines += [*take_arena, f"arrays = ({', '.join([*arrays.values(), 'arena'])},)"]
    for index, call in enumerate(binding.calls()):
        names[f"call{index}"] = call
        lines.append(f"call{index}(*arrays)")
    results = []
    for index, layout in enumerate(plan.outputs):
        names[f"view{index}"] = binding.viewer(layout)
        is_whole = binding.is_whole(layout)
        results.append(arrays[layout.buffer] if is_whole else f"view{index}(arrays)")
    source = [
        f"def run({', '.join(arrays[layout.buffer] for layout in plan.inputs)}):",
        "    try:",
        *(f"        {line}" for line in [*lines, *return_arena]),
        "    except MemoryError:",
        "        raise too_large() from None",
        f"    return [{', '.join(results)}]",
    ]
    exec(compile("\n".join(source), "<fused program>", "exec"), names)
    run: Runner = names["run"]
    return run


def _arena_lines(binding: Binding) -> tuple[list[str], list[str]]:
    """To get the arena, and to give it back. Taking one off a list makes it this caller's own."""
    size = binding.arena_size
    if not size:
        return [], []
    if binding.plan.arena_size >= _LARGEST_KEPT_ARENA:
        return [f"arena = recycled([{size}], byte, {size})"], []
    take = ["try: arena = arenas.pop()", f"except IndexError: arena = aligned([{size}], byte)"]
    return take, ["arenas.append(arena)"]
