"""See what a graph optimizer does to a tensor program: what changed, why, and what it bought."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import nn, ops
from .api import compile, grad, jit, value_and_grad
from .backends.inspection import kernels
from .frontend import trace
from .ir import Error, Graph, Spec
from .passes import optimize
from .rewrite import rule

if TYPE_CHECKING:
    from .backends.cpu import set_threads
    from .examples.fast_paths import overhead
    from .formats import load
    from .measure.check import check
    from .measure.check_rule import check_rule
    from .workbench import benchmark, diff, explore, report, save, start

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Graph",
    "Spec",
    "benchmark",
    "check",
    "check_rule",
    "compile",
    "diff",
    "explore",
    "grad",
    "jit",
    "kernels",
    "load",
    "nn",
    "ops",
    "optimize",
    "overhead",
    "report",
    "rule",
    "save",
    "set_threads",
    "start",
    "trace",
    "value_and_grad",
]

# Imported on first use, so that a program which only runs `jit` starts quickly.
_LATER = {
    "check": "measure.check",
    "check_rule": "measure.check_rule",
    "load": "formats",
    "overhead": "examples.fast_paths",
    "set_threads": "backends.cpu",
    **dict.fromkeys(["benchmark", "diff", "explore", "report", "save", "start"], "workbench"),
}


def __getattr__(name: str) -> Any:
    if name == "examples":
        return import_module(".examples", __name__)
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_LATER[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
