"""What an ONNX file says beside its nodes and weights, kept so that saving can restore it."""

from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto

from graphviz_opt.ir import Graph

from .structure import tensors_in
from .tensors import embed, tensor_types_in

_MODEL_FIELDS = ("ir_version", "producer_name", "producer_version", "domain", "model_version")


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


def recorded_header(graph: Graph) -> ModelProto:
    """An empty model for a graph that did not come from ONNX."""
    header: ModelProto = ModelProto.FromString(graph.metadata.get("onnx", b""))
    return header
