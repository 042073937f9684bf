"""From NumPy code to a graph, and from a graph to its gradient.

`tracing` runs the user's function with a stand-in for everything that `state` finds it can reach.
Each NumPy call goes to `calls`, which runs it, or records it through one of the handlers that the
modules below register. `script` is the Python that feeds the graph and makes the stores.
"""

from . import calls, elementwise, indexing, joining, products, reductions, shaping  # noqa: F401
from .snapshot import trace

__all__ = ["trace"]
