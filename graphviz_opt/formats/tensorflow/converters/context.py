"""What a converter is given: one TensorFlow node's attributes, and a builder to add nodes to."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from graphviz_opt import ops
from graphviz_opt.formats.importing import ImportBuilder, Unsupported, require
from graphviz_opt.ir import Error, Node, Op, Tensor, Value, dims
from graphviz_opt.ir.builder import as_attribute
from graphviz_opt.ir.graph import order_at
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import MOST_TRACKED_ELEMENTS, Array, DType

from ..records import RESOURCE, Edge, Record, dtype_of

# (ctx, *inputs) -> the node's output, or all of them
Converter = Callable[..., Value | Sequence[Value]]
T = TypeVar("T")

_FIELDS = {bool: "b", int: "i", float: "f", str: "s", tuple: "list"}


class GraphDefBuilder(ImportBuilder):
    """Between `begin` and `end`, a converter adds nodes freely. `end` names those that are used.

    TensorFlow passes axes and shapes as tensors, often computed ones such as `range(rank(x))`. So
    small values are worked out along the way, and become fixed attributes wherever they are known.
    The nodes that compute them stay in the graph, for the passes to fold.
    """

    def __init__(self) -> None:
        super().__init__()
        self.known: dict[Tensor, Array] = {}
        self.mutable: set[Tensor] = set()  # the tensors that share a variable's memory
        self._after_a_write: set[int] = set()

    def emit(
        self, op: Op, operands: Iterable[Value], attrs: Mapping[str, Any], **options: Any
    ) -> tuple[Value, ...]:
        attrs = {key: self._fixed_if_known(value) for key, value in attrs.items()}
        # Names come last, in `end`. Until then the op's name is what an error shows.
        name = options["name"] = options.get("name") or op.name
        results = super().emit(op, operands, attrs, **options)
        node = results[0].node
        self._names.difference_update([name, *(tensor.name for tensor in node.outputs)])
        if op is ops.Variable or (op.aliases and node.inputs[0] in self.mutable):
            self.mutable.update(node.outputs)
        self._fold_constants(node)
        return results

    def unique_name(self, stem: str) -> str:
        name = super().unique_name(stem)
        self.reserved.add(name)
        return name

    def _fixed_if_known(self, value: Any) -> Any:
        if isinstance(value, Value) and value.tensor in self.known:
            return as_attribute(self.known[value.tensor])
        return value

    def _fold_constants(self, node: Node) -> None:
        op, first = node.op, node.outputs[0]
        if op is ops.Const:
            self.known[first] = node.attrs["value"]
        elif op is ops.Identity and node.inputs[0] in self.known:
            self.known[first] = self.known[node.inputs[0]]
        elif dims.all_ints(first.spec.elements):
            array = np.array(first.spec.elements, first.spec.dtype)
            self.known[first] = array.reshape(first.spec.sizes)
        elif op.pure and op.evaluate and all(tensor in self.known for tensor in node.inputs):
            sizes = [tensor.spec.size for tensor in (*node.inputs, *node.outputs)]
            if all(size is not None and size <= MOST_TRACKED_ELEMENTS for size in sizes):
                # A failure is reported if the node ever runs.
                with contextlib.suppress(Error, ValueError), np.errstate(all="ignore"):
                    arrays = evaluate(node, [self.known[tensor] for tensor in node.inputs], np)
                    self.known.update(zip(node.outputs, arrays, strict=True))

    def end(
        self, name: str, results: Sequence[Value], inputs: Sequence[Value], control: Iterable[int]
    ) -> list[Value]:
        """The results, as tensors named `name`, `name:1`, and so on, that wait for `control`."""
        slots = {tensor: slot for slot, tensor in enumerate(self.own_tensors(results))}
        self._drop_unneeded(slots)
        made = self.made()
        read = {tensor.node for node in made for tensor in node.inputs}
        # An input that became an attribute is no longer read, but its writes must still happen.
        unread = [value.tensor.node for value in inputs if value.tensor.node not in read]
        control = tuple(
            dict.fromkeys([*control, *filter(self._after_a_write.__contains__, unread)])
        )
        renamed: dict[Tensor, Tensor] = {}
        for node in made:
            is_helper = node.outputs[0] not in slots
            own = self.unique_name(f"{name}/{node.op}") if is_helper else name
            for tensor in node.outputs:
                edge = Edge(own, slots.get(tensor, tensor.slot))
                renamed[tensor] = replace(tensor, name=str(edge))
            if control and not is_helper and node.op is not ops.Input:
                node = replace(node, control=control, order=order_at(node.id))
            self.rename(node, renamed[node.outputs[0]].name, renamed)
            earlier = [*node.control, *(tensor.node for tensor in node.inputs)]
            if node.written or not self._after_a_write.isdisjoint(earlier):
                self._after_a_write.add(node.id)
        return [Value(self, renamed[tensor]) for tensor in slots]

    def _drop_unneeded(self, results: Iterable[Tensor]) -> None:
        wanted = {tensor.node for tensor in results}
        for node in reversed(self.made()):
            if node.id in wanted:
                wanted.update(tensor.node for tensor in node.inputs)
            else:
                del self.nodes[node.id]


@dataclass
class ImportState:
    builder: GraphDefBuilder
    producer: int  # the version of the format
    why_no_value: str  # what to say when a variable is read before it is assigned
    shared_variables: dict[tuple[str, str], int] = field(default_factory=dict)  # node ids
    repeated_bytes: int = 0  # written out for constants that the file stores abbreviated


@dataclass(frozen=True)
class Context:
    record: Record
    state: ImportState
    outputs_read: int

    @property
    def builder(self) -> GraphDefBuilder:
        return self.state.builder

    def field(self, name: str, kind: str) -> Any:
        """One field of an attribute that the op cannot do without."""
        value = self.record.attrs.get(name)
        if value is None or value.WhichOneof("value") != kind:
            raise Error(f"its attribute {name!r} is missing or of the wrong kind")
        return getattr(value, kind)

    def attr(self, name: str, default: T) -> T:
        """A flag, a number, a string or a tuple of integers, whichever the default is."""
        value = self.record.attrs.get(name)
        if value is None or value.WhichOneof("value") is None:
            return default
        found = self.field(name, _FIELDS[type(default)])
        if isinstance(default, str):
            found = found.decode(errors="replace")
        return tuple(found.i) if isinstance(default, tuple) else found  # type: ignore[return-value]

    def choice(self, name: str, *choices: str) -> str:
        """A string attribute, of which these values are supported and the first is the default."""
        chosen = self.attr(name, choices[0])
        require(chosen in choices)
        return chosen

    def dtype(self, name: str, default: str | None = None) -> DType:
        if default is not None and name not in self.record.attrs:
            return np.dtype(default)
        dtype = dtype_of(self.field(name, "type"))
        if dtype is None:
            raise Unsupported
        return dtype

    @property
    def has_supported_types(self) -> bool:
        attrs = [value for key, value in self.record.attrs.items() if not key.startswith("_")]
        numbers = [number for value in attrs for number in (value.type, *value.list.type) if number]
        return all(n == RESOURCE or dtype_of(n) is not None for n in numbers)


def is_integer(x: Value) -> bool:
    if x.dtype is None:
        raise Unsupported
    return x.dtype.kind in "iu"
