"""Inlines a model's local functions.

ONNX's own inliner drops the default values of attributes, which silently changes the results.
"""

from collections.abc import Iterable
from copy import deepcopy

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, helper

from graphviz_opt.formats.importing import Names

from ..header import copy_notes, header_of
from ..schemas import is_revised
from ..structure import bodies, defined_in, domain_of, name_of, nested, opsets_of


def inlined(model: ModelProto) -> ModelProto:
    """The model without its weights, which would be copied. Its size has been checked."""
    result = header_of(model)
    result.graph.node.extend(model.graph.node)
    result.graph.value_info.extend(model.graph.value_info)
    opsets = opsets_of(model)
    for entry in (entry for function in model.functions for entry in function.opset_import):
        if domain_of(entry.domain) not in opsets:
            opsets[domain_of(entry.domain)] = entry.version
            result.opset_import.append(entry)
    functions = {
        (function.domain, function.name, function.overload): function
        for function in model.functions
        if not is_revised(function.node, opsets_of(function), opsets)
    }
    inner = (defined_in(body) for node in nested(model.graph.node) for body in bodies(node))
    names = Names(defined_in(model.graph).union(*inner))
    graphs = [result.graph]
    for graph in graphs:
        waiting, done = list(reversed(graph.node)), []
        while waiting:
            node = waiting.pop()
            if function := functions.get((node.domain, node.op_type, node.overload)):
                waiting += reversed(instance(function, node, names))
            else:
                done.append(deepcopy(node))
        del graph.node[:]
        graph.node.extend(done)
        graphs += [body for node in graph.node for body in bodies(node)]
    return result


def instance(function: FunctionProto, call: NodeProto, names: Names) -> list[NodeProto]:
    """A function's nodes for one call, in a name scope that is the call's."""
    scope = name_of(call)
    arguments = [*call.input, *[""] * len(function.input)]
    renamed = {"": "", **dict(zip(function.input, arguments, strict=False))}
    nodes, passed_on = list(map(deepcopy, function.node)), []
    for formal, actual in zip(function.output, call.output, strict=False):
        if actual and renamed.setdefault(formal, actual) != actual:
            passed_on.append(helper.make_node("Identity", [renamed[formal]], [actual]))

    def rename(items: Iterable[str]) -> list[str]:
        for name in items:
            if name not in renamed:
                renamed[name] = names.fresh(f"{scope}/{name}")
        return [renamed[name] for name in items]

    every = list(nested(nodes))
    for node in every:
        node.name = f"{scope}/{name_of(node)}"
        node.input[:], node.output[:] = rename(node.input), rename(node.output)
        for body in bodies(node):
            named = (*body.input, *body.output, *body.value_info, *body.initializer)
            for item in (*named, *(sparse.values for sparse in body.sparse_initializer)):
                (item.name,) = rename([item.name])
    for node in nodes:
        copy_notes(call, node)
    given = {item.name: item for item in (*function.attribute_proto, *call.attribute)}
    for node in every:
        _bind_attributes(node, given)
    return nodes + passed_on


def _bind_attributes(node: NodeProto, given: dict[str, AttributeProto]) -> None:
    for index, attribute in reversed(list(enumerate(node.attribute))):
        name, source = attribute.name, attribute.ref_attr_name
        if source in given:
            attribute.CopyFrom(given[source])
            attribute.name = name
        elif source:
            del node.attribute[index]
