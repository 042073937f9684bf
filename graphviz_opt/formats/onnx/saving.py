"""Checks an assembled model and writes it out, one weight at a time."""

import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, checker, helper, numpy_helper

from graphviz_opt.formats.files import Chunk, write_whole
from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.spec import Array

from .assembling import Assembly, assemble
from .schemas import ONNX_ERRORS, first_line, schema_of
from .structure import domain_of, nested, opsets_of
from .tensors import CODES, is_complete

LARGEST_FILE = 2**31 - 2**20  # protobuf's limit, less room for the weights' names and shapes
_LARGEST_SMALL = 1024  # bytes. Shapes and axes have to stay where shape inference can read them.
_ALIGNMENT = 2**16  # lets a runtime map external data into memory


def to_model(graph: Graph, opset: int | None) -> ModelProto:
    model, weights = _prepared(graph, opset)
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def save_model(graph: Graph, path: str | os.PathLike[str], opset: int | None) -> Path:
    """Weights that do not fit in the file go to a new one beside it, never over an existing one."""
    model, weights = _prepared(graph, opset)
    if model.ByteSize() + sum(array.nbytes for array in weights.values()) <= LARGEST_FILE:
        return write_whole(path, _serialized(model, weights))
    beside = Path(f"{os.fspath(path)}.data")
    if os.path.lexists(beside):
        beside = beside.with_suffix(f".{secrets.token_hex(4)}.data")
    write_whole(beside, _external_data(model.graph, weights, beside.name))
    try:
        return write_whole(path, model.SerializeToString())
    except BaseException:
        beside.unlink()
        raise


def _prepared(graph: Graph, opset: int | None) -> tuple[ModelProto, dict[str, Array]]:
    """A checked model, and the large weights that it still lacks."""
    assembly = assemble(graph, opset)
    large = {name: a for name, a in assembly.weights.items() if a.nbytes > _LARGEST_SMALL}
    assembly.model.graph.initializer.extend(
        numpy_helper.from_array(array, name)
        for name, array in assembly.weights.items()
        if name not in large
    )
    _check(Assembly(assembly.model, large))
    return assembly.model, large


def _check(assembly: Assembly) -> None:
    """Run ONNX's full checker, with inputs standing in for the large weights.

    It is no judge of a model whose source it would have rejected too, for an op that is not in
    the standard or an input of unknown rank.
    """
    model = ModelProto()
    model.CopyFrom(assembly.model)
    graph, opset = model.graph, opsets_of(model)[""]
    standard = {node.op_type for node in nested(graph.node) if not domain_of(node.domain)}
    are_known = all(schema_of(op, opset) for op in standard)
    if not are_known or not all(is_complete(item.type) for item in graph.input):
        return
    inputs = {item.name for item in graph.input}
    graph.input.extend(
        helper.make_tensor_value_info(name, CODES[array.dtype], array.shape)
        for name, array in assembly.weights.items()
        if name not in inputs
    )
    for index in reversed(range(len(graph.output))):
        if not is_complete(graph.output[index].type):
            del graph.output[index]
    try:
        checker.check_model(model, full_check=True)
    except ONNX_ERRORS as error:
        raise Error(
            f"The graph cannot be saved as valid ONNX in opset {opset}: {first_line(error)}"
        ) from None


def _described(name: str, array: Array) -> TensorProto:
    return TensorProto(name=name, data_type=CODES[array.dtype], dims=array.shape)


def _contents(array: Array) -> Chunk:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _field(number: int, length: int) -> bytes:
    """What comes before a nested message or a string of bytes in protobuf's encoding."""
    encoded = bytearray([number << 3 | 2])
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def _serialized(model: ModelProto, weights: Mapping[str, Array]) -> Iterator[Chunk]:
    """The model with its weights. Protobuf itself would first copy them all three times."""
    openings = []
    for name, array in weights.items():
        start = _described(name, array).SerializeToString()
        start += _field(TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
        openings.append(
            _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + array.nbytes) + start
        )
    nodes = model.graph.SerializeToString()
    model.ClearField("graph")
    length = len(nodes) + sum(map(len, openings)) + sum(a.nbytes for a in weights.values())
    yield model.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, length) + nodes
    for opening, array in zip(openings, weights.values(), strict=True):
        yield opening
        yield _contents(array)


def _external_data(
    graph: GraphProto, weights: Mapping[str, Array], location: str
) -> Iterator[Chunk]:
    """The weights end to end. Each is added to the graph as its place becomes known."""
    offset = 0
    for name, array in weights.items():
        gap = -offset % _ALIGNMENT
        tensor = _described(name, array)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": location, "offset": offset + gap, "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        graph.initializer.append(tensor)
        yield bytes(gap)
        yield _contents(array)
        offset += gap + array.nbytes
