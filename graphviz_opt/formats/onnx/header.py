"""What a graph remembers of its ONNX file, so that saving can restore it.

The header is all that a model says beside its nodes and weights. A `Source` is one of its nodes.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from graphviz_opt import ops
from graphviz_opt.formats.importing import ImportBuilder
from graphviz_opt.ir import Error, Node, Tensor, Value
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import Array

from .structure import tensors_in
from .tensors import embed, tensor_types_in

_MODEL_FIELDS = ("ir_version", "producer_name", "producer_version", "domain", "model_version")
_LARGEST_REMEMBERED = 64  # elements of a constant operand. Weights must be free to be released.


def header_of(model: ModelProto) -> ModelProto:
    """A model that has another's metadata, functions, inputs and outputs, but no nodes or data."""
    header = ModelProto(opset_import=model.opset_import, functions=model.functions)
    for field in (*_MODEL_FIELDS, "doc_string"):
        if model.HasField(field) and not isinstance(getattr(model, field), bytes):
            setattr(header, field, getattr(model, field))
    header.metadata_props.extend(model.metadata_props)
    for field in ("name", "doc_string"):
        if model.graph.HasField(field) and isinstance(getattr(model.graph, field), str):
            setattr(header.graph, field, getattr(model.graph, field))
    header.graph.metadata_props.extend(model.graph.metadata_props)
    header.graph.input.extend(model.graph.input)
    header.graph.output.extend(model.graph.output)
    for item in (*header.graph.input, *header.graph.output):
        for dim in (dim for kind in tensor_types_in(item.type) for dim in kind.shape.dim):
            if dim.dim_value < 0:  # "any size" to runtimes, but a number to ONNX's inference
                dim.ClearField("value")
    for weight in model.graph.initializer:
        if weight.doc_string or weight.metadata_props:
            copy_notes(weight, header.graph.initializer.add(name=weight.name))
    return header


def copy_notes(source: NodeProto | TensorProto, target: NodeProto | TensorProto) -> None:
    """Give the target the description and the metadata that it lacks."""
    if source.doc_string and isinstance(source.doc_string, str) and not target.doc_string:
        target.doc_string = source.doc_string
    own = {entry.key for entry in target.metadata_props}
    target.metadata_props.extend(entry for entry in source.metadata_props if entry.key not in own)


def as_metadata(model: ModelProto, path: Path | None) -> dict[str, bytes]:
    """Bytes, because any part of a parsed model keeps all of it in memory."""
    header = header_of(model)
    for function in header.functions:
        for tensor in tensors_in(function.node):
            embed(tensor, path)
    return {"onnx": header.SerializeToString()}


@dataclass(frozen=True)
class Source:
    """A node of the file. `nodes` holds what it was read as, and its small constant operands."""

    encoded: bytes
    operands: tuple[Tensor | None, ...]
    results: tuple[Tensor | None, ...]
    nodes: Mapping[int, Node]

    @staticmethod
    def of(node: NodeProto, values: Mapping[str, Value], builder: ImportBuilder) -> "Source":
        operands, results = (
            tuple(values[name].tensor if name in values else None for name in names)
            for names in (node.input, node.output)
        )
        makers = (builder.node(tensor.node) for tensor in operands if tensor and _is_small(tensor))
        small = (item for item in makers if item.op is ops.Const)
        nodes = {item.id: item for item in (*small, *builder.made())}
        return Source(node.SerializeToString(), operands, results, nodes)

    @property
    def node(self) -> NodeProto:
        node: NodeProto = NodeProto.FromString(self.encoded)
        return node

    @cached_property
    def constants(self) -> Mapping[Tensor, Array]:
        """The small tensors that depend on nothing but constants, and so may have been folded."""
        known: dict[Tensor, Array] = {}
        for node in self.nodes.values():
            if all(tensor in known for tensor in node.inputs) and all(map(_is_small, node.outputs)):
                with contextlib.suppress(Error, ValueError), np.errstate(all="ignore"):
                    arrays = evaluate(node, [known[tensor] for tensor in node.inputs], np)
                    known.update(zip(node.outputs, arrays, strict=True))
        return known


def _is_small(tensor: Tensor) -> bool:
    return tensor.spec.size is not None and tensor.spec.size <= _LARGEST_REMEMBERED
