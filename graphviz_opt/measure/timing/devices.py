"""Where a measurement runs, and how time is told there."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt.backends.backend import check_choice, generator
from graphviz_opt.ir.spec import Array, is_on_gpu

from .hardware import cpu_description
from .race import wall_clock


class Device:
    """The CPU, which `Gpu` overrides."""

    name = "cpu"
    xp: Any = np

    @property
    def description(self) -> str:
        return cpu_description()

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        """A copy on the host, which later calls leave alone."""
        return np.array(array)

    def clock(self, run: Callable[[], object], calls: int) -> float:
        return wall_clock(run, calls)

    def wall_seconds(self, run: Callable[[], object]) -> float:
        """How long the caller waits for one call to finish."""
        return wall_clock(run, 1)


class Gpu(Device):
    """Making one is an Error where no GPU works, so a CPU time cannot pass for a GPU time."""

    name = "cuda"

    def __init__(self) -> None:
        self.xp = generator("cuda").require()
        self.timing = generator("cuda.timing")

    @property
    def description(self) -> str:
        return str(self.timing.description())

    def upload(self, array: Array) -> Array:
        return self.timing.upload(array)

    def download(self, array: Array) -> Array:
        return self.timing.download(array)

    def clock(self, run: Callable[[], object], calls: int) -> float:
        return float(self.timing.clock(run, calls)) / calls

    def wall_seconds(self, run: Callable[[], object]) -> float:
        return float(self.timing.wall_seconds(run))


CPU = Device()


def on_host(array: Array) -> Array:
    return array.get(order="A") if is_on_gpu(array) else array


def chosen(device: str) -> list[Device]:
    """Under "auto", the CPU and then the GPU if one works."""
    check_choice("fused", device)
    if device == "cuda":
        return [Gpu()]
    return [CPU] if device == "cpu" or generator("cuda").unavailable() else [CPU, Gpu()]
