"""Checks an assembled model and writes it out, one weight at a time."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, checker, helper, shape_inference

from graphviz_opt.formats.files import Chunk, write_whole
from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.spec import Array

from ..schemas import ONNX_ERRORS, first_line
from ..structure import opsets_of
from .assembling import Weights, assemble

LARGEST_FILE = 2**31 - 2**20  # protobuf's limit, less room for the weights' names and shapes
_LARGEST_SMALL = 1024  # bytes. Shapes and axes have to stay where shape inference can read them.
_ALIGNMENT = 2**16  # lets a runtime map external data into memory


def to_model(graph: Graph, opset: int | None) -> ModelProto:
    model, weights = _prepared(graph, opset)
    _embed(model.graph, weights)
    return model


def save_model(graph: Graph, path: str | os.PathLike[str], opset: int | None) -> Path:
    """Weights that do not fit in the file go to a new one beside it, never over an existing one."""
    model, weights = _prepared(graph, opset)
    if model.ByteSize() + sum(array.nbytes for _, array in weights) <= LARGEST_FILE:
        return write_whole(path, _serialized(model, weights))
    data_path = Path(f"{os.fspath(path)}.data")
    if os.path.lexists(data_path):
        data_path = data_path.with_suffix(f".{secrets.token_hex(4)}.data")
    write_whole(data_path, _external_data(model.graph, weights, data_path.name))
    try:
        return write_whole(path, model.SerializeToString())
    except BaseException:
        data_path.unlink()
        raise


def _prepared(graph: Graph, opset: int | None) -> tuple[ModelProto, Weights]:
    """A checked model, and the large weights that it still lacks."""
    model, weights, inherited = assemble(graph, opset)
    _embed(model.graph, [pair for pair in weights if pair[1].nbytes <= _LARGEST_SMALL])
    large = [pair for pair in weights if pair[1].nbytes > _LARGEST_SMALL]
    _check(model, (tensor for tensor, _ in large), inherited)
    return model, large


def _embed(graph: GraphProto, weights: Weights) -> None:
    for tensor, array in weights:
        graph.initializer.append(tensor)
        graph.initializer[-1].raw_data = array.tobytes()


def _contents(array: Array) -> Chunk:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _field(number: int, length: int) -> bytes:
    """What comes before a nested message or a string of bytes in protobuf's encoding."""
    encoded = bytearray([number << 3 | 2])
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def _serialized(model: ModelProto, weights: Weights) -> Iterator[Chunk]:
    """The model with its weights. Protobuf itself would first copy them all three times."""
    openings = []
    for tensor, array in weights:
        start = tensor.SerializeToString()
        start += _field(TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
        openings.append(
            _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + array.nbytes) + start
        )
    nodes = model.graph.SerializeToString()
    model.ClearField("graph")
    length = len(nodes) + sum(map(len, openings)) + sum(a.nbytes for _, a in weights)
    yield model.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, length) + nodes
    for opening, (_, array) in zip(openings, weights, strict=True):
        yield opening
        yield _contents(array)


def _external_data(graph: GraphProto, weights: Weights, location: str) -> Iterator[Chunk]:
    """The weights end to end. Each is added to the graph as its place becomes known."""
    offset = 0
    for tensor, array in weights:
        gap = -offset % _ALIGNMENT
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": location, "offset": offset + gap, "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        graph.initializer.append(tensor)
        yield bytes(gap)
        yield _contents(array)
        offset += gap + array.nbytes


def _check(
    model: ModelProto, absent: Iterable[TensorProto], inherited: Collection[str] | None
) -> None:
    """Inputs stand in for the `absent` weights.

    `inherited` names the results of the nodes that were copied from an ONNX file, if there was one.
    Runtimes accept much that the checker does not, so a fault of that file does not block saving.
    """
    whole = deepcopy(model)
    inputs = {item.name for item in whole.graph.input}
    whole.graph.input.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in absent
        if tensor.name not in inputs
    )
    try:
        try:
            checker.check_model(whole, full_check=True)
        except ONNX_ERRORS:
            if inherited is None:
                raise
            own = _own_part(whole, inherited)
            shape_inference.infer_shapes(own, check_type=True, strict_mode=True)
    except ONNX_ERRORS as error:
        opset = opsets_of(model)[""]
        raise Error(
            f"The graph cannot be saved as valid ONNX in opset {opset}: {first_line(error)}"
        ) from None


def _own_part(model: ModelProto, inherited: Collection[str]) -> ModelProto:
    """The nodes that we wrote and whose operands have a type, with no declared results."""
    graph, own = model.graph, ModelProto(ir_version=model.ir_version)
    own.opset_import.extend(model.opset_import)
    own.graph.initializer.extend(graph.initializer)
    results = [item for item in (*graph.value_info, *graph.output) if item.name in inherited]
    own.graph.input.extend(item for item in graph.input if item.type.tensor_type.elem_type)
    own.graph.input.extend(
        helper.make_tensor_value_info(item.name, code, None)
        for item in results
        if (code := item.type.tensor_type.elem_type)
    )
    typed = {"", *(item.name for item in (*own.graph.input, *own.graph.initializer))}
    for node in graph.node:
        if typed.issuperset(node.input) and not any(name in inherited for name in node.output):
            own.graph.node.append(node)
            typed.update(node.output)
    return own
