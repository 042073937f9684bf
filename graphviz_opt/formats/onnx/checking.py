"""Runs ONNX's checker on a model that is about to be saved."""

from collections.abc import Collection, Iterable
from copy import deepcopy

from onnx import ModelProto, TensorProto, checker, helper, shape_inference

from graphviz_opt.ir import Error

from .schemas import ONNX_ERRORS, first_line
from .structure import opsets_of


def check(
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
