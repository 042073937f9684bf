"""ONNX's ops in terms of ours."""

from . import elementwise, indexing, layers, reductions, shapes  # noqa: F401 (they fill the table)
from .indexing import is_sequence
from .table import READERS, Call, convert

__all__ = ["READERS", "Call", "convert", "is_sequence"]
