"""Judges quantized values in levels, so that a tie between two levels is not taken for a fault.

A last bit can tip such a tie, and every later layer then rounds other numbers: the outputs move by
far more than rounding, although nothing is wrong. So the baseline is run again, and at each
quantizer follows the other graph wherever its own value lies at a tie. What still differs after
that is held to the usual standard.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Graph, Node, Output, Spec
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import Array, finfo, is_float

from .running import Arrays, NoisyRunner, Runner

_QUANTIZERS = (ops.QuantizeLinear, ops.DynamicQuantizeLinear)
_LEVELS = " (levels)"


@dataclass(frozen=True)
class Departure:
    """The first element at which two graphs chose different levels."""

    tensor: str
    index: tuple[int, ...]
    before: int
    after: int


@dataclass(frozen=True)
class Followed:
    graph: Graph  # the baseline, with the levels that it took as constants
    tie: Departure | None  # where it followed the other graph
    gap: Departure | None  # where that had gone too far to follow


def quantizers(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op in _QUANTIZERS]


def follow(baseline: Runner, other: Runner, inputs: Arrays) -> Followed:
    if other.with_levels is None:
        tensors = [tensor for node in quantizers(other.graph) for tensor in node.outputs]
        shown = (Output(tensor.name + _LEVELS, tensor, None) for tensor in tensors)
        graph = replace(other.graph, outputs=(*other.graph.outputs, *shown))
        other.with_levels = Runner(graph, other.mode, other.device)
    results = other.with_levels(inputs)
    theirs = {
        node.name: [results[tensor.name + _LEVELS] for tensor in node.outputs]
        for node in quantizers(other.graph)
    }
    follower = _Follower(baseline, theirs)
    follower(inputs)
    nodes = tuple(follower.fixed.get(node.id, node) for node in baseline.graph.nodes)
    return Followed(replace(baseline.graph, nodes=nodes), follower.tie, follower.gap)


class _Follower(NoisyRunner):
    def __init__(self, runner: Runner, theirs: Mapping[str, Sequence[Array]]) -> None:
        super().__init__(runner, lambda node: False)
        self.theirs = theirs
        self.fixed: dict[int, Node] = {}
        self.tie: Departure | None = None
        self.gap: Departure | None = None

    def _evaluate(self, node: Node, operands: list[Array]) -> list[Array]:
        own = evaluate(node, operands, np)
        if node.op not in _QUANTIZERS:
            return own
        if (theirs := self._counterpart(node.name, own)) is not None:
            low, high = _reach(node, operands, own, theirs)
            for slot in reversed(range(0, len(own), 2)):  # the zero point, and then the levels
                name, old, new = node.outputs[slot].name, own[slot], theirs[slot]
                is_near = (low[slot] <= new) & (new <= high[slot])
                self.tie = self.tie or _departure(name, old, new, is_near)
                self.gap = self.gap or _departure(name, old, new, ~is_near)
                own[slot] = np.where(is_near, new, old)
        self.fixed[node.id] = _giving(node, operands, own)
        return own

    def _counterpart(self, name: str, own: Sequence[Array]) -> Sequence[Array] | None:
        """By its name, or if a rewrite has merged or renamed it, by its levels."""
        types = list(map(Spec.of, own))
        alike = {key: x for key, x in self.theirs.items() if list(map(Spec.of, x)) == types}
        return alike.get(name) or min(
            alike.values(), key=lambda x: np.count_nonzero(x[0] != own[0]), default=None
        )


def _reach(
    node: Node, operands: Sequence[Array], own: Sequence[Array], theirs: Sequence[Array]
) -> list[Sequence[Array]]:
    """A quantizer's lowest and highest results, had its operand been rounded in another way."""
    x, *parameters = operands
    span = np.iinfo(own[0].dtype).max - np.iinfo(own[0].dtype).min
    # Half of the digits of the whole range, and never more than a level.
    share = min(1, span * float(finfo(x.dtype).eps) ** 0.5 / 2) if is_float(x.dtype) else 0
    if node.op is ops.QuantizeLinear:
        attrs = {key: node.attrs[key] for key in ("along", "block") if key in node.attrs}
        attrs["dtype"] = parameters[0].dtype
        unit = replace(node, op=ops.DequantizeLinear, inputs=node.inputs[:2], attrs=attrs)
        step = evaluate(unit, [np.ones_like(own[0]), parameters[0]], np)[0]
        moved = ((x + way * share * step).astype(x.dtype) for way in (-1, 1))
        return [evaluate(node, [item, *parameters], np) for item in moved]
    steps = x / own[1]

    def rounded(value: Array, way: int, zero: Array = 0) -> Array:
        return np.clip(np.rint(value + way * share) + zero, 0, span)

    lowest = steps.min(initial=0)
    is_shared = rounded(-lowest, -1) <= theirs[2] <= rounded(-lowest, 1)
    zero = theirs[2] if is_shared else own[2]
    return [[rounded(steps, way, zero), own[1], rounded(-lowest, way)] for way in (-1, 1)]


def _departure(name: str, old: Array, new: Array, among: Array) -> Departure | None:
    places = np.argwhere((old != new) & among)
    if not len(places):
        return None
    index = tuple(places[0].tolist())
    return Departure(name, index, int(old[index]), int(new[index]))


def _giving(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> Node:
    """A node that gives these levels, and still computes its own scale."""
    builder = Builder()
    inputs = [builder.input("operand", Spec.of(array)) for array in operands]
    values = [builder.constant(np.array(array)) for array in results]
    if node.op is ops.DynamicQuantizeLinear:
        values[1] = node.op.many(*inputs)[1]
    body = builder.finish({str(slot): value for slot, value in enumerate(values)})
    return replace(node, op=ops.Fused, attrs={"body": body})
