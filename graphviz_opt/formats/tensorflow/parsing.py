"""Parses TensorFlow's files into messages, with the definitions that tensorboard ships."""

import functools
from typing import Any, TypeAlias

from graphviz_opt.ir import Error

from .recognition import decoded, text_kind

Message: TypeAlias = Any  # a protocol buffer, whose class is imported on first use


def parse(data: bytes, kind: str) -> Message:
    message = _message_classes()[kind]()
    from google.protobuf import text_format
    from google.protobuf.message import DecodeError

    try:
        if text_kind(data):
            text_format.Parse(decoded(data), message)
        else:
            message.ParseFromString(data)
    except RecursionError:
        raise Error(f"The TensorFlow {kind} has attributes that are nested too deeply") from None
    except (DecodeError, text_format.ParseError, ValueError) as error:
        raise Error(f"The TensorFlow {kind} is truncated or damaged: {error!s:.300}") from None
    return message


@functools.cache
def _message_classes() -> dict[str, Any]:
    try:
        from tensorboard.compat.proto import graph_pb2, meta_graph_pb2
    except ImportError:
        raise Error(
            "Reading TensorFlow files needs the tensorboard package (TensorFlow itself is not"
            " needed). Install it with: pip install 'graphviz_opt[tensorflow]'"
        ) from None
    return {
        "GraphDef": graph_pb2.GraphDef,
        "SavedModel": _saved_model_class(meta_graph_pb2.MetaGraphDef.DESCRIPTOR),
    }


def _saved_model_class(meta_graph: Any) -> Any:
    """Tensorboard has every message but this outermost one, so it is declared here."""
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(
        name="graphviz_opt/saved_model.proto",
        package="graphviz_opt",
        dependency=[meta_graph.file.name],
    )
    field = file.message_type.add(name="SavedModel").field
    field.add(name="saved_model_schema_version", number=1, type="TYPE_INT64")
    graphs = field.add(name="meta_graphs", number=2, type="TYPE_MESSAGE", label="LABEL_REPEATED")
    graphs.type_name = f".{meta_graph.full_name}"
    declared = meta_graph.file.pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(declared.message_types_by_name["SavedModel"])
