"""Reads the nodes that we cannot run, keeping all that is needed to write them back.

Their shapes are inferred. Those that the file declares may be left from other inputs or from an
earlier model, and runtimes do not hold it to them, so nothing here relies on one.
"""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

from graphviz_opt import ops
from graphviz_opt.formats.importing import check_tensor_size
from graphviz_opt.ir import Builder, Tensor, Value

from ..schemas import ONNX_ERRORS, schema_of
from ..structure import captures, domain_of, nested, opsets_of, scopes, tensors_in
from ..tensors import embed, is_foreign, spec_of, type_of, without_sizes

_LARGEST_CONSULTED = 64  # inference reads constants such as shapes and scales, never weights
# ONNX's inference and ONNX Runtime give some forms of these different sizes.
_MISCOUNTED = ("MaxPool", "AveragePool", "LpPool", "ConvTranspose", "Resize", "Upsample")


class OpaqueReader:
    """`foreign` holds the ONNX types of tensors that no spec describes, such as 8-bit floats."""

    def __init__(self, builder: Builder, model: ModelProto, path: Path | None) -> None:
        self.builder, self.model, self.path = builder, model, path
        self.opsets = opsets_of(model)
        self.declared = {v.name: v.type for v in (*model.graph.value_info, *model.graph.output)}
        self.foreign: dict[Tensor, TypeProto] = {}

    def weight(self, original: TensorProto) -> Value:
        """An initializer of a foreign type."""
        check_tensor_size(original.name, original.dims, 1)
        tensor = deepcopy(original)
        embed(tensor, self.path)
        kind = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        attrs = {
            "label": f"{_type_name(kind)} constant",
            "specs": (spec_of(kind),),
            "_onnx_tensor": tensor.SerializeToString(),
        }
        (value,) = self.builder.emit(ops.Opaque, (), attrs, name=tensor.name)
        self.foreign[value.tensor] = kind
        return value

    def node(
        self, original: NodeProto, inputs: Sequence[Value | None], captured: Sequence[Value]
    ) -> tuple[Value, ...]:
        """Its operands are the inputs that are given, and then what its bodies capture."""
        node = deepcopy(original)
        for tensor in tensors_in([node]):
            embed(tensor, self.path)
        operands = [*filter(None, inputs), *captured]
        names = [*filter(None, node.input), *captures(node)]
        inferred = self._infer(node, dict(zip(names, operands, strict=True)))
        symbols = {str(dim): dim for value in operands for dim in value.shape or ()}
        kinds, specs, written = [], [], []
        for name in node.output:
            found, declared = (types.get(name, TypeProto()) for types in (inferred, self.declared))
            kind = found if _has_dtype(found) else without_sizes(declared)
            specs.append(spec_of(kind, symbols.get))
            kinds.append(kind if is_foreign(kind) else type_of(specs[-1]))
            has_hint = specs[-1].shape is None and not is_foreign(kind) and _has_dtype(declared)
            written.append(without_sizes(declared, keeps_rank=True) if has_hint else kinds[-1])
        attrs = {
            "label": node.op_type,
            "specs": tuple(specs),
            "_onnx_node": node.SerializeToString(),
            "_onnx_types": tuple(kind.SerializeToString() for kind in written),
        }
        seen = [self.foreign[value.tensor] for value in operands if value.tensor in self.foreign]
        if odd := [*seen, *filter(is_foreign, kinds)]:
            attrs["type"] = _type_name(odd[0])
        if domain_of(node.domain):
            attrs["domain"] = node.domain
        results = self.builder.emit(ops.Opaque, operands, attrs)
        for value, kind in zip(results, kinds, strict=True):
            # What is made from a foreign tensor is taken to be foreign, unless known not to be.
            if is_foreign(kind) or (seen and value.dtype is None):
                self.foreign[value.tensor] = kind
        return results

    def _infer(self, node: NodeProto, operands: dict[str, Value]) -> dict[str, TypeProto]:
        domain = domain_of(node.domain)
        schema = schema_of(node.op_type, self.opsets.get(domain, 0), domain)
        types = {
            name: self.foreign.get(value.tensor) or type_of(value.spec, lambda dim: True)
            for name, value in operands.items()
        }
        if schema is None or any(kind.WhichOneof("value") is None for kind in types.values()):
            return {}
        data = {
            name: numpy_helper.from_array(value.constant, name)
            for name, value in operands.items()
            if value.constant is not None and value.constant.size <= _LARGEST_CONSULTED
        }
        try:
            found = infer_node_outputs(
                schema, _unannotated(node), types, data, opset_imports=list(self.model.opset_import)
            )
        except ONNX_ERRORS:
            return {}
        is_squeeze = node.op_type == "Squeeze"  # with no axes listed, even the rank is in dispute
        if is_squeeze or any(item.op_type in _MISCOUNTED for item in nested([node])):
            return {name: without_sizes(kind, not is_squeeze) for name, kind in found.items()}
        return found


def _has_dtype(kind: TypeProto) -> bool:
    return is_foreign(kind) or bool(kind.tensor_type.elem_type)


def _unannotated(original: NodeProto) -> NodeProto:
    """The node without the shapes that its bodies declare."""
    node = deepcopy(original)
    for body, _ in scopes(node):
        for item in (*body.input, *body.output, *body.value_info):
            if item.HasField("type"):
                item.type.CopyFrom(without_sizes(item.type))
    return node


def _type_name(kind: TypeProto) -> str:
    code = kind.tensor_type.elem_type
    if code and code in TensorProto.DataType.values():
        return str(TensorProto.DataType.Name(code)).lower()
    return str(kind.WhichOneof("value") or "unknown").removesuffix("_type")
