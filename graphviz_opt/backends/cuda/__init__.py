"""The GPU back end: kernels as CUDA C, compiled by NVRTC and launched through CuPy."""

from . import timing
from .compiler import cold_cache
from .device import require, unavailable
from .runner import prepare, prepare_eager
from .source import plan_for, source_of
from .transfers import with_transfers

__all__ = [
    "cold_cache",
    "plan_for",
    "prepare",
    "prepare_eager",
    "require",
    "source_of",
    "timing",
    "unavailable",
    "with_transfers",
]
