"""Turns a graph into a function of arrays that runs on the GPU, on CuPy's current stream."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.graph import buffers
from graphviz_opt.ir.spec import Array
from graphviz_opt.kernel.plan import Plan

from .. import eager
from ..backend import Runner
from . import device
from .library import Library
from .memory import Places
from .schedule import VECTOR_BYTES
from .source import plan_for
from .steps import actions
from .transfers import with_transfers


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
    steps = actions(plan, places, _library(cupy))
    allocations = [(buffer.shape, buffer.dtype) for buffer in plan.output_buffers]
    # A result is one of the call's arrays just as it is, or else a view.
    results = [
        (places.positions[at.buffer], None)
        if at.buffer.kind != "constant" and at == places.whole(at.buffer)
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
