"""The fastest that this machine moves bytes and multiplies, as measured."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from graphviz_opt.frontend import trace
from graphviz_opt.ir.cost import Cost
from graphviz_opt.ir.spec import Array

from .devices import CPU, Device
from .hardware import core_count
from .job import Job
from .race import Contestant, race
from .runs import Run

# Enough to overflow the caches and to keep every core busy.
_COPIED_BYTES = {"cpu": 2**27, "cuda": 2**30}
_MATRIX_SIDE = {"cpu": 1024, "cuda": 8192}
_SMALL_SIDE = 384


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float  # read plus written, in a large copy
    flops_per_second: float  # in a float32 matmul

    @property
    def ridge(self) -> float:
        """The flops per byte above which arithmetic is the limit, and below which memory is."""
        return self.flops_per_second / self.bytes_per_second

    def memory_seconds(self, cost: Cost) -> float:
        return cost.bytes_moved / self.bytes_per_second

    def compute_seconds(self, cost: Cost) -> float:
        return cost.flops / self.flops_per_second

    def __str__(self) -> str:
        return (
            f"{self.bytes_per_second / 1e9:,.1f} GB/s in a copy and"
            f" {self.flops_per_second / 1e9:,.0f} GFLOP/s in a float32 matmul"
        )


def measure_ceilings(device: Device, job: Job) -> Ceilings:
    """A ceiling is the best round, not the median: noise only ever slows a run down."""
    job.prepare("Measuring this machine's ceilings")
    xp, size, side = device.xp, _COPIED_BYTES[device.name], _MATRIX_SIDE[device.name]
    source, target = xp.ones(size // 4, "float32"), xp.ones(size // 4, "float32")
    matrix, other, product = (xp.ones((side, side), "float32") for _ in range(3))
    with _copier(device, source, target) as copy:
        contestants = [
            Contestant(copy, "copy", clock=device.clock),
            Contestant(lambda: xp.matmul(matrix, other, out=product), "BLAS", clock=device.clock),
        ]
        sides = [side]
        if device is CPU:  # where a generated matmul that fits in the caches may be faster
            small = np.ones((_SMALL_SIDE, _SMALL_SIDE), "float32")
            graph = trace(lambda a: a @ a, small)
            contestants.append(Run(graph, {"a": small}, "fused", CPU).warmed_up().contestant)
            sides.append(_SMALL_SIDE)
        copying, *multiplying = (min(time.samples) for time in race(contestants, job))
    rates = [2 * n**3 / seconds for n, seconds in zip(sides, multiplying, strict=True)]
    return Ceilings(2 * size / copying, max(rates))


@contextmanager
def _copier(device: Device, source: Array, target: Array) -> Iterator[Callable[[], object]]:
    if device is not CPU:
        yield lambda: device.xp.copyto(target, source)
        return
    cores = core_count()  # one core alone cannot fill the memory bus
    sources, targets = np.array_split(source, cores), np.array_split(target, cores)
    with ThreadPoolExecutor(cores) as pool:
        yield lambda: list(pool.map(np.copyto, targets, sources))
