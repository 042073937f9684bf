"""An op of a model format that stays one node, and runs as the format defines it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from graphviz_opt.ir import Graph, Op, Spec, Value

from .state import Snapshot


class Definition(Protocol):
    """`sizes` holds the op's inputs that decide shapes, which are attributes of the node."""

    def types(self, operands: Sequence[Spec], sizes: Mapping[str, Any]) -> Sequence[Spec]: ...

    def body(self, operands: Sequence[Spec], sizes: Mapping[str, Any]) -> Graph:
        """The op in simpler ones, for static shapes."""


def _infer(*operands: Spec, label: str, _definition: Definition, **sizes: Any) -> Sequence[Spec]:
    return _definition.types(operands, sizes)


def _expand(*operands: Value, label: str, _definition: Definition, **sizes: Any) -> list[Value]:
    body = _definition.body([operand.spec for operand in operands], sizes)
    results = operands[0].builder.inline(body, operands)
    return [
        Snapshot(x) if x.op.aliases or x.op.is_source or x in results[:slot] else x
        for slot, x in enumerate(results)
    ]


# `label` is its name in the format. Rules do not look inside, so it is saved as it was read.
Defined = Op("Defined", _infer, expand=_expand, needs_sizes=True, jumps="anywhere")
