"""Gives a model's symbolic dimensions fixed sizes, before it is read."""

from collections.abc import Mapping

from onnx import ModelProto

from graphviz_opt.ir.errors import unknown_name

from ..structure import bodies, nested
from ..tensors import tensor_types_in


def pin_sizes(model: ModelProto, sizes: Mapping[str, int]) -> None:
    """In place, and wherever the model declares a type, so that no declaration contradicts it."""
    graphs = [model.graph, *(body for node in nested(model.graph.node) for body in bodies(node))]
    declared = [item for g in graphs for item in (*g.input, *g.output, *g.value_info)]
    of_inputs, every = (
        [dim for item in items for kind in tensor_types_in(item.type) for dim in kind.shape.dim]
        for items in (model.graph.input, declared)
    )
    symbols = {str(dim.dim_param): None for dim in of_inputs if dim.dim_param}
    for name in sizes:
        if name not in symbols:
            raise unknown_name("dimension", name, symbols)
    for dim in every:
        if dim.dim_param in sizes:
            dim.dim_value = sizes[dim.dim_param]
