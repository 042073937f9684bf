"""Reads the nodes that we cannot run, keeping all that is needed to write them back."""

from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

from graphviz_opt import ops
from graphviz_opt.formats.limits import check_tensor_size
from graphviz_opt.ir import Builder, Spec, Tensor, Value

from .schemas import ONNX_ERRORS, schema_of
from .structure import captures, domain_of, opsets_of, tensors_in
from .tensors import embed, is_foreign, spec_of, type_of

_LARGEST_CONSULTED = 64  # inference reads constants such as shapes and scales, never weights


class OpaqueReader:
    """`foreign` holds the ONNX types of tensors that no spec describes, such as bfloat16 ones."""

    def __init__(self, builder: Builder, model: ModelProto, path: Path | None) -> None:
        self.builder, self.model, self.path = builder, model, path
        self.opsets = opsets_of(model)
        self.declared = {v.name: v.type for v in (*model.graph.value_info, *model.graph.output)}
        self.foreign: dict[Tensor, TypeProto] = {}

    def weight(self, original: TensorProto) -> Value:
        """An initializer of a foreign type."""
        check_tensor_size(original.name, original.dims, 1)
        tensor = TensorProto()
        tensor.CopyFrom(original)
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
        node = NodeProto()
        node.CopyFrom(original)
        for tensor in tensors_in([node]):
            embed(tensor, self.path)
        operands = [*filter(None, inputs), *captured]
        names = [*filter(None, node.input), *captures(node)]
        inferred = self._infer(node, dict(zip(names, operands, strict=True)))
        symbols = {str(dim): dim for value in operands for dim in value.shape or ()}
        kinds, specs = [], []
        for name in node.output:
            found, declared = (types.get(name, TypeProto()) for types in (inferred, self.declared))
            specs.append(_merged(spec_of(found, symbols.get), spec_of(declared)))
            kinds.append(next(filter(is_foreign, (declared, found)), type_of(specs[-1])))
        attrs = {
            "label": node.op_type,
            "specs": tuple(specs),
            "_onnx_node": node.SerializeToString(),
            "_onnx_types": tuple(kind.SerializeToString() for kind in kinds),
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
            return infer_node_outputs(
                schema, node, types, data, opset_imports=list(self.model.opset_import)
            )
        except ONNX_ERRORS:
            return {}


def _merged(inferred: Spec, declared: Spec) -> Spec:
    """What inference found, with its gaps filled from what the file declares."""
    dtype = declared.dtype if inferred.dtype is None else inferred.dtype
    if inferred.shape is None or declared.shape is None or inferred.rank != declared.rank:
        return Spec(declared.shape if inferred.shape is None else inferred.shape, dtype)
    pairs = zip(inferred.shape, declared.shape, strict=True)
    return Spec([said if str(found).startswith("?") else found for found, said in pairs], dtype)


def _type_name(kind: TypeProto) -> str:
    code = kind.tensor_type.elem_type
    if code and code in TensorProto.DataType.values():
        return str(TensorProto.DataType.Name(code)).lower()
    return str(kind.WhichOneof("value") or "unknown").removesuffix("_type")
