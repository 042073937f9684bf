"""Peak memory, eager against fused, and what is alive as the program runs."""

import gc
import tracemalloc
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from graphviz_opt.ir import Graph, Tensor
from graphviz_opt.ir.errors import byte_size
from graphviz_opt.ir.graph import buffers
from graphviz_opt.ir.spec import Array
from graphviz_opt.measure.results import Record, Section, Table
from graphviz_opt.run import inspection

from .race import Job
from .runs import CPU, Reference, Run


@dataclass(frozen=True)
class Usage:
    """Bytes beyond the inputs and the graph's constants, packed or not."""

    kept: int  # between calls: planned buffers
    per_call: int  # the most that one call holds at once, its results included
    live: tuple[int, ...]  # in tensors that are still needed, at the start and after each kernel

    @property
    def peak(self) -> int:
        return self.kept + self.per_call


@dataclass(frozen=True, repr=False)
class Memory(Section):
    title = "Peak memory"
    eager: Usage
    fused: Usage

    @property
    def eager_peak(self) -> int:
        return self.eager.peak

    @property
    def fused_peak(self) -> int:
        return self.fused.peak

    @property
    def sides(self) -> dict[str, Usage]:
        return {"eager": self.eager, "fused": self.fused}

    @property
    def headline(self) -> str:
        return (
            f"Beyond its inputs, eager needs {byte_size(self.eager_peak)} and fused needs"
            f" {byte_size(self.fused_peak)}."
        )

    def table(self) -> Table:
        return ["program", "peak", "allocated in a call", "kept between calls"], [
            [name, *map(byte_size, (usage.peak, usage.per_call, usage.kept))]
            for name, usage in self.sides.items()
        ]

    def records(self) -> list[Record]:
        return [
            {"name": name, "peak_bytes": u.peak, "call_bytes": u.per_call, "kept_bytes": u.kept}
            for name, u in self.sides.items()
        ]

    def details(self) -> Record:
        live = {name: list(usage.live) for name, usage in self.sides.items()}
        return {**super().details(), "live_bytes": live}


def measure_memory(reference: Reference, fused: Graph, job: Job) -> Memory:
    job.prepare(job.message)
    eager = _usage(reference.run, reference.inputs)
    job.report(0.5)
    # A new program, since one that has been called has already allocated what it keeps.
    usage = _usage(Run(fused, reference.inputs, "fused", CPU), reference.inputs)
    note = "Peaks are traced allocations on the CPU. The curves follow from the graphs' shapes."
    return Memory(eager, usage, notes=(note,))


def _usage(run: Run, inputs: Mapping[str, Array]) -> Usage:
    """Only calls are traced: compiling is ten times slower under `tracemalloc`."""
    from graphviz_opt.targets.cpu.native.memory import (
        release,  # of blocks that would be used again
    )

    was_tracing = tracemalloc.is_tracing()
    release()
    gc.collect()  # an earlier program that is freed midway would count as a saving
    tracemalloc.start()
    try:
        before = _array_bytes()
        if run.mode == "fused":  # its first call allocates what it keeps, and eager keeps nothing
            run.call()
            release()
        kept = _array_bytes() - before
        run.reset()
        tracemalloc.reset_peak()
        start, _ = tracemalloc.get_traced_memory()
        run.call()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        if not was_tracing:
            tracemalloc.stop()
    live = live_bytes(inspection.specialized(run.graph, inputs))
    return Usage(max(kept, 0), peak - start, live)


def _array_bytes() -> int:
    """Only NumPy's allocations count, not the compiler's own objects."""
    traces = tracemalloc.take_snapshot().traces
    return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)


def live_bytes(graph: Graph) -> tuple[int, ...]:
    """The bytes of computed tensors that are still needed, at the start and after each kernel."""
    memory = buffers(graph.nodes)
    born: dict[Tensor, int] = {}
    dies: dict[Tensor, int] = {}
    kernels = 0
    for node in graph.nodes:
        if node.inputs and not node.op.is_view:
            kernels += 1
            born |= {tensor: kernels for tensor in node.outputs if memory[tensor] == tensor}
            dies |= {memory[tensor]: kernels for tensor in (*node.inputs, *node.outputs)}
    dies |= {memory[output.tensor]: kernels + 1 for output in graph.outputs}
    changes = [0] * (kernels + 2)
    for tensor, birth in born.items():
        changes[birth] += tensor.spec.nbytes or 0
        changes[dies[tensor]] -= tensor.spec.nbytes or 0
    return tuple(accumulate(changes[:-1]))
