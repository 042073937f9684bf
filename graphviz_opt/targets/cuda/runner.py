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
from graphviz_opt.ir.sizes import Size, guarded_by, value_of
from graphviz_opt.ir.spec import Array
from graphviz_opt.loops.emitter import Call, Launch
from graphviz_opt.loops.lower import Direct, Evaluation
from graphviz_opt.loops.nest import Nest
from graphviz_opt.loops.plan import Plan, make_plan

from .. import Runner, eager
from . import compiler, device
from .compiler import Sizes
from .library import Library
from .memory import Places, Pointers, download, in_row_major, size_class, upload, with_transfers
from .printer import VECTOR_BYTES
from .replay import replayed
from .schedule import keys_in_a_block, multiply

Action = Callable[[Pointers], None]
Bound = Callable[[Sequence[Array], list[Any]], list[Array]]  # takes the inputs and their pointers
_DIRECT = Direct(keys_in_a_block)


def plan_for(
    graph: Graph, examples: Sequence[Array], distinct: bool = True, aligned: bool = True
) -> Plan:
    strides = [[stride // array.itemsize for stride in array.strides] for array in examples]
    return _placed(make_plan(graph, strides, multiply, distinct, _DIRECT), aligned)


def _placed(plan: Plan, aligned: bool) -> Plan:
    """`aligned` promises that every input starts on a 16-byte boundary, as a new array does."""

    def with_alignments(launch: Launch) -> Launch:
        parameters = []
        for array, at in zip(launch.nest.parameters, launch.arguments, strict=True):
            size = array.dtype.itemsize
            start = VECTOR_BYTES if aligned or at.buffer.kind != "input" else size
            parts = at.offset.terms.values() if isinstance(at.offset, Size) else [at.offset]
            parameters.append(replace(array, alignment=math.gcd(start, math.gcd(*parts) * size)))
        return replace(launch, nest=replace(launch.nest, parameters=tuple(parameters)))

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
    kernel = compiler.compiled([nest], is_plain=False)[nest].launcher({})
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


def prepare_general(graph: Graph, strides: Sequence[Sequence[int]]) -> Callable[[Sizes], Runner]:
    """For a graph with symbolic sizes: from the symbols' values to a runner of CuPy arrays."""
    plan = make_plan(graph, strides, multiply, True, _DIRECT)

    @functools.cache
    def binding(gpu: int, aligned: bool) -> _Binding:
        with guarded_by(None):
            return _Binding(_placed(plan, aligned))

    binding(device.require().cuda.runtime.getDevice(), True)  # so that what fails does so now
    return lambda sizes: _by_placement(lambda _, gpu, aligned: binding(gpu, aligned).bound(sizes))


def _written(graph: Graph) -> set[int]:
    owners = buffers(graph.nodes)
    targets = {owners[tensor] for node in graph.nodes for tensor in node.written}
    return {index for index, node in enumerate(graph.inputs) if node.outputs[0] in targets}


@functools.cache
def _library(cupy: Any) -> Library:
    return Library(cupy, _fused)


def _fused(graph: Graph, distinct: bool = True) -> Runner:
    def bound(arrays: Sequence[Array], gpu: int, aligned: bool) -> Bound:
        return _Binding(plan_for(graph, arrays, distinct, aligned)).bound({})

    return _by_placement(bound)


def _by_placement(make: Callable[[Sequence[Array], int, bool], Bound]) -> Runner:
    """A signature does not say which GPU the arrays are on, or whether they are aligned."""
    current_device = device.require().cuda.runtime.getDevice
    variants: dict[tuple[int, bool], Bound] = {}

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
            variants[key] = make(arrays, *key)
        return variants[key](arrays, pointers)

    return run


class _Binding:
    """A plan with its kernels compiled and its constants uploaded, for any values of its sizes."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.cupy = plan, device.require()
        self.places = places = Places(self.cupy, plan)
        launches = {n: step for n, step in enumerate(plan.steps) if isinstance(step, Launch)}
        kernels = compiler.compiled(step.nest for step in launches.values())
        self.kernels = {n: kernels[step.nest] for n, step in launches.items()}
        addresses = {
            n: tuple(places.locate(at.buffer, at.offset) for at in step.arguments)
            for n, step in launches.items()
        }
        # One formula for them all, since a decoder has new sizes at every call.
        self.addresses = compile(repr(addresses), "<addresses>", "eval")
        self.allocations = [(b.shape, b.dtype, b.nbytes) for b in plan.output_buffers]
        self.needs = plan.bytes_needed
        # A result is one of the call's arrays just as it is, or else a view.
        self.wholes = [
            at.buffer.kind != "constant" and at == plan.whole(at.buffer) for at in plan.outputs
        ]

    def bound(self, sizes: Sizes) -> Bound:
        places, steps = self.places, self._actions(sizes)

        def room(size: int) -> int:
            return size_class(value_of(size, sizes)) if isinstance(size, Size) else size

        allocations = [(value_of(shape, sizes), t, room(n)) for shape, t, n in self.allocations]
        results = [
            (places.positions[at.buffer], None) if is_whole else (0, places.viewer(at, sizes))
            for at, is_whole in zip(self.plan.outputs, self.wholes, strict=True)
        ]
        ndarray, allocate = self.cupy.ndarray, self.cupy.cuda.alloc
        constants, arena_size = places.constants, room(self.plan.arena_size)

        def run(inputs: Sequence[Array], pointers: list[Any]) -> list[Array]:
            arrays = list(inputs)
            try:
                for shape, dtype, size in allocations:
                    arrays.append(ndarray(shape, dtype, allocate(size) if size else None))
                    pointers.append(arrays[-1].data)
                pointers += constants
                if arena_size:  # the pool reuses it only for later work on the same stream
                    pointers.append(allocate(arena_size))
                for step in steps:
                    step(pointers)
            except MemoryError:
                raise device.out_of_memory("this call", value_of(self.needs, sizes)) from None
            return [arrays[at] if view is None else view(pointers) for at, view in results]

        return run

    def _actions(self, sizes: Sizes) -> list[Action]:
        """Neighbouring kernels become one action, which may be a CUDA graph. CuPy's calls cannot.

        A graph fixes every size, so those that change wait until they have kernels of their own.
        """
        launchers = {kernel: kernel.launcher(sizes) for kernel in set(self.kernels.values())}
        addresses = eval(self.addresses, {}, sizes)
        found: list[Action] = []
        start = 0
        for _, group in itertools.groupby(self.plan.steps, type):
            steps = list(group)
            found += [self._call(step, sizes) for step in steps if isinstance(step, Call)]
            if launches := [step for step in steps if isinstance(step, Launch)]:
                own = range(start, start + len(steps))
                each = _in_turn([(launchers[self.kernels[n]], addresses[n]) for n in own])
                found.append(each if sizes else replayed(each, launches, self.places, start))
            start += len(steps)
        return found

    def _call(self, step: Call, sizes: Sizes) -> Action:
        inputs, outputs = (
            [self.places.viewer(at, sizes) for at in x] for x in (step.inputs, step.outputs)
        )
        function, xp = step.function, _library(self.cupy)
        if sizes and isinstance(function, Evaluation):
            function = function.with_sizes(sizes)

        def call(pointers: Pointers) -> None:
            try:
                function(xp, [at(pointers) for at in inputs], [at(pointers) for at in outputs])
            except (Error, ValueError, IndexError, MemoryError) as error:
                raise eager.failure(step.node, error) from None

        return call


def _in_turn(launches: Sequence[tuple[Callable[..., object], Sequence[tuple[int, int]]]]) -> Action:
    def each(pointers: Pointers) -> None:
        for kernel, addresses in launches:
            kernel([pointers[at] + n if n else pointers[at] for at, n in addresses])

    return each
