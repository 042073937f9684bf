"""See what a graph optimizer does to a tensor program: what changed, why, and what it bought."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import examples, nn, ops
    from .api import (
        benchmark,
        compile,
        diff,
        explore,
        grad,
        jit,
        report,
        save,
        start,
        trace,
        value_and_grad,
    )
    from .examples.fast_paths import overhead
    from .formats import load
    from .ir import Error, Graph, Spec
    from .measure.check import check
    from .measure.check_rule import check_rule
    from .measure.kernels import kernels
    from .passes import optimize
    from .rewrite.rule import rule
    from .targets.cpu import set_threads

__version__ = "0.1.0"

__all__ = [
    "Error", "Graph", "Spec", "benchmark", "check", "check_rule", "compile", "diff", "examples",
    "explore", "grad", "jit", "kernels", "load", "nn", "ops", "optimize", "overhead", "report",
    "rule", "save", "set_threads", "start", "trace", "value_and_grad",
]  # fmt: skip

# Where each name lives. It is imported on first use, so a program loads only what it needs.
_HOMES = {
    "api": (
        *("compile", "grad", "jit", "trace", "value_and_grad"),
        *("benchmark", "diff", "explore", "report", "save", "start"),
    ),
    "targets.cpu": ("set_threads",),
    "examples.fast_paths": ("overhead",),
    "formats": ("load",),
    "ir": ("Error", "Graph", "Spec"),
    "measure.check": ("check",),
    "measure.check_rule": ("check_rule",),
    "measure.kernels": ("kernels",),
    "passes": ("optimize",),
    "rewrite": ("rule",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f".{home}", __name__), name)
            return globals()[name]
    return import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return __all__
