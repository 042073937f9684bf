"""Recognises TensorFlow's files, and parses them with the definitions that tensorboard ships."""

import codecs
import functools
import re
from collections.abc import Container, Iterator
from typing import Any, TypeAlias

from graphviz_opt.ir import Error

_FIRST_TEXT_FIELD = re.compile(r"(?:\s|#[^\n]*+)*+(\w+)\s*[:{<]")
_TEXT_FIELDS = {
    "node": "GraphDef",
    "library": "GraphDef",
    "versions": "GraphDef",
    "saved_model_schema_version": "SavedModel",
    "meta_graphs": "SavedModel",
}
_SNIFFED_BYTES = 1 << 16

# In binary, each field starts with a tag: 8 times its number, plus 2 if a length follows.
_SCHEMA_VERSION, _META_GRAPH = 0x08, 0x12
_NODE, _OP = 0x0A, 0x12
_GRAPH_TAGS = (_NODE, 0x12, 0x18, 0x22, 0x2A)
_PART_TAGS = range(0x0A, 0x4A, 8)  # of a node, and of a meta graph
_OP_NAME = re.compile(rb"[A-Za-z_][\w>.-]*")
Message: TypeAlias = Any  # a protocol buffer, whose class is imported on first use


def kind_of(data: bytes) -> str | None:
    """The name of the message that the data starts like: "GraphDef" or "SavedModel"."""
    return text_kind(data) or _binary_kind(memoryview(data))


def text_kind(data: bytes) -> str | None:
    field = _FIRST_TEXT_FIELD.match(decoded(data[:_SNIFFED_BYTES], errors="ignore"))
    return _TEXT_FIELDS.get(field[1]) if field else None


def decoded(data: bytes, errors: str = "strict") -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)


def _binary_kind(data: memoryview) -> str | None:
    """An ONNX model starts like a SavedModel, but its second field is a name, not a message."""
    node = _first(_NODE, data, _GRAPH_TAGS)
    if _OP_NAME.fullmatch(_first(_OP, node, _PART_TAGS)):
        return "GraphDef"
    meta_graph = _first(_META_GRAPH, data, (_SCHEMA_VERSION, _META_GRAPH))
    is_version_1 = data[:2] == bytes([_SCHEMA_VERSION, 1])
    return "SavedModel" if is_version_1 and any(_fields(meta_graph, _PART_TAGS)) else None


def _first(wanted: int, data: memoryview, tags: Container[int]) -> memoryview:
    return next((content for tag, content in _fields(data, tags) if tag == wanted), data[:0])


def _fields(data: memoryview, tags: Container[int]) -> Iterator[tuple[int, memoryview]]:
    """A message's fields, in any order, up to the first foreign tag. The last may be cut short."""
    while len(data) > 1 and data[0] in tags:
        number, start = 0, 1
        for byte in data[1:11]:  # seven bits at a time, lowest first
            number, start = number | (byte & 0x7F) << 7 * (start - 1), start + 1
            if byte < 0x80:
                break
        end = start + number if data[0] % 8 == 2 else start
        yield data[0], data[start:end]
        data = data[end:]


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
