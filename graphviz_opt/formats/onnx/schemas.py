"""ONNX's ops: their revisions, the dtypes that they take, and which of them equal ours."""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
from onnx import NodeProto, TensorProto, checker, defs, shape_inference, version_converter

from graphviz_opt import ops
from graphviz_opt.ir import Error, Op
from graphviz_opt.ir.spec import BOOL, FLOAT32, FLOAT64, INT64, DType

from .structure import domain_of, nested
from .tensors import CODES

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # a later revision of an op may mean something else, so it is opaque
RUNTIME_DOMAIN = "com.microsoft"  # of ONNX Runtime's own ops, which have no schemas here

# The library's C++ core reports a bad model in any of these ways.
ONNX_ERRORS = (
    checker.ValidationError,
    shape_inference.InferenceError,
    version_converter.ConvertError,
    defs.SchemaError,
    RuntimeError,
    ValueError,
    IndexError,
    TypeError,
)
_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN"
    " Less Log Log1p Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh"
    " Where"
)
_RENAMED = {"GreaterOrEqual": "GreaterEqual", "LessOrEqual": "LessEqual"}

ELEMENTWISE: dict[str, Op] = {
    theirs: getattr(ops, ours)
    for theirs, ours in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items()
}
# ONNX has these for bool, and with "Bitwise" in front for integers.
LOGICAL: dict[str, Op] = {name: getattr(ops, name) for name in ("And", "Or", "Xor", "Not")}
REDUCTIONS: dict[str, Op] = {
    f"Reduce{name}": getattr(ops, name) for name in ("Sum", "Mean", "Prod", "Max", "Min")
}
SCATTER_COMBINERS = {
    "none": "",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}
RECURRENT_ATTRIBUTES = {
    **{name: name for name in ("direction", "activations", "clip")},
    "hidden_size": "size",
    "layout": "batch_first",
    "activation_alpha": "alphas",
    "activation_beta": "betas",
    "input_forget": "couples_gates",
    "linear_before_reset": "resets_late",
}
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
_SIGN_AGNOSTIC = ("Where", "Trilu", "Einsum", "Neg", "Equal", "CumSum", "ReduceSum", "ReduceProd")
# These only choose among their operands, so they lose nothing in a float that holds every one.
_SELECTING = ("Max", "Min", "Clip", "Relu", "Greater", "Less", "MaxPool", "Pad", "Expand")
_RESULTS = {
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin", "NonZero"), INT64),
    **dict.fromkeys(("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), BOOL),
    **dict.fromkeys(("And", "Or", "Xor", "IsNaN", "IsInf"), BOOL),
}


@cache
def schema_of(op: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    """The revision of an op that an opset has, if the installed library can tell."""
    if not domain and opset > defs.onnx_opset_version():
        return None
    try:
        return defs.get_schema(op, opset, domain)
    except ONNX_ERRORS:
        return None


def is_revised(nodes: Iterable[NodeProto], old: Mapping[str, int], new: Mapping[str, int]) -> bool:
    """Whether an op among the nodes may not be the same under two sets of opsets."""
    for domain, op in {(domain_of(node.domain), node.op_type) for node in nested(nodes)}:
        if domain in old and old[domain] != new[domain]:
            before, after = (schema_of(op, opsets[domain], domain) for opsets in (old, new))
            if not (before and after and before.since_version == after.since_version):
                return True
    return False


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def result_dtype(op: str) -> DType:
    """For an op whose result does not have its operand's dtype."""
    return _RESULTS[op]


@cache
def widened_dtype(op: str, opset: int, parameter: str, dtype: DType) -> DType | None:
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
        candidates = [np.dtype("int32"), INT64, *([FLOAT32, FLOAT64] if op in _SELECTING else [])]
    for candidate in filter(runs, candidates):
        if candidate.itemsize > dtype.itemsize or (candidate == INT64 and op in _SIGN_AGNOSTIC):
            return candidate
    if not is_allowed(dtype):
        raise Error(f"ONNX's {op} does not take {dtype} in opset {opset}")
    return None
