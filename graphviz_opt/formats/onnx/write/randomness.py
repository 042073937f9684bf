"""The random ops, whose state is the runtime's to keep."""

from dataclasses import replace
from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import Graph, Spec
from graphviz_opt.ir.spec import DType

from ..tensors import CODES
from .draft import Draft, Wire, writes


def without_counters(graph: Graph) -> Graph:
    """The graph, only fit to be written, in which no random op counts its runs."""
    counters = {node.inputs[0].node for node in graph.nodes if node.op in ops.RANDOM_OPS}
    nodes = (replace(n, inputs=n.inputs[1:]) if n.op in ops.RANDOM_OPS else n for n in graph.nodes)
    effects = tuple(key for key in graph.effects if key not in counters)
    return replace(graph, nodes=tuple(n for n in nodes if n.id not in counters), effects=effects)


def _drawn(out: Draft, op: str, *inputs: Wire, dtype: DType, _key: int, **attrs: Any) -> Wire:
    return out.step(op, inputs, {**attrs, "dtype": CODES[dtype]}, [Spec(None, dtype)])[0]


def _write_filled(op: str) -> None:
    @writes(op)
    def write(out: Draft, shape: Any, **attrs: Any) -> Wire:
        if shape and not isinstance(shape, Wire):
            return _drawn(out, op, shape=shape, **attrs)
        asked = shape and shape.made_by("Shape")
        if asked and not asked.attrs:
            return _drawn(out, f"{op}Like", asked.inputs[0], **attrs)
        zero = out.constant(attrs["dtype"].type(0)[...])
        like = out.add("Expand", zero, out.ints(shape)) if shape else zero
        return _drawn(out, f"{op}Like", like, **attrs)


_write_filled("RandomUniform")
_write_filled("RandomNormal")


@writes("Bernoulli")
def _bernoulli(out: Draft, p: Wire, **attrs: Any) -> Wire:
    out.need(15)
    return _drawn(out, "Bernoulli", p, **attrs)


@writes("Multinomial")
def _multinomial(out: Draft, logits: Wire, count: int, **attrs: Any) -> Wire:
    return _drawn(out, "Multinomial", logits, sample_size=count, **attrs)
