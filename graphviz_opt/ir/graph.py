"""The immutable graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .errors import unknown_name
from .node import Node, Tensor
from .text import graph_text
from .tree import Signature


@dataclass(frozen=True, slots=True)
class Output:
    """A named result. Outputs with different `owner`s never share memory, whatever is rewritten.

    An `owner` of None marks a view of an argument, which is returned as such.
    """

    name: str
    tensor: Tensor
    owner: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A tensor program. `nodes` is in execution order, which matters once a node writes in place.

    `effects` holds the ids of the writes that a call performs although no output reads them.
    `signature` is how a traced function was called, and `metadata` what its file format recorded.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]
    effects: tuple[int, ...] = ()
    name: str = "graph"
    signature: Signature | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    first_unused_id: int = 0

    @staticmethod
    def of(nodes: Iterable[Node], outputs: Iterable[Output], **fields: Any) -> Graph:
        return Graph(tuple(sorted(nodes, key=lambda node: node.order)), tuple(outputs), **fields)

    @cached_property
    def by_id(self) -> Mapping[int, Node]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.op == "Input")

    @cached_property
    def _by_name(self) -> Mapping[str, Node]:
        by_tensor = {tensor.name: node for node in self.nodes for tensor in node.outputs}
        return by_tensor | {node.name: node for node in self.nodes}

    @cached_property
    def _tensors(self) -> Mapping[str, Tensor]:
        tensors = {node.name: node.outputs[0] for node in self.nodes if node.outputs}
        tensors |= {tensor.name: tensor for node in self.nodes for tensor in node.outputs}
        return tensors | {output.name: output.tensor for output in self.outputs}

    def __getitem__(self, name: str) -> Node:
        """The node with this name, or the one that makes the tensor with this name."""
        if name not in self._by_name:
            raise unknown_name("node", name, self._by_name)
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def tensor(self, name: str) -> Tensor:
        """The output or inner tensor with this name. `split:1` is a node's second output."""
        if name in self._tensors:
            return self._tensors[name]
        stem, _, slot = str(name).rpartition(":")
        if slot.isdecimal() and stem in self and int(slot) < len(self[stem].outputs):
            return self[stem].outputs[int(slot)]
        raise unknown_name("tensor", name, self._tensors)

    def __str__(self) -> str:
        return graph_text(self)

    def __repr__(self) -> str:
        return graph_text(self, most=60)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from graphviz_opt.views import display

        return display.graph_bundle(self)
