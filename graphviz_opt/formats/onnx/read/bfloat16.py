"""Reads a node of bfloat16 tensors as the same node in float32, between casts.

Each result is then rounded once, and saving finds the original node again.
"""

from collections.abc import Callable, Sequence

from onnx import NodeProto, defs, helper
from onnx.shape_inference import infer_node_outputs

from graphviz_opt.formats.importing import Unsupported, require
from graphviz_opt.ir import Spec, Value
from graphviz_opt.ir.spec import FLOAT32, is_bfloat16

from ..schemas import ONNX_ERRORS
from ..structure import bodies
from ..tensors import spec_of, type_of

Values = Sequence[Value | None]
# These move or convert elements, so they take bfloat16 as it is, and widen no weight.
_DIRECT = {
    "Cast", "CastLike", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Shape", "Size",
    "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "SequenceAt", "SequenceConstruct",
    "SplitToSequence", "QuantizeLinear", "DequantizeLinear", "QLinearMatMul",
}  # fmt: skip


def in_float32(
    node: NodeProto, schema: defs.OpSchema | None, inputs: Values, read: Callable[[Values], Values]
) -> Values:
    """`read` of the inputs, widened and narrowed again if need be."""
    narrow = {value for value in inputs if value and is_bfloat16(value.dtype)}
    if not narrow or node.op_type in _DIRECT or any(True for _ in bodies(node)):
        return read(inputs)
    given = zip(node.input, inputs, strict=True)
    types = {name: type_of(Spec(None, value.dtype)) for name, value in given if value}
    if schema is None:
        raise Unsupported
    try:
        opsets = [helper.make_opsetid("", schema.since_version)]
        kinds = infer_node_outputs(schema, node, types, opset_imports=opsets)
    except ONNX_ERRORS:
        raise Unsupported from None
    require(all(name in kinds for name in node.output if name))
    wide = {
        value: value.cast(FLOAT32) for value in dict.fromkeys(inputs) if value in narrow and value
    }
    results = zip(
        node.output, read([value and wide.get(value, value) for value in inputs]), strict=False
    )
    return [
        value.cast(spec_of(kinds[name]).dtype) if value and name else None
        for name, value in results
    ]
