"""The graph, its types, and the two ways to make one: building and editing."""

from .builder import Builder, Value
from .dims import Dim
from .editor import Editor, Patch
from .errors import Error
from .graph import Graph, Node, Origin, Output, Tensor
from .op import Op
from .spec import Spec

__all__ = [
    "Builder",
    "Dim",
    "Editor",
    "Error",
    "Graph",
    "Node",
    "Op",
    "Origin",
    "Output",
    "Patch",
    "Spec",
    "Tensor",
    "Value",
]
