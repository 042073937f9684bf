"""See what a graph optimizer does to a tensor program: what changed, why, and what it bought."""

from . import nn
from .api import compile, grad, jit, value_and_grad
from .frontend import trace
from .ir import Error, Graph, Spec
from .passes import optimize

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Graph",
    "Spec",
    "compile",
    "grad",
    "jit",
    "nn",
    "optimize",
    "trace",
    "value_and_grad",
]
