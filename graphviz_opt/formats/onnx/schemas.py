"""What the ONNX library knows about its own ops."""

from collections.abc import Iterable, Mapping
from functools import cache

from onnx import NodeProto, checker, defs, shape_inference, version_converter

from .structure import domain_of, nested

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # a later revision of an op may mean something else, so it is opaque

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
