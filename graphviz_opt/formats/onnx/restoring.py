"""Writes opaque nodes back as they were read, under the names and in the opset of the new file."""

from collections.abc import Callable, Sequence

from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, helper, version_converter

from graphviz_opt.ir import Error

from .schemas import ONNX_ERRORS, first_line, is_revised
from .structure import captures, name_of, nested, opsets_of, scopes


def inner_names(node: NodeProto) -> set[str]:
    """What a node's bodies define, which the graph around them must not define too."""
    return set().union(*(local for _, local in scopes(node)))


def rewire(node: NodeProto, operands: Sequence[str], results: Sequence[str]) -> None:
    """`operands` has a name for each input that is given, and then for each captured tensor."""
    names, captured = iter(operands), captures(node)
    node.input[:] = [name and next(names) for name in node.input]
    node.output[:] = [old and new for old, new in zip(node.output, results, strict=True)]
    _rename_captured(node, dict(zip(captured, names, strict=True)))


def _rename_captured(node: NodeProto, renamed: dict[str, str]) -> None:
    for graph, local in scopes(node):
        for inner in graph.node:
            inner.input[:] = [n if n in local else renamed.get(n, n) for n in inner.input]
        for output in graph.output:
            if output.name not in local:
                output.name = renamed.get(output.name, output.name)


def in_opset(
    node: NodeProto,
    header: ModelProto,
    opset: int,
    type_of: Callable[[str], TypeProto],
    fresh_name: Callable[[str], str],
) -> list[NodeProto]:
    """The node, or what ONNX's version converter puts in its place. `header` is its source's."""
    old = opsets_of(header).get("", opset)
    if old == opset or not is_revised([node], {"": old}, {"": opset}):
        return [node]
    read = dict.fromkeys([*filter(None, node.input), *captures(node)])
    made = list(filter(None, node.output))
    ins, outs = ([helper.make_value_info(n, type_of(n)) for n in names] for names in (read, made))
    alone = helper.make_model(
        helper.make_graph([node], "node", ins, outs), opset_imports=header.opset_import
    )
    try:
        converted = version_converter.convert_version(alone, opset).graph
    except ONNX_ERRORS as error:
        raise Error(
            f"{node.op_type} {name_of(node)!r} cannot be moved from opset {old} to {opset}:"
            f" {first_line(error).rpartition(': ')[2]}. Leave the opset as it is"
        ) from None
    weights = [helper.make_node("Constant", [], [t.name], value=t) for t in converted.initializer]
    nodes = [*weights, *converted.node]
    added = {n: fresh_name(n) for item in nodes for n in item.output if n and n not in made}
    for item in nodes:
        item.input[:] = [added.get(name, name) for name in item.input]
        item.output[:] = [added.get(name, name) for name in item.output]
    return nodes


def called_functions(
    nodes: Sequence[NodeProto], header: ModelProto, opset: int
) -> list[FunctionProto]:
    """The local functions that could not be inlined, and that these nodes still call."""
    functions = {(f.domain, f.name, f.overload): f for f in header.functions}
    called: list[FunctionProto] = []
    waiting = list(nested(nodes)) if functions else []
    for node in waiting:
        if function := functions.pop((node.domain, node.op_type, node.overload), None):
            called.append(function)
            waiting += nested(function.node)
    if called and opset != opsets_of(header).get("", opset):
        raise Error(f"The function {called[0].name!r} cannot be moved to opset {opset}")
    return called
