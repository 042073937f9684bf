"""From NumPy code to a graph, and from a graph to its gradient.

`tracing` runs the user's function on the stand-ins of `tracer`. NumPy hands each call on them to
`dispatch`, where the modules below have registered a handler for each function.
"""

from . import (  # noqa: F401
    creation,
    diagonals,
    elementwise,
    gathering,
    indexing,
    joining,
    operators,
    products,
    reductions,
    scans,
    shaping,
)
from .tracing import trace

__all__ = ["trace"]
