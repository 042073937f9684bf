"""Model files in and out. Each format's library loads on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphviz_opt.ir import Graph

from .loading import load

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["load", "to_onnx"]


def to_onnx(graph: Graph, opset: int | None = None) -> ModelProto:
    """A graph as an ONNX model, in its source file's opset unless told otherwise."""
    from .onnx.saving import to_model

    return to_model(graph, opset)
