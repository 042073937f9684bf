"""Writes nodes back as their source file had them, under the names and opset of the new file.

An opaque or `Defined` node is always restored. Any other may have become several of our nodes, and
each of those several ONNX nodes: where they still compute exactly what was read, the original takes
their place.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, helper, version_converter

from graphviz_opt import ops
from graphviz_opt.ir import Error, Node, Origin, Spec, Tensor

from ..header import Source
from ..schemas import ONNX_ERRORS, first_line, is_revised, schema_of
from ..structure import captures, domain_of, name_of, nested, opsets_of, scopes
from ..tensors import type_of
from .draft import Draft, DraftNode, Expand, Wire, writes


def inner_names(node: NodeProto) -> set[str]:
    """What a node's bodies define, which the graph around them must not define too."""
    return set().union(*(local for _, local in scopes(node)))


def rewire(node: NodeProto, operands: Sequence[str], results: Sequence[str]) -> None:
    """`operands` has a name for each input that is given, and then for each captured tensor."""
    names, captured = filter(None, operands), captures(node)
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
    type_named: Callable[[str], TypeProto],
    fresh_name: Callable[[str], str],
) -> list[NodeProto]:
    """The node, or what ONNX's version converter puts in its place. `header` is its source's."""
    old = opsets_of(header).get("", opset)
    if old == opset or not is_revised([node], {"": old}, {"": opset}):
        return [node]
    read = dict.fromkeys([*filter(None, node.input), *captures(node)])
    made = list(filter(None, node.output))
    ins, outs = ([helper.make_value_info(n, type_named(n)) for n in some] for some in (read, made))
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


@writes("Defined")
def _defined(out: Draft, *operands: Wire, label: str, _definition: Any, **sizes: Any) -> list[Wire]:
    node = _definition.node
    if not node.domain and schema_of(label, out.opset) is None:
        raise Expand
    given = _definition.arguments(operands, sizes)
    inputs = [out.constant(item) if isinstance(item, np.ndarray) else item for item in given]
    dtypes = (tensor.spec.dtype for tensor in out.node.outputs)
    specs = [Spec(None, next(dtypes) if name else None) for name in node.output]
    results = out.step(label, inputs, {item.name: item for item in node.attribute}, specs)
    types = tuple(type_of(spec).SerializeToString() for spec in specs)
    named = deepcopy(node)
    named.name = out.node.name
    attrs = {"_onnx_node": named.SerializeToString(), "_onnx_types": types}
    out.steps[-1].original, out.steps[-1].is_verbatim = replace(out.node, attrs=attrs), True
    return [wire for wire, name in zip(results, node.output, strict=True) if name]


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


def source_of(step: DraftNode, sources: Mapping[Origin, Source]) -> Source | None:
    """The node of the file that a step stands for, among all that were merged into its own."""

    def likeness(origin: Origin) -> tuple[bool, bool]:
        return origin.op == step.op, origin.name == step.node.name

    origins = [origin for origin in reversed(step.node.origin) if origin in sources]
    return sources[max(origins, key=likeness)] if origins else None


def restore_sources(draft: Draft, sources: Mapping[Origin, Source], opset: int) -> None:
    """`opset` is the file's. The steps that a node stands in for stay, with no readers."""
    places = {step: place for place, step in enumerate(draft.steps)}
    wires = {
        made.node.outputs[made.slot].name: wire
        for step in draft.steps
        for wire in step.outputs
        for made in wire.results_of
    }
    for origin, source in sources.items():
        results = [wires.get(tensor.name) if tensor else None for tensor in source.results]
        match = _Match(source)
        found = {t: wire for t, wire in zip(source.results, results, strict=True) if t and wire}
        if not match.binds(list(found.items())):
            continue
        steps, ends = match.steps_behind(list(found.values())), {w.step for w in found.values()}
        if len(steps) < 2 or not ends <= steps or len(set(found.values())) < len(found):
            continue
        node, operands = source.node, match.operands(draft)
        place = min(places[step] for step in steps if step in ends)
        if operands is None or is_revised([node], {"": opset}, {"": draft.opset}):
            continue
        if all(places.get(wire.step, -1) < place for wire in operands if wire and wire.step):
            places[_restored_node(draft, node, origin.name, operands, results)] = place
    draft.steps.sort(key=places.__getitem__)


def _restored_node(
    draft: Draft,
    node: NodeProto,
    name: str,
    operands: Sequence[Wire | None],
    results: Sequence[Wire | None],
) -> DraftNode:
    """A step that takes the results over from those that made them."""
    draft.node = next(wire.step.node for wire in results if wire and wire.step)
    attrs = {attribute.name: attribute for attribute in node.attribute}
    draft.step(node.op_type, operands, attrs, [Spec(None, None)] * len(results))
    step = draft.steps[-1]
    step.hint, step.is_verbatim, step.domain = name, True, domain_of(node.domain)
    for slot, wire in enumerate(results):
        if wire and (old := wire.step):
            old.outputs[old.outputs.index(wire)] = Wire(draft, wire.spec, old)
            step.outputs[slot], wire.step = wire, step
    return step


class _Match:
    """Pairs the tensors that a reader made with the wires that are computed in the same way."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.wires: dict[Tensor, Wire] = {}
        self.nodes: set[Node] = set()  # those of the saved graph that were paired

    def binds(self, pairs: list[tuple[Tensor, Wire]]) -> bool:
        for tensor, wire in pairs:
            if tensor not in self.wires:
                if (operands := self._matching_operands(tensor, wire)) is None:
                    return False
                pairs += operands
            if self.wires.setdefault(tensor, wire) is not wire:
                return False
        return True

    def _matching_operands(self, tensor: Tensor, wire: Wire) -> list[tuple[Tensor, Wire]] | None:
        node = self.source.nodes.get(tensor.node)
        if node is None:
            return [] if _still_satisfies(tensor.spec, wire.spec) else None
        if wire.array is not None or node.op is ops.Const:
            then, now = self.source.constants.get(tensor), wire.array
            if then is None or now is None or Spec.of(then) != Spec.of(now):
                return None
            return [] if then.tobytes() == now.tobytes() else None
        for other, slot, inputs in wire.results_of:
            is_same_op = (other.op, other.dynamic, slot) == (node.op, node.dynamic, tensor.slot)
            if is_same_op and other.attrs == node.attrs and len(inputs) == len(node.inputs):
                self.nodes.add(other)
                return list(zip(node.inputs, inputs, strict=True))
        return None

    def steps_behind(self, results: list[Wire]) -> set[DraftNode]:
        steps: set[DraftNode] = set()
        for wire in results:
            if wire.step and wire.step not in steps and wire.step.node in self.nodes:
                steps.add(wire.step)
                results += filter(None, wire.step.inputs)
        return steps

    def operands(self, draft: Draft) -> list[Wire | None] | None:
        """None if the graph no longer reads one of them."""
        wires: list[Wire | None] = []
        for tensor in self.source.operands:
            if tensor is None or tensor in self.wires:
                wires.append(self.wires[tensor] if tensor else None)
            elif (array := self.source.constants.get(tensor)) is not None:
                wires.append(draft.constant(array))
            elif tensor.spec.is_static and tensor.spec.size == 0:
                wires.append(draft.constant(np.zeros(tensor.spec.sizes, tensor.spec.dtype)))
            else:
                return None
        return wires


def _still_satisfies(then: Spec, now: Spec) -> bool:
    """Whether all that a reader could have relied on in an operand's type still holds."""
    pairs = zip(then.shape or (), now.shape or (), strict=False)
    keeps_sizes = all(old == new for old, new in pairs if isinstance(old, int))
    return keeps_sizes and then.rank in (None, now.rank) and then.dtype in {None, now.dtype}
