"""ONNX's tensors and types as arrays and specs, and back."""

import math
import os
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, TensorShapeProto, TypeProto, helper, numpy_helper

from graphviz_opt.formats.importing import check_tensor_size
from graphviz_opt.ir import Dim, Error, Spec, dims
from graphviz_opt.ir.spec import DTYPES, Array, DType, bfloat16

CODES: dict[DType, int] = {dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES}
CODES[bfloat16()] = TensorProto.BFLOAT16  # onnx has imported ml_dtypes already
DTYPE_OF = {code: dtype for dtype, code in CODES.items()}
_LARGEST_SPARSE = 2**31  # bytes once dense, which the file's own size says nothing about
_NO_NAME = ("", "None", "-1", "*")  # what exporters write for "any size"


def array_of(tensor: TensorProto, model: Path | None) -> Array:
    """A tensor of one of our dtypes. `model` is the file that its external data lies beside."""
    dtype, shape = DTYPE_OF[tensor.data_type], tuple(tensor.dims)
    check_tensor_size(tensor.name, shape, dtype.itemsize)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = external_bytes(tensor, model, math.prod(shape) * dtype.itemsize)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:
            return numpy_helper.to_array(tensor)
        if dtype.kind == "b":
            return np.frombuffer(data, np.uint8).reshape(shape) != 0
        return np.frombuffer(data, dtype).reshape(shape)
    except (ValueError, OverflowError):
        raise Error(
            f"the data of the tensor {tensor.name!r} does not fit its type, {Spec(shape, dtype)}"
        ) from None


def dense_array_of(sparse: SparseTensorProto, model: Path | None) -> Array:
    name, shape = sparse.values.name, tuple(sparse.dims)
    if sparse.values.data_type not in DTYPE_OF or sparse.indices.data_type != TensorProto.INT64:
        raise Error(f"the sparse tensor {name!r} has an unsupported type")
    values, indices = array_of(sparse.values, model), array_of(sparse.indices, model)
    check_tensor_size(name, shape, values.itemsize, _LARGEST_SPARSE)
    dense = np.zeros(shape, values.dtype)
    try:
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        dense.reshape(-1)[flat] = values
    except (IndexError, ValueError):
        raise Error(f"the indices of the sparse tensor {name!r} do not fit its shape") from None
    return dense


def external_bytes(tensor: TensorProto, model: Path | None, expected: int | None = None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"the external data of {tensor.name!r}, {location!r},"
    if model is None:
        raise Error(f"{subject} has not been read: load the model from its path")
    try:
        path = _resolve_location(model, location)
        if path is None:
            raise Error(f"{subject} is outside the model's folder")
        if not path.is_file():
            raise Error(f"{subject} is missing from {model.absolute().parent}")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset if expected is None else expected))
        if expected not in (None, length):
            raise Error(f"{subject} is declared as {length:,} bytes, but should be {expected:,}")
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise Error(f"{subject} is a Git LFS pointer: fetch it with `git lfs pull`")
            if min(offset, length) < 0 or offset + length > size:
                raise Error(f"{subject} is truncated: it has {size:,} of {offset + length:,} bytes")
            file.seek(offset)
            return file.read(length)
    except (OSError, ValueError, TypeError) as error:
        raise Error(f"{subject} cannot be read: {error}") from None


def _resolve_location(model: Path, location: str) -> Path | None:
    """The file that a location names, unless it or a link leads out of the model's folder.

    A download cache links each file into one store, so a link may lead to where the model's does.
    """
    if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == "..":
        return None
    path = Path(os.path.realpath(model.parent / location))
    folders = (model.parent.resolve(), model.resolve().parent)
    return path if any(map(path.is_relative_to, folders)) else None


def embed(tensor: TensorProto, model: Path | None) -> None:
    """Move a tensor's external data into it, so that it can be saved anywhere."""
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.raw_data = external_bytes(tensor, model)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def is_foreign(kind: TypeProto) -> bool:
    """Whether a type is known, and is one that specs do not cover, such as a sequence or text."""
    if kind.HasField("tensor_type"):
        return kind.tensor_type.elem_type not in (TensorProto.UNDEFINED, *DTYPE_OF)
    return kind.WhichOneof("value") is not None


def is_complete(kind: TypeProto) -> bool:
    """Whether a type says as much as ONNX asks of a model's inputs and outputs."""
    if kind.HasField("tensor_type"):
        return bool(kind.tensor_type.elem_type and kind.tensor_type.HasField("shape"))
    return kind.WhichOneof("value") is not None


def tensor_types_in(kind: TypeProto) -> Iterator[TypeProto.Tensor]:
    """The tensor types inside a type, which may be a sequence, an optional or a map of them."""
    field = kind.WhichOneof("value")
    if field in ("tensor_type", "sparse_tensor_type"):
        yield getattr(kind, field)
    elif field in ("sequence_type", "optional_type"):
        yield from tensor_types_in(getattr(kind, field).elem_type)
    elif field == "map_type":
        yield from tensor_types_in(kind.map_type.value_type)


def without_sizes(kind: TypeProto, keeps_rank: bool = False) -> TypeProto:
    unsized = deepcopy(kind)
    for tensor in tensor_types_in(unsized):
        for dim in tensor.shape.dim:
            dim.ClearField("value")
        if not keeps_rank:
            tensor.ClearField("shape")
    return unsized


def _named(name: str) -> Dim | None:
    return None if not isinstance(name, str) or name in _NO_NAME or name[0] == "?" else name


def spec_of(kind: TypeProto, symbol: Callable[[str], Dim | None] = _named) -> Spec:
    def size(dim: TensorShapeProto.Dimension) -> Dim | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return symbol(dim.dim_param)

    tensor = kind.tensor_type
    shape = map(size, tensor.shape.dim) if tensor.HasField("shape") else None
    return Spec(shape, DTYPE_OF.get(tensor.elem_type))


def type_of(spec: Spec, keeps: Callable[[Dim], bool] = dims.is_named) -> TypeProto:
    """`keeps` chooses the symbols that are written by name."""
    if spec.dtype is None:
        return TypeProto()
    if spec.shape is None:
        return helper.make_tensor_type_proto(CODES[spec.dtype], None)

    def size(dim: Dim) -> Dim | None:
        if isinstance(dim, int):
            return dim
        return str(dim) if keeps(dim) else None

    return helper.make_tensor_type_proto(CODES[spec.dtype], list(map(size, spec.shape)))
