"""Makes a new graph, node by node, checking types as it goes. `x * 2` on a Value adds a node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from types import MappingProxyType
from typing import Any

import numpy as np

from . import constants
from .dims import Shape
from .errors import Error, InvalidNode
from .graph import Graph, Lineage, Node, Origin, Output, Tensor, order_at, order_of_source
from .inference import infer
from .op import Op
from .scalar import Arithmetic
from .spec import Array, DType, Spec


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value(Arithmetic):
    """What importers, gradients, decompositions and rules all compute with. It never casts."""

    builder: Builder
    tensor: Tensor

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def spec(self) -> Spec:
        return self.tensor.spec

    @property
    def shape(self) -> Shape | None:
        return self.tensor.spec.shape

    @property
    def dtype(self) -> DType | None:
        return self.tensor.spec.dtype

    @property
    def node(self) -> Node:
        return self.builder.node(self.tensor.node)

    @property
    def op(self) -> Op:
        return self.builder.op_of(self.tensor.node)

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.node.attrs

    @property
    def inputs(self) -> tuple[Value, ...]:
        node = self.builder.look_through(self.tensor.node)
        return tuple(Value(self.builder, tensor) for tensor in node.inputs)

    @property
    def is_constant(self) -> bool:
        return self.op.name == "Const"

    @property
    def constant(self) -> Array | None:
        """The read-only array of a Const, and None for any other node."""
        if not self.is_constant:
            return None
        return self.builder.look_through(self.tensor.node).attrs["value"]

    @property
    def fill(self) -> Array | None:
        """The one number that every element is known to hold, or None."""
        value = self.inputs[0] if self.op in ("BroadcastTo", "Identity", "Snapshot") else self
        if value.op == "FullLike":
            attrs = self.builder.look_through(value.tensor.node).attrs
            return attrs["dtype"].type(attrs["value"])
        return None if value.constant is None else constants.fill_of(value.constant)

    def lift(self, operand: Any) -> Value:
        """An operand as a value: a number takes this value's dtype, and an array keeps its own."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.builder.constant(np.array(operand))
        with np.errstate(over="ignore"):
            return self.builder.constant(np.array(operand, self.dtype))

    def cast(self, dtype: DType | None) -> Value:
        if dtype is None or (self.dtype is not None and dtype == self.dtype):
            return self
        return Op.registry["Cast"](self, dtype=np.dtype(dtype))

    def _apply(self, op: str, *operands: Any) -> Any:
        return Op.registry[op](*operands)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self.tensor == other.tensor

    def __hash__(self) -> int:
        return hash(self.tensor)

    def __repr__(self) -> str:
        """A small constant reads as its value, and anything else as its name."""
        shown = constants.describe(self.attrs["value"]) if self.is_constant else None
        return self.name if shown is None or shown.startswith("all") else shown


class Builder:
    """Nodes run in the order in which they are added. Set `origin` to say where they come from."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.next_id = 0
        self.origin = Origin("", "")
        self.reserved: set[str] = set()  # never generated, though a caller may ask for them
        self._names: set[str] = set()
        self._suffixes: dict[str, int] = {}

    def node(self, node_id: int) -> Node:
        return self.nodes[node_id]

    def op_of(self, node_id: int) -> Op:
        return self.node(node_id).op

    def look_through(self, node_id: int) -> Node:
        """A node whose operands or value the caller is about to rely on."""
        return self.node(node_id)

    def is_taken(self, name: str) -> bool:
        return name in self._names

    def unique_name(self, stem: str) -> str:
        name = stem
        while self.is_taken(name) or name in self.reserved:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        return name

    def input(self, name: str, spec: Spec, **attrs: Any) -> Value:
        """A graph input. `default=array` makes it optional; `weak=True` marks a Python float."""
        return self.emit(Op.registry["Input"], (), {"spec": spec, **attrs}, name=name)[0]

    def constant(self, array: Array, name: str | None = None) -> Value:
        """A Const that takes over the array, which the caller must not write to afterwards."""
        return self.emit(Op.registry["Const"], (), {"value": constants.freeze(array)}, name=name)[0]

    def emit(
        self,
        op: Op,
        operands: Iterable[Value],
        attrs: Mapping[str, Any],
        *,
        name: str | None = None,
        control: Iterable[int] = (),
        tensor_names: Sequence[str] | None = None,
        specs: Sequence[Spec] | None = None,
        lineage: Lineage | None = None,
    ) -> tuple[Value, ...]:
        """Add a node. An attribute given as a Value is read at run time, unless it is a Const."""
        static, dynamic = _split_attributes(attrs)
        inputs = tuple(value.tensor for value in (*operands, *dynamic.values()))
        if name is None or self.is_taken(name):
            name = self.unique_name(name or op.name.lower())
        if specs is None:
            try:
                specs = infer(op, [tensor.spec for tensor in inputs], static, tuple(dynamic))
            except Error as error:
                invalid = InvalidNode(f"{op.name} {name!r}: {error}")
                invalid.cause = str(error)
                raise invalid from None
        if tensor_names is None:
            tensor_names = [f"{name}:{slot}" if slot else name for slot in range(len(specs))]
        ids = count(self.next_id)
        static |= {key: static[key].renumbered(ids) for key in op.regions}
        node_id = next(ids)
        self.next_id = node_id + 1
        outputs = tuple(
            Tensor(node_id, slot, tensor_name, spec)
            for slot, (tensor_name, spec) in enumerate(zip(tensor_names, specs, strict=True))
        )
        control = tuple(dict.fromkeys(control))
        self._names.update((name, *tensor_names))
        self.nodes[node_id] = Node(
            id=node_id,
            name=name,
            op=op,
            inputs=inputs,
            outputs=outputs,
            attrs=MappingProxyType(static),
            dynamic=tuple(dynamic),
            control=control,
            order=order_at(node_id) if inputs or control else order_of_source(node_id),
            lineage=self._origin_of(name, op) if lineage is None else lineage,
        )
        return tuple(Value(self, tensor) for tensor in outputs)

    def _origin_of(self, name: str, op: Op) -> Origin:
        return self.origin if self.origin.op else replace(self.origin, name=name, op=op.name)

    def copy(
        self, node: Node, inputs: Sequence[Value], control: Iterable[int] = ()
    ) -> tuple[Value, ...]:
        """Add a node like one of another graph, on new inputs, inferring its types afresh."""
        names = [tensor.name for tensor in node.outputs]
        return self.emit(
            node.op,
            inputs[: len(node.operands)],
            node.attrs_given(inputs),
            name=node.name,
            control=control,
            tensor_names=None if any(map(self.is_taken, names)) else names,
            lineage=node.lineage,
        )

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Add a graph's nodes with the arguments as its inputs, and return its outputs."""
        copies = {n.id: value.tensor.node for n, value in zip(graph.inputs, arguments, strict=True)}
        return graph.walk(arguments, lambda node, inputs: self.replay(node, inputs, copies))

    def replay(self, node: Node, inputs: Sequence[Value], ids: dict[int, int]) -> tuple[Value, ...]:
        """`copy`, with the control inputs too. `ids` collects the id of each node's copy."""
        results = self.copy(node, inputs, [ids[earlier] for earlier in node.control])
        ids[node.id] = self.next_id - 1
        return results

    def finish(self, outputs: Mapping[str, Value], **fields: Any) -> Graph:
        """The graph, in which every output is an array of its own. `fields` are Graph's."""
        named = (
            Output(name, value.tensor, owner) for owner, (name, value) in enumerate(outputs.items())
        )
        return Graph.of(self.nodes.values(), named, **fields)


def _split_attributes(attrs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Value]]:
    static, dynamic = {}, {}
    for key, value in attrs.items():
        if not isinstance(value, Value):
            static[key] = value
        elif value.is_constant:
            static[key] = as_attribute(value.constant)
        else:
            dynamic[key] = value
    return static, dynamic


def as_attribute(array: Array) -> Any:
    """An array as an attribute's value: a number, or a flat tuple of them."""
    return array.item() if array.ndim == 0 else tuple(array.ravel().tolist())
