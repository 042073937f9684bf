"""TensorFlow's dtypes, shapes and stored tensors, as NumPy's."""

import math

import numpy as np

from graphviz_opt.formats.importing import MOST_AXES, check_tensor_size
from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import FLOAT16, Array, DType

from .parsing import Message

RESOURCE = 20  # the dtype of a handle to a variable
_REFERENCE = 100  # added to a dtype's number for a reference to a variable of that dtype

# By TensorFlow's number: the dtype, and the field that lists a tensor's elements one by one.
_TYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    17: ("uint16", "int_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}


def dtype_of(number: int) -> DType | None:
    """None for strings, complex numbers, bfloat16 and the other types that no op here takes."""
    entry = _TYPES.get(number % _REFERENCE)
    return None if entry is None else np.dtype(entry[0])


def shape_of(shape: Message) -> list[int | None] | None:
    if shape.unknown_rank:
        return None
    if len(shape.dim) > MOST_AXES:
        raise Error(f"a shape has {len(shape.dim)} axes, and the limit is {MOST_AXES}")
    return [None if dim.size == -1 else dim.size for dim in shape.dim]


def repeated_bytes(tensor: Message) -> int:
    """How much `array_of` writes out beyond what the file holds."""
    dtype_name, field = _TYPES[tensor.dtype % _REFERENCE]
    listed, count = len(getattr(tensor, field)), math.prod(d.size for d in tensor.tensor_shape.dim)
    return max(count - listed, 0) * np.dtype(dtype_name).itemsize if listed > 1 else 0


def array_of(tensor: Message, name: str) -> Array:
    """The value of a tensor whose dtype is supported."""
    dtype_name, field = _TYPES[tensor.dtype % _REFERENCE]
    dtype, declared = np.dtype(dtype_name), shape_of(tensor.tensor_shape)
    shape = [size for size in declared or () if size is not None and size >= 0]
    if shape != declared:
        raise Error("its value has no definite shape")
    check_tensor_size(name, shape, dtype.itemsize)
    count = math.prod(shape)
    if content := tensor.tensor_content:
        if len(content) != count * dtype.itemsize:
            raise Error(f"it holds {len(content)} bytes, which is not a {dtype} tensor of {shape}")
        stored = np.frombuffer(content, dtype.newbyteorder("<"))
        return stored.astype(dtype, copy=False).reshape(shape)
    listed = np.array(getattr(tensor, field), np.uint64 if field == "uint64_val" else None)
    listed = listed.astype(np.uint16).view(dtype) if dtype == FLOAT16 else listed.astype(dtype)
    if listed.size > max(count, 1):
        raise Error(f"it lists {listed.size} elements for the shape {shape}")
    if listed.size <= 1:
        return np.broadcast_to(listed[0] if listed.size else dtype.type(0), shape)
    return np.pad(listed, (0, count - listed.size), "edge").reshape(shape)  # the last one repeats
