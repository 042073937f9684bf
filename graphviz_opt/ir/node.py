"""The frozen records that a graph is made of."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from .spec import Spec

if TYPE_CHECKING:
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
    """One operation. Its `id` is never reused, so it identifies the node through every step.

    `dynamic` names the attributes whose values arrive at run time, as the last inputs.
    `control` holds the ids of nodes that come first although their values are not read.
    """

    id: int
    name: str
    definition: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    dynamic: tuple[str, ...]
    control: tuple[int, ...]
    order: Order
    lineage: Lineage

    @property
    def op(self) -> str:
        return self.definition.name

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
    def written(self) -> tuple[Tensor, ...]:
        """The inputs that this node overwrites in place."""
        return tuple(self.inputs[index] for index in self.definition.writes(self))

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
