"""What an ONNX file itself holds, which is not quite what its graph holds once loaded."""

import os
from collections import Counter
from pathlib import Path

from onnx import ModelProto

from graphviz_opt.ir import Error

from .onnx.reading import parse_model
from .onnx.structure import tensors_in


def op_counts(path: str) -> Counter[str] | None:
    """How many nodes have each op, constants aside. None if the file is not ONNX."""
    model = _parsed(path)
    if model is None:
        return None
    return Counter(str(node.op_type) for node in model.graph.node if node.op_type != "Constant")


def weight_files(path: str | os.PathLike[str]) -> set[Path]:
    """The files that hold a model's external data."""
    model = _parsed(path)
    if model is None:
        return set()
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return {
        Path(path).parent / os.fsdecode(entry.value)
        for tensor in (*model.graph.initializer, *tensors_in(nodes))
        for entry in tensor.external_data
        if entry.key == "location"
    }


def _parsed(path: str | os.PathLike[str]) -> ModelProto | None:
    """If something is wrong with the file, loading it will say what."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) >= 2**31:
            return None
        model = parse_model(Path(path).read_bytes())
    except (OSError, Error):
        return None
    return model if model.opset_import else None
