"""Remembers what each ONNX node was read as, so that saving gives back one node and its notes.

A reader may make several of our nodes from one, and a writer several steps from one of those. Where
the graph still computes exactly what the reader made, the file's own node takes their place.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import NodeProto

from graphviz_opt import ops
from graphviz_opt.formats.importing import ImportBuilder
from graphviz_opt.ir import Error, Graph, Node, Origin, Spec, Tensor, Value
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import Array

from .draft import Draft, Step, Wire
from .schemas import is_revised

_LARGEST_REMEMBERED = 64  # elements of a constant operand. Weights must be free to be released.


@dataclass(frozen=True)
class Source:
    """A node of the file. `nodes` holds what it was read as, and its small constant operands."""

    encoded: bytes
    operands: tuple[Tensor | None, ...]
    results: tuple[Tensor | None, ...]
    nodes: Mapping[int, Node]

    @staticmethod
    def of(node: NodeProto, values: Mapping[str, Value], builder: ImportBuilder) -> "Source":
        operands, results = (
            tuple(values[name].tensor if name in values else None for name in names)
            for names in (node.input, node.output)
        )
        makers = (builder.node(tensor.node) for tensor in operands if tensor and _is_small(tensor))
        small = (item for item in makers if item.op is ops.Const)
        nodes = {item.id: item for item in (*small, *builder.made())}
        return Source(node.SerializeToString(), operands, results, nodes)

    @property
    def node(self) -> NodeProto:
        node: NodeProto = NodeProto.FromString(self.encoded)
        return node

    @cached_property
    def constants(self) -> Mapping[Tensor, Array]:
        """The small tensors that depend on nothing but constants, and so may have been folded."""
        known: dict[Tensor, Array] = {}
        for node in self.nodes.values():
            if all(tensor in known for tensor in node.inputs) and all(map(_is_small, node.outputs)):
                with contextlib.suppress(Error, ValueError), np.errstate(all="ignore"):
                    arrays = evaluate(node, [known[tensor] for tensor in node.inputs], np)
                    known.update(zip(node.outputs, arrays, strict=True))
        return known


def _is_small(tensor: Tensor) -> bool:
    return tensor.spec.size is not None and tensor.spec.size <= _LARGEST_REMEMBERED


def sources_of(graph: Graph) -> Mapping[Origin, Source]:
    sources: Mapping[Origin, Source] = graph.metadata.get("onnx_sources", {})
    return sources


def source_of(step: Step, sources: Mapping[Origin, Source]) -> Source | None:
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
        if all(places[wire.step] < place for wire in operands if wire and wire.step):
            places[_stand_in(draft, node, origin.name, operands, results)] = place
    draft.steps.sort(key=places.__getitem__)


def _stand_in(
    draft: Draft,
    node: NodeProto,
    name: str,
    operands: Sequence[Wire | None],
    results: Sequence[Wire | None],
) -> Step:
    """A step that takes the results over from those that made them."""
    draft.node = next(wire.step.node for wire in results if wire and wire.step)
    attrs = {attribute.name: attribute for attribute in node.attribute}
    draft.step(node.op_type, operands, attrs, [Spec(None, None)] * len(results))
    step = draft.steps[-1]
    step.hint, step.is_verbatim = name, True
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
                if (operands := self._operands_if_alike(tensor, wire)) is None:
                    return False
                pairs += operands
            if self.wires.setdefault(tensor, wire) is not wire:
                return False
        return True

    def _operands_if_alike(self, tensor: Tensor, wire: Wire) -> list[tuple[Tensor, Wire]] | None:
        node = self.source.nodes.get(tensor.node)
        if node is None:
            return [] if _is_as_known(tensor.spec, wire.spec) else None
        if wire.array is not None or node.op is ops.Const:
            then, now = self.source.constants.get(tensor), wire.array
            if then is None or now is None or Spec.of(then) != Spec.of(now):
                return None
            return [] if then.tobytes() == now.tobytes() else None
        for other, slot, inputs in wire.results_of:
            is_alike = (other.op, other.dynamic, slot) == (node.op, node.dynamic, tensor.slot)
            if is_alike and other.attrs == node.attrs and len(inputs) == len(node.inputs):
                self.nodes.add(other)
                return list(zip(node.inputs, inputs, strict=True))
        return None

    def steps_behind(self, results: list[Wire]) -> set[Step]:
        steps: set[Step] = set()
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


def _is_as_known(then: Spec, now: Spec) -> bool:
    """Whether all that a reader could have relied on in an operand's type still holds."""
    pairs = zip(then.shape or (), now.shape or (), strict=False)
    keeps_sizes = all(old == new for old, new in pairs if isinstance(old, int))
    return keeps_sizes and then.rank in (None, now.rank) and then.dtype in {None, now.dtype}
