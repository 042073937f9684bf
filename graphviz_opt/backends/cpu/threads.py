"""The pool of native threads, and the native entry point that runs launches on it."""

import ctypes
import functools
import math
import os
import string
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from graphviz_opt.ir import Error

from . import memory
from .function import ARRAY_DATA
from .host import compile_functions, host
from .schedule import SCRATCH_BYTES

THREADS_VARIABLE = "GRAPHVIZ_OPT_THREADS"
_MOST_THREADS = 256
_SPINS = 4000  # about 0.2 ms, which bridges the Python between two calls
_WORKERS, _FIRST_WORKER, _WORKER_WORDS = 25, 32, 16  # see runtime.ll
_METH_FASTCALL = 0x80
_PYTHON_FUNCTIONS = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "Py_IncRef",
    "PyThread_acquire_lock",
    "PyThread_release_lock",
)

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
    _runtime().staff()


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


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python(name: str, returns: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *arguments)((name, ctypes.pythonapi))


class _Runtime:
    def __init__(self) -> None:
        is_x86 = host().has("sse2")
        for name in _PYTHON_FUNCTIONS:
            llvm.add_symbol(
                name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
            )
        yield_function = "SwitchToThread" if os.name == "nt" else "sched_yield"
        source = string.Template(
            Path(__file__).with_name("runtime.ll").read_text()
        ).safe_substitute(
            {
                "array_data": ARRAY_DATA,
                "spins": _SPINS if is_x86 else 20 * _SPINS,
                "pause": "call void @llvm.x86.sse2.pause()" if is_x86 else "",
                "yield": yield_function,
                "declarations": f"declare i32 @{yield_function}()"
                + "\ndeclare void @llvm.x86.sse2.pause()" * is_x86,
            }
        )
        self.work, run_table = compile_functions(source, ["work", "run_table"])
        self.entry = _MethodDefinition(b"run_kernels", run_table.address, _METH_FASTCALL, None)
        self.pool = memory.aligned(
            [_FIRST_WORKER + _WORKER_WORDS * _MOST_THREADS], np.dtype("int64")
        )
        self.scratch: list[Any] = []
        self.reset()
        # Sleeping workers are inside this code until the process ends, so it is never freed.
        _python("Py_IncRef", None, ctypes.py_object)(self)

    def reset(self) -> None:
        """Start with no workers. A forked child must, since threads are not inherited."""
        self.pool[:] = 0
        self.scratch.clear()
        self.staff()

    def staff(self) -> None:
        """Start workers until there are enough. Any beyond that are left asleep."""
        with _lock:
            wanted = count() - 1
            while len(self.scratch) < wanted and self._start_worker():
                pass
            self.pool[_WORKERS] = min(wanted, len(self.scratch))

    def _start_worker(self) -> bool:
        pointer = ctypes.c_void_p
        lock = _python("PyThread_allocate_lock", pointer)()
        _python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
        scratch = memory.aligned([SCRATCH_BYTES], np.dtype("uint8"))
        worker = self.pool[_FIRST_WORKER + _WORKER_WORDS * len(self.scratch) :]
        worker[:4] = 0, lock, scratch.ctypes.data, self.pool.ctypes.data
        start = _python("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
        if start(self.work.address, worker.ctypes.data) == -1:
            return False
        self.scratch.append(scratch)
        return True


@functools.cache
def _runtime() -> _Runtime:
    return _Runtime()


def native_call(launches: Sequence[Sequence[int]], is_long: bool) -> Callable[..., object]:
    """A built-in function that runs the launches on the arrays that it is given."""
    with _lock:
        runtime = _runtime()
    words = [
        len(launches),
        is_long,
        runtime.pool.ctypes.data,
        *(w for item in launches for w in item),
    ]
    make = _python(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    call: Callable[..., object] = make(
        ctypes.addressof(runtime.entry), np.array(words, np.int64), None
    )
    return call


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _runtime.cache_info().currsize:
        _runtime().reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
