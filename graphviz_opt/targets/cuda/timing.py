"""Time on the GPU. A launch returns at once, so a clock on the host would only time the launch."""

import statistics
import time
from collections.abc import Callable, Sequence

from graphviz_opt.ir.errors import byte_size
from graphviz_opt.ir.spec import Array

from .device import free_bytes, require
from .memory import download, upload

__all__ = [
    "clock",
    "description",
    "download",
    "free_bytes",
    "transfer_seconds",
    "upload",
    "wall_seconds",
]


def description() -> str:
    runtime = require().cuda.runtime
    card = runtime.getDeviceProperties(runtime.getDevice())
    return f"{card['name'].decode()}, {byte_size(card['totalGlobalMem'])}"


def clock(run: Callable[[], object], calls: int) -> float:
    """The seconds that these calls take together, between two CUDA events."""
    cuda = require().cuda
    start, end = cuda.Event(), cuda.Event()
    cuda.get_current_stream().synchronize()
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return float(cuda.get_elapsed_time(start, end)) / 1000


def wall_seconds(run: Callable[[], object]) -> float:
    """How long a caller waits for one call, from an idle GPU until it is idle again."""
    stream = require().cuda.get_current_stream()
    stream.synchronize()
    start = time.perf_counter()
    run()
    stream.synchronize()
    return time.perf_counter() - start


def transfer_seconds(inputs: Sequence[Array], outputs: Sequence[Array]) -> tuple[float, float]:
    """To bring these NumPy arrays to the GPU, and to bring these CuPy arrays back."""

    def median(move: Callable[[Array], Array], arrays: Sequence[Array]) -> float:
        return statistics.median(wall_seconds(lambda: list(map(move, arrays))) for _ in range(3))

    return median(upload, inputs), median(download, outputs)
