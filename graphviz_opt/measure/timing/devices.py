"""Where a measurement runs, and how time is told there."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt.backends.backend import is_on_gpu
from graphviz_opt.ir import Error
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import Array

from .hardware import cpu_description
from .race import wall_clock


class Device:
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


CPU = Device()


def on_host(array: Array) -> Array:
    return array.get(order="A") if is_on_gpu(array) else array


def chosen(device: str) -> list[Device]:
    if device not in ("auto", "cpu", "cuda"):
        raise unknown_name("device", device, ("auto", "cpu", "cuda"))
    if device == "cuda":
        raise Error("There is no CUDA back end yet")
    return [CPU]
