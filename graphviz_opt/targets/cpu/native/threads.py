"""The pool of native threads, and the native entry point that runs launches on it."""

import ctypes
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphviz_opt.ir import Error

from . import memory
from .builtin import Builtin, compile_file, keep_for_ever, python_api
from .host import host

THREADS_VARIABLE = "GRAPHVIZ_OPT_THREADS"
SCRATCH_BYTES = 2**21  # for each worker
_MOST_THREADS = 256
_SPINS = 4000  # about 0.2 ms, which bridges the Python between two calls
_WORKERS, _FIRST_WORKER, _WORKER_WORDS = 25, 32, 16  # see runtime.ll

_chosen: int | None = None
_lock = threading.RLock()


def count() -> int:
    """How many threads share a kernel, the caller included."""
    if _chosen is not None:
        return _chosen
    setting = os.environ.get(THREADS_VARIABLE, "")
    if setting and not (setting.isdecimal() and 1 <= int(setting) <= _MOST_THREADS):
        raise Error(f"{THREADS_VARIABLE} must be from 1 to {_MOST_THREADS}, not {setting!r}")
    return int(setting) if setting else _available_cores()


def set_threads(threads: int | None) -> None:
    """Set how many threads CPU kernels use. None means as many as this process may run on."""
    global _chosen
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
        raise Error(f"The number of threads must be from 1 to {_MOST_THREADS}, not {threads!r}")
    _chosen = threads
    _runtime().start_workers()


def _available_cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, min(cores, _quota() or cores, _MOST_THREADS))


@functools.cache
def _quota(groups: Path = Path("/sys/fs/cgroup")) -> int | None:
    """A container's limit, in cores. Threads beyond it would only be throttled."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            allowed, period = map(int, " ".join((groups / n).read_text() for n in names).split())
        except (OSError, ValueError):
            continue
        return math.ceil(allowed / period) if allowed > 0 else None
    return None


class _Runtime:
    def __init__(self) -> None:
        is_x86 = host().has("sse2")
        self.work, run_table = compile_file(
            "runtime.ll",
            ["work", "run_table"],
            spins=_SPINS if is_x86 else 20 * _SPINS,
            pause="call void @llvm.x86.sse2.pause()" if is_x86 else "",
            give_way="SwitchToThread" if os.name == "nt" else "sched_yield",
        )
        self.run_table = Builtin("run_kernels", run_table)
        words = _FIRST_WORKER + _WORKER_WORDS * _MOST_THREADS
        self.pool = memory.aligned([words], np.dtype("int64"))
        self.scratch: list[Any] = []
        self.reset()
        keep_for_ever(self)  # workers may still be spinning while Python shuts down

    def reset(self) -> None:
        """Start with no workers. A forked child must, since threads are not inherited."""
        self.pool[:] = 0
        self.scratch.clear()
        self.start_workers()

    def start_workers(self) -> None:
        """Start workers until there are enough. Any beyond that are left asleep."""
        with _lock:
            wanted = count() - 1
            while len(self.scratch) < wanted and self._start_worker():
                pass
            self.pool[_WORKERS] = min(wanted, len(self.scratch))

    def _start_worker(self) -> bool:
        pointer = ctypes.c_void_p
        lock = python_api("PyThread_allocate_lock", pointer)()
        python_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
        scratch = memory.aligned([SCRATCH_BYTES], np.dtype("uint8"))
        worker = self.pool[_FIRST_WORKER + _WORKER_WORDS * len(self.scratch) :]
        worker[:4] = 0, lock, scratch.ctypes.data, self.pool.ctypes.data
        start = python_api("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
        if start(self.work.address, worker.ctypes.data) == -1:
            return False
        self.scratch.append(scratch)
        return True


@functools.cache
def _runtime() -> _Runtime:
    return _Runtime()


def table(launches: Sequence[Sequence[int]], is_long: int) -> list[int]:
    with _lock:
        pool = _runtime().pool.ctypes.data
    return [len(launches), is_long, pool, *(word for launch in launches for word in launch)]


def native_call(words: Any) -> Callable[..., object]:
    """A built-in function that runs a `table` of launches on the arrays that it is given."""
    return _runtime().run_table.bound_to(words)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _runtime.cache_info().currsize:
        _runtime().reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
