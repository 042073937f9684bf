"""From NumPy code to a graph, and from a graph to its gradient."""

from . import composed, functions, operators, products  # noqa: F401  (registers NumPy's functions with the tracer)
from .tracing import trace

__all__ = ["trace"]
