"""Pairs the nodes of two graphs that play the same part, by structure, sampled values or name."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Graph, Node, Spec, Tensor, constants
from graphviz_opt.ir.graph import walk
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ir.spec import FLOAT16, FLOATS, Array
from graphviz_opt.measure.numerics.judge import CANNOT_RUN
from graphviz_opt.measure.numerics.running import Arrays, variables_as_inputs
from graphviz_opt.ops.define import COMMUTATIVE

_ELEMENTS = 64


@dataclass(frozen=True)
class Sketch:
    spec: Spec
    elements: Array  # in float64, with 0 for what is not finite

    @property
    def is_distinctive(self) -> bool:
        """Masks, sizes and zeros are often equal by chance."""
        return self.spec.dtype in FLOATS and bool((self.elements % 1).any())

    def gaps(self, others: Array) -> Array:
        """The distance to each row of elements, where 1 is as far as rounding could take it."""
        share = 1e-2 if self.spec.dtype == FLOAT16 else 1e-4 * (self.spec.dtype in FLOATS)
        allowed = max(share * np.abs(self.elements).max(), 1e-300)
        with np.errstate(all="ignore"):
            return np.abs(others - self.elements).max(axis=1) / allowed


def sketches(graph: Graph, inputs: Arrays) -> dict[int, Sketch]:
    """By node, of its first output. Nodes that cannot run, and their readers, are left out."""
    nodes = needed(variables_as_inputs(graph), graph.outputs, graph.effects).nodes
    found = {}

    def run(node: Node, operands: list[Array | None]) -> Sequence[Array | None]:
        if any(operand is None for operand in operands):
            return [None] * len(node.outputs)
        try:
            with np.errstate(all="ignore"):
                is_given = node.op == "Input"
                results = [inputs[node.name].copy()] if is_given else evaluate(node, operands, np)
        except (*CANNOT_RUN, LookupError):
            return [None] * len(node.outputs)
        if node.inputs and results[0].size:  # taken now, before a later write can change it
            places = np.random.default_rng(0).integers(results[0].size, size=_ELEMENTS)
            elements = np.nan_to_num(results[0].flat[places].astype(float), posinf=0, neginf=0)
            found[node.id] = Sketch(Spec.of(results[0]), elements)
        return results

    walk(nodes, {}, run, keep=())
    return found


class Keys:
    """Hashable forms of what nodes do, which leave names out."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[Any, Hashable]] = {}  # the array is kept so its id stays

    def action(self, node: Node) -> Hashable:
        shown = ((k, self.of(v)) for k, v in sorted(node.attrs.items()) if not k.startswith("_"))
        hidden = _foreign_attributes(node.attrs["_onnx_node"]) if "_onnx_node" in node.attrs else ()
        return node.op, node.dynamic, len(node.outputs), tuple(shown), hidden

    def of(self, value: Any) -> Hashable:
        if isinstance(value, np.ndarray):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = value, constants.fingerprint(constants.freeze(value))
            return self._arrays[id(value)][1]
        if isinstance(value, Graph):
            at = {node.id: position for position, node in enumerate(value.nodes)}
            return tuple(
                (n.op == "Input" or self.action(n), *((at[t.node], t.slot) for t in n.inputs))
                for n in value.nodes
            ), tuple((at[out.tensor.node], out.tensor.slot) for out in value.outputs)
        if isinstance(value, tuple | list):
            return tuple(map(self.of, value))
        return str(value) if isinstance(value, Spec) else repr(value)


def _foreign_attributes(serialized: bytes) -> Hashable:
    from onnx import NodeProto

    return frozenset(
        item.SerializeToString() for item in NodeProto.FromString(serialized).attribute
    )


def in_any_order(node: Node, operands: Iterable[Hashable]) -> Hashable:
    return frozenset(operands) if node.op in COMMUTATIVE else tuple(operands)


class Matcher:
    """Structure is the best evidence, then value. A name is the worst, since tools renumber."""

    def __init__(
        self,
        a: Graph,
        b: Graph,
        keys: Keys,
        sketches: tuple[Mapping[int, Sketch], Mapping[int, Sketch]],
    ) -> None:
        self.a, self.b, self.keys = a, b, keys
        self.sketches_a, self.sketches_b = sketches
        self.partner: dict[int, int] = {}  # from b's ids to a's
        self.by_value: set[int] = set()  # of b's ids
        self._taken: set[int] = set()
        self._by_structure: defaultdict[Hashable, list[Node]] = defaultdict(list)
        self._by_spec: defaultdict[Spec, list[Node]] = defaultdict(list)
        for node in a.nodes:
            if not node.op.is_source:
                self._by_structure[self._structure(node, a, None)].append(node)
            if node.id in self.sketches_a:
                self._by_spec[self.sketches_a[node.id].spec].append(node)
        self._elements = {
            spec: np.stack([self.sketches_a[node.id].elements for node in nodes])
            for spec, nodes in self._by_spec.items()
        }

        sources = {n.name: n for n in a.nodes if n.op in ("Input", "Variable")}
        for node in b.nodes:
            if node.name in sources and node.op == sources[node.name].op:
                self._pair(sources[node.name], node)
        for old, new in zip(a.outputs, b.outputs, strict=True):
            self._pair(a.by_id[old.tensor.node], b.by_id[new.tensor.node])
        for by_name in (False, True):
            self._forwards(by_name)
            self._backwards()

    def _pair(self, old: Node, new: Node) -> None:
        self.partner[new.id] = old.id
        self._taken.add(old.id)

    def _is_free(self, old: Node, new: Node) -> bool:
        if old.id in self._taken or new.id in self.partner or "Const" in (old.op, new.op):
            return False
        return len(old.outputs) == len(new.outputs) and bool(old.inputs) == bool(new.inputs)

    def _structure(self, node: Node, graph: Graph, partner: Mapping[int, int] | None) -> Hashable:
        def operand(tensor: Tensor) -> Hashable:
            source = graph.by_id[tensor.node]
            if source.op is ops.Const:
                return self.keys.of(source.attrs["value"])
            return tensor.node if partner is None else partner.get(tensor.node), tensor.slot

        return self.keys.action(node), in_any_order(node, map(operand, node.inputs))

    def _forwards(self, by_name: bool) -> None:
        for new in self.b.nodes:
            if new.id in self.partner or new.op.is_source:
                continue
            twins = self._by_structure.get(self._structure(new, self.b, self.partner), ())
            if free := [old for old in twins if self._is_free(old, new)]:
                self._pair(min(free, key=lambda old: old.name != new.name), new)
            elif not by_name:
                self._pair_by_value(new)
            elif new.name in self.a:
                old = self.a[new.name]
                if old.op == new.op and self._is_free(old, new):
                    self._pair(old, new)

    def _pair_by_value(self, new: Node) -> None:
        sketch = self.sketches_b.get(new.id)
        if sketch is None or sketch.spec not in self._elements:
            return
        gaps, nodes = sketch.gaps(self._elements[sketch.spec]), self._by_spec[sketch.spec]
        near = [
            (old.op != new.op, old.name != new.name, gaps[index], index)
            for index in np.flatnonzero(gaps <= 1)
            if self._is_free(old := nodes[index], new)
            and (old.op == new.op or (sketch.is_distinctive and not (old.written or new.written)))
        ]
        if near:
            self._pair(nodes[min(near)[-1]], new)
            self.by_value.add(new.id)

    def _backwards(self) -> None:
        """Beyond a change the values differ, but like nodes that feed a pair are a pair too."""
        for new in reversed(self.b.nodes):
            old = self.a.by_id.get(self.partner.get(new.id, -1))
            if old is None or old.op != new.op or len(old.inputs) != len(new.inputs):
                continue
            for left, right in zip(old.inputs, new.inputs, strict=True):
                x, y = self.a.by_id[left.node], self.b.by_id[right.node]
                if x.inputs and self._is_free(x, y) and self.keys.action(x) == self.keys.action(y):
                    self._pair(x, y)
