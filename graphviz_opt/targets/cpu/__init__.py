"""The CPU target: kernels as explicit-vector LLVM IR, compiled in process and run on threads."""

from .native.builtin import guard_for
from .native.threads import set_threads
from .runner import cold_cache, launcher, plan_for, prepare, prepare_general, source_of, step_times
from .schedule import scheduled, work

__all__ = [
    "cold_cache",
    "guard_for",
    "launcher",
    "plan_for",
    "prepare",
    "prepare_general",
    "scheduled",
    "set_threads",
    "source_of",
    "step_times",
    "work",
]
