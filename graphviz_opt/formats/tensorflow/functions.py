"""Replaces each call of a function in the graph's library by the function's body."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphviz_opt.formats.importing import Names, check_nesting, check_node_count
from graphviz_opt.ir import Error

from .converters import CONVERTERS
from .parsing import Message
from .records import Edge, Record, checked_slot, sinks

_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
# A function's body names an output by what the op's documentation calls it. These are the ones
# that do not come first, for the ops that have a converter.
_LATER_OUTPUTS = {
    "batch_mean": 1,
    "batch_variance": 2,
    "reserve_space_1": 3,
    "reserve_space_2": 4,
    "reserve_space_3": 5,
}


def inline_calls(records: Mapping[str, Record], library: Message) -> list[Record]:
    """A body's nodes are named `call/node`, and the call stays as an IdentityN of its results."""
    functions = {
        item.signature.name: item for item in library.function if _has_plain_arguments(item)
    }
    _check_growth(records.values(), functions)
    taken = Names(records)
    pending, flat = list(records.values())[::-1], []
    while pending:
        record = pending.pop()
        if (callee := _callee(record.op, record.attrs)) in functions:
            pending += reversed(_Body(record, functions, callee, taken).records())
        else:
            flat.append(record)
    return flat


def _callee(op: str, attrs: Mapping[str, Message]) -> str:
    """The function that a node would call. TensorFlow 1 uses a function's name as an op."""
    return str(attrs["f"].func.name) if op in _CALL_OPS and "f" in attrs else op


def _has_plain_arguments(function: Message) -> bool:
    arguments = [*function.signature.input_arg, *function.signature.output_arg]
    return not any(argument.number_attr or argument.type_list_attr for argument in arguments)


def _check_growth(records: Iterable[Record], functions: Mapping[str, Message]) -> None:
    """Counts level by level, since a small file can call its way to any number of nodes."""
    calls = Counter(_callee(record.op, record.attrs) for record in records)
    total = calls.total()
    for depth in itertools.count(1):
        inner: Counter[str] = Counter()
        for name in calls.keys() & functions.keys():
            for node in functions[name].node_def:
                inner[_callee(node.op, node.attr)] += calls[name]
        if not inner:
            return
        calls, total = inner, total + inner.total()
        check_nesting(depth)  # which a function that calls itself reaches too
        check_node_count(total)


class _Body:
    """One function's nodes, renamed and rewired for one call."""

    def __init__(
        self, call: Record, functions: Mapping[str, Message], name: str, taken: Names
    ) -> None:
        self.call, self.functions, self.function = call, functions, functions[name]
        self.title = f"The function {name!r}"
        parameters = [argument.name for argument in self.function.signature.input_arg]
        if len(parameters) != len(call.inputs):
            raise Error(
                f"{self.title} takes {len(parameters)} arguments, and {call.name!r} passes"
                f" {len(call.inputs)}"
            )
        self.arguments = dict(zip(parameters, call.inputs, strict=True))
        self.nodes = {node.name: node for node in self.function.node_def}
        self.names = {name: taken.fresh(f"{call.name}/{name}") for name in self.nodes}
        self.opaque_slots: dict[str, dict[tuple[str, int], int]] = {}

    def records(self) -> list[Record]:
        body = [self._record(node) for node in self.function.node_def]
        results = tuple(
            self._edge(self.function.ret.get(argument.name, argument.name))
            for argument in self.function.signature.output_arg
        )
        # Older functions do not list their effects, and run every node.
        effects = [self._node(name) for name in sorted(self.function.control_ret.values())]
        returned = {edge.node for edge in results}
        effects = effects or [item.name for item in sinks(body) if item.name not in returned]
        op = "IdentityN" if results else "NoOp"
        return [*body, Record(self.call.name, op, results, (*self.call.control, *effects), {})]

    def _record(self, node: Message) -> Record:
        inputs = tuple(self._edge(text) for text in node.input if not text.startswith("^"))
        control = tuple(self._node(text[1:]) for text in node.input if text.startswith("^"))
        record = Record(self.names[node.name], node.op, inputs, control, self._attributes(node))
        if any(text.lstrip("^").partition(":")[0] in self.nodes for text in node.input):
            return record
        return replace(record, control=(*control, *self.call.control))

    def _attributes(self, node: Message) -> dict[str, Message]:
        given = self.call.attrs["f"].func.attr if self.call.op in _CALL_OPS else self.call.attrs
        attrs = {key: given.get(value.placeholder, value) for key, value in node.attr.items()}
        if "_output_shapes" in attrs and len(attrs["_output_shapes"].list.shape) > 1:
            del attrs["_output_shapes"]  # see `_slot`: they might land on the wrong outputs
        return attrs

    def _node(self, name: str) -> str:
        if name in self.names:
            return self.names[name]
        if name in self.arguments:
            return self.arguments[name].node
        raise Error(f"{self.title} has a dangling input: nothing in it is named {name!r}")

    def _edge(self, text: str) -> Edge:
        """An argument is `name`, and a node's output is `node:output:index`."""
        name, *path = text.split(":")
        if name in self.arguments and (len(path) < 2 or name not in self.nodes):
            return self.arguments[name]
        node = self._node(name)
        index = checked_slot(path[1], text) if len(path) > 1 else 0
        return Edge(node, self._slot(self.nodes[name], path[0], index) if path else 0)

    def _slot(self, node: Message, output: str, index: int) -> int:
        if node.op in self.functions:
            outputs: Sequence[Message] = self.functions[node.op].signature.output_arg
            return next((i for i, item in enumerate(outputs) if item.name == output), len(outputs))
        if node.op.startswith("FusedBatchNorm"):
            return _LATER_OUTPUTS.get(output, 0)
        if node.op in CONVERTERS or node.op in _CALL_OPS:  # one output, or one list of them
            return index
        # The order of an unknown op's outputs is not in the file: they are only kept apart.
        slots = self.opaque_slots.setdefault(node.name, {})
        return slots.setdefault((output, index), len(slots))
