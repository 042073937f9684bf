"""The frozen records that a graph is made of."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from .spec import Spec

if TYPE_CHECKING:
    from .graph import Graph
    from .op import Op

# Execution order as a sort key. There is always room for another key just before any key.
Order = tuple[float, ...]


def order_at(position: int) -> Order:
    return (position, math.inf)


def order_before(later: Order, node_id: int) -> Order:
    return (*later[:-1], node_id, math.inf)


def order_of_source(node_id: int) -> Order:
    """Nodes that read nothing come first, so they never stand in the way of a fusion."""
    return (-1, node_id, math.inf)


@dataclass(frozen=True, slots=True)
class Origin:
    """A node of the user's program as it was written, before any rewrite."""

    name: str
    op: str
    place: str = ""  # "model.py:12", without folders
    code: str = ""
    scope: tuple[str, ...] = ()  # enclosing functions or name scopes, outermost first
    backward: bool = False


# Nested rather than joined, so that merging many origins costs nothing until they are listed.
Lineage: TypeAlias = "Origin | tuple[Lineage, ...]"


@dataclass(frozen=True, slots=True)
class Tensor:
    """One output of a node, which is what an edge carries."""

    node: int
    slot: int
    name: str = field(compare=False)
    spec: Spec = field(compare=False)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """One operation. Its `id` is never reused, in any region, so it names the node at every step.

    `dynamic` names the attributes whose values arrive at run time, as the last inputs.
    `control` holds the ids of nodes that come first although their values are not read.
    """

    id: int
    name: str
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    dynamic: tuple[str, ...]
    control: tuple[int, ...]
    order: Order
    lineage: Lineage

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """The inputs that are data rather than attributes."""
        return self.inputs[: len(self.inputs) - len(self.dynamic)]

    @property
    def dynamic_inputs(self) -> dict[str, Tensor]:
        return dict(zip(self.dynamic, self.inputs[len(self.operands) :], strict=True))

    def attrs_given(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """All attributes, taking the dynamic ones from `inputs`, which stand for the node's own."""
        return {**self.attrs, **dict(zip(self.dynamic, inputs[len(self.operands) :], strict=True))}

    @property
    def regions(self) -> tuple[Graph, ...]:
        """The graphs that this node owns. They are closed: they read nothing but their own inputs,
        which stand for the node's last operands. Their results are arrays of their own.
        """
        return tuple([self.attrs[name] for name in self.op.regions])

    def attrs_renumbered(self, ids: Iterator[int]) -> Mapping[str, Any]:
        """Its attributes, with the next `ids` for the nodes in its regions."""
        regions = {name: self.attrs[name].renumbered(ids) for name in self.op.regions}
        return {**self.attrs, **regions} if regions else self.attrs

    def nested(self) -> Iterator[Node]:
        """The nodes in its regions, at any depth."""
        for region in self.regions:
            yield from region.all_nodes()

    @property
    def written(self) -> tuple[Tensor, ...]:
        """The inputs that this node, or a node in one of its regions, overwrites in place."""
        positions = self.op.writes(self)
        if self.op.regions:
            count = len(self.operands)
            inside = (count - len(r.inputs) + at for r in self.regions for at in r.written_inputs)
            positions = sorted({*positions, *inside})
        return tuple([self.inputs[index] for index in positions]) if positions else ()

    @property
    def is_pure(self) -> bool:
        """Whether it may be folded, and merged with an equal node."""
        if not self.op.regions:
            return self.op.pure
        return self.op.pure and all(node.op.pure or node.op == "Input" for node in self.nested())

    @property
    def origin(self) -> tuple[Origin, ...]:
        found: dict[Origin, None] = {}
        seen: set[int] = set()
        stack = [self.lineage]
        while stack:
            item = stack.pop()
            if isinstance(item, Origin):
                found[item] = None
            elif id(item) not in seen:
                seen.add(id(item))
                stack.extend(reversed(item))
        return tuple(found)

    def __repr__(self) -> str:
        return f"{self.name} = {self.op}({', '.join(map(str, self.inputs))})"
