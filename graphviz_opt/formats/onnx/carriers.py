"""Which dtype an ONNX op has to compute in, where it lacks the operand's own."""

from functools import cache

import numpy as np
from onnx import TensorProto

from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import BOOL, FLOAT32, FLOAT64, INT64, DType

from .schemas import schema_of
from .tensors import CODES

# What the standard allows but ONNX Runtime does not implement.
_RUNTIME_GAPS = {
    "Relu": "int16 int64",
    "Where": "bool int8 int16 uint16 uint32 uint64",
    "Trilu": "int8 int16 uint8 uint16 uint32 uint64",
    "Einsum": "int8 int16 uint8 uint16 uint32 uint64",
    "Range": "float16",
    **dict.fromkeys(("Max", "Min", "Clip", "Pad"), "int16 uint16"),
    **dict.fromkeys(("ArgMax", "ArgMin"), "int16 uint16 uint32 uint64"),
    **dict.fromkeys(
        ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "CumSum"), "uint32 uint64"
    ),
}
# These give the same bits whether or not a 64-bit integer is taken to have a sign.
_BLIND_TO_SIGN = ("Where", "Trilu", "Einsum", "Neg", "Equal", "CumSum", "ReduceSum", "ReduceProd")
# These only choose among their operands, so they lose nothing in a float that holds every one.
_CHOOSING = ("Max", "Min", "Clip", "Relu", "Greater", "Less", "MaxPool", "Pad", "Expand")
_RESULTS = {
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin", "NonZero"), INT64),
    **dict.fromkeys(("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), BOOL),
    **dict.fromkeys(("And", "Or", "Xor", "IsNaN", "IsInf"), BOOL),
}


def result_dtype(op: str) -> DType:
    """For an op whose result does not have its operand's dtype."""
    return _RESULTS[op]


@cache
def carrier(op: str, opset: int, parameter: str, dtype: DType) -> DType | None:
    """None if the op takes the dtype as it is. `parameter` is the schema's name for the type."""
    schema = schema_of(op, opset)
    assert schema is not None
    by_name = {item.type_param_str: item.allowed_type_strs for item in schema.type_constraints}

    def is_allowed(candidate: DType) -> bool:
        name = f"tensor({TensorProto.DataType.Name(CODES[candidate]).lower()})"
        return name in by_name.get(parameter, [parameter])

    def runs(candidate: DType) -> bool:
        return is_allowed(candidate) and candidate.name not in _RUNTIME_GAPS.get(op, "").split()

    if runs(dtype):
        return None
    if dtype.kind == "f":
        candidates = [FLOAT32, FLOAT64]
    else:
        candidates = [np.dtype("int32"), INT64, *([FLOAT32, FLOAT64] if op in _CHOOSING else [])]
    for candidate in filter(runs, candidates):
        if candidate.itemsize > dtype.itemsize or (candidate == INT64 and op in _BLIND_TO_SIGN):
            return candidate
    if not is_allowed(dtype):
        raise Error(f"ONNX's {op} does not take {dtype} in opset {opset}")
    return None
