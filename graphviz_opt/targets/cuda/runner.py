"""Turns a graph into a function of arrays that runs on the GPU, on CuPy's current stream."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.graph import buffers
from graphviz_opt.ir.spec import Array
from graphviz_opt.loops.emitter import Call, Launch
from graphviz_opt.loops.lower import Direct
from graphviz_opt.loops.nest import Nest
from graphviz_opt.loops.plan import Plan, make_plan

from .. import Runner, eager
from . import compiler, device
from .library import Library
from .memory import Places, Pointers, download, in_row_major, upload, with_transfers
from .printer import VECTOR_BYTES
from .replay import replayed
from .schedule import keys_in_a_block, multiply

Action = Callable[[Pointers], None]


def plan_for(
    graph: Graph, examples: Sequence[Array], distinct: bool = True, aligned: bool = True
) -> Plan:
    """`aligned` promises that every input starts on a 16-byte boundary, as a new array does."""

    def with_alignments(launch: Launch) -> Launch:
        parameters = []
        for array, at in zip(launch.nest.parameters, launch.arguments, strict=True):
            size = array.dtype.itemsize
            start = VECTOR_BYTES if aligned or at.buffer.kind != "input" else size
            parameters.append(replace(array, alignment=math.gcd(start, at.offset * size)))
        return replace(launch, nest=replace(launch.nest, parameters=tuple(parameters)))

    strides = [[stride // array.itemsize for stride in array.strides] for array in examples]
    plan = make_plan(graph, strides, multiply, distinct, Direct(keys_in_a_block))
    steps = [with_alignments(_filters_last(s)) if isinstance(s, Launch) else s for s in plan.steps]
    return replace(plan, steps=steps)


def _filters_last(launch: Launch) -> Launch:
    """Constant filters are laid out once in the order of the loops, so that reads coalesce."""
    parameters, arguments = list(launch.nest.parameters), list(launch.arguments)
    if (
        launch.node.op is not ops.Conv
        or not launch.nest.is_product
        or not parameters[1].is_constant
    ):
        return launch
    arguments[1] = in_row_major(arguments[1])
    parameters[1] = replace(parameters[1], strides=arguments[1].strides)
    return Launch(launch.node, replace(launch.nest, parameters=tuple(parameters)), arguments)


def launcher(
    nest: Nest, arrays: Sequence[Array]
) -> tuple[Callable[[], object], Callable[[], object]]:
    kernel = compiler.compiled([nest], is_plain=False)[nest]
    blocks = {id(array.base): array.base for array in arrays}
    copies = {key: upload(block) for key, block in blocks.items()}
    pointers = [copies[id(a.base)].data + (a.ctypes.data - a.base.ctypes.data) for a in arrays]

    def write_back() -> None:
        for key, block in blocks.items():
            block[...] = download(copies[key])

    return lambda: kernel(pointers), write_back


def prepare(graph: Graph, examples: Sequence[Array], distinct: bool) -> Runner:
    return with_transfers(_fused(graph, distinct), examples, _written(graph))


def prepare_eager(graph: Graph, examples: Sequence[Array], distinct: bool) -> Runner:
    run = eager.prepare(graph, _library(device.require()))
    return with_transfers(run, examples, _written(graph))


def _written(graph: Graph) -> set[int]:
    owners = buffers(graph.nodes)
    targets = {owners[tensor] for node in graph.nodes for tensor in node.written}
    return {index for index, node in enumerate(graph.inputs) if node.outputs[0] in targets}


@functools.cache
def _library(cupy: Any) -> Library:
    return Library(cupy, _fused)


def _fused(graph: Graph, distinct: bool = True) -> Runner:
    """A signature does not say which GPU the arrays are on, or whether they are aligned."""
    cupy = device.require()
    current_device = cupy.cuda.runtime.getDevice
    variants: dict[tuple[int, bool], Callable[[Sequence[Array], list[Any]], list[Array]]] = {}

    def run(*arrays: Array) -> Sequence[Array]:
        gpu, bits = current_device(), 0
        pointers = [array.data for array in arrays]
        for pointer in pointers:
            bits |= pointer.ptr
            if pointer.device_id != gpu and pointer.ptr:
                raise Error(
                    f"An argument is on GPU {pointer.device_id}, but the current device is {gpu}:"
                    " copy it there, or call the program under `with array.device:`"
                )
        key = (gpu, bits % VECTOR_BYTES == 0)
        if not key[1] and any(array.data.ptr % array.itemsize for array in arrays):
            raise Error("A CuPy argument does not start at a whole element: pass a copy of it")
        if key not in variants:
            variants[key] = _bound(cupy, plan_for(graph, arrays, distinct, aligned=key[1]))
        return variants[key](arrays, pointers)

    return run


def _bound(cupy: Any, plan: Plan) -> Callable[[Sequence[Array], list[Any]], list[Array]]:
    places = Places(cupy, plan)
    steps = _actions(plan, places, _library(cupy))
    allocations = [(buffer.shape, buffer.dtype) for buffer in plan.output_buffers]
    # A result is one of the call's arrays just as it is, or else a view.
    results = [
        (places.positions[at.buffer], None)
        if at.buffer.kind != "constant" and at == plan.whole(at.buffer)
        else (0, places.viewer(at))
        for at in plan.outputs
    ]
    ndarray, allocate, arena_size = cupy.ndarray, cupy.cuda.alloc, plan.arena_size
    constants = places.constants

    def run(inputs: Sequence[Array], pointers: list[Any]) -> list[Array]:
        arrays = list(inputs)
        try:
            for shape, dtype in allocations:
                arrays.append(ndarray(shape, dtype))
                pointers.append(arrays[-1].data)
            pointers += constants
            if arena_size:  # the pool reuses it only for later work on the same stream
                pointers.append(allocate(arena_size))
            for step in steps:
                step(pointers)
        except MemoryError:
            raise device.out_of_memory("this call", plan.bytes_needed) from None
        return [arrays[at] if view is None else view(pointers) for at, view in results]

    return run


def _actions(plan: Plan, places: Places, xp: Any) -> list[Action]:
    """Neighbouring kernels become one action, which may be a CUDA graph. CuPy's calls cannot."""
    kernels = compiler.compiled(step.nest for step in plan.steps if isinstance(step, Launch))
    found: list[Action] = []
    start = 0
    for _, group in itertools.groupby(plan.steps, type):
        steps = list(group)
        found += [_call(step, places, xp) for step in steps if isinstance(step, Call)]
        if launches := [step for step in steps if isinstance(step, Launch)]:
            launch_each = _in_turn([_launch(step, kernels[step.nest], places) for step in launches])
            found.append(replayed(launch_each, launches, places, start))
        start += len(steps)
    return found


def _in_turn(run: Sequence[Action]) -> Action:
    def each(pointers: Pointers) -> None:
        for action in run:
            action(pointers)

    return run[0] if len(run) == 1 else each


def _launch(step: Launch, kernel: compiler.Kernel, places: Places) -> Action:
    addresses = [places.locate(at.buffer, at.offset) for at in step.arguments]

    def launch(pointers: Pointers) -> None:
        kernel([pointers[at] + n if n else pointers[at] for at, n in addresses])

    return launch


def _call(step: Call, places: Places, xp: Any) -> Action:
    inputs, outputs = list(map(places.viewer, step.inputs)), list(map(places.viewer, step.outputs))

    def call(pointers: Pointers) -> None:
        try:
            step.function(xp, [at(pointers) for at in inputs], [at(pointers) for at in outputs])
        except (Error, ValueError, IndexError, MemoryError) as error:
            raise eager.failure(step.node, error) from None

    return call
