"""The CPU back end: kernels as explicit-vector LLVM IR, compiled in process and run on threads."""

from .compiler import cold_cache
from .guard import guard_for
from .runner import plan_for, prepare, source_of, step_times
from .threads import set_threads

__all__ = [
    "cold_cache",
    "guard_for",
    "plan_for",
    "prepare",
    "set_threads",
    "source_of",
    "step_times",
]
