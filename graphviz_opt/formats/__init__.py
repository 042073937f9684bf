"""Model files in and out. Each format's library loads on first use."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from graphviz_opt.ir import Graph

from .files import check_target
from .loading import load

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["load", "save_onnx", "to_onnx"]


def to_onnx(graph: Graph, opset: int | None = None) -> ModelProto:
    """A graph as an ONNX model, in its source file's opset unless told otherwise."""
    from .onnx.saving import to_model

    return to_model(graph, opset)


def save_onnx(graph: Graph, path: str | os.PathLike[str], opset: int | None = None) -> Path:
    """Write `to_onnx(graph, opset)`, whole or not at all, without holding it all in memory."""
    from .onnx.saving import save_model

    check_target(path, (".onnx",))
    return save_model(graph, path, opset)
