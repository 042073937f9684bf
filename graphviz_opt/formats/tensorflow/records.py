"""TensorFlow's nodes as plain records, and the order in which they can run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphviz_opt.ir import Error

from .parsing import Message

MOST_OUTPUTS = 100_000


class Edge(NamedTuple):
    """One output of a node."""

    node: str
    slot: int = 0

    @staticmethod
    def parse(text: str) -> "Edge":
        node, colon, slot = text.rpartition(":")
        return Edge(node, checked_slot(slot, text)) if colon and slot.isdecimal() else Edge(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}" if self.slot else self.node


def checked_slot(digits: str, text: str) -> int:
    if len(digits) > 9 or not digits.isdecimal() or int(digits) >= MOST_OUTPUTS:
        raise Error(f"{text!r:.100} names no output: a node may have {MOST_OUTPUTS:,} at most")
    return int(digits)


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    op: str
    inputs: tuple[Edge, ...]
    control: tuple[str, ...]
    attrs: Mapping[str, Message]

    @staticmethod
    def of(node: Message) -> "Record":
        if not node.name or not node.op:
            raise Error(f"A node has no name or no op: {node.name or node.op!r}")
        inputs = tuple(Edge.parse(text) for text in node.input if not text.startswith("^"))
        control = tuple(text[1:] for text in node.input if text.startswith("^"))
        return Record(node.name, node.op, inputs, control, dict(node.attr))

    @property
    def sources(self) -> Iterator[str]:
        """The names of the nodes that must come first."""
        yield from (edge.node for edge in self.inputs)
        yield from self.control


def by_name(records: Iterable[Record]) -> dict[str, Record]:
    """The records, once they are seen to have distinct names and no dangling input."""
    found: dict[str, Record] = {}
    for record in records:
        if found.setdefault(record.name, record) is not record:
            raise Error(f"Two nodes are named {record.name!r}")
    for record in found.values():
        for source in record.sources:
            if source not in found:
                raise Error(
                    f"The node {record.name!r} has a dangling input: no node is named {source!r}"
                )
    return found


def needed_by(names: Iterable[str], records: Mapping[str, Record]) -> dict[str, Record]:
    """The named nodes and all that they read or wait for, in their original order."""
    pending = list(names)
    reached = set(pending)
    while pending:
        new = set(records[pending.pop()].sources) - reached
        reached |= new
        pending += new
    return {name: record for name, record in records.items() if name in reached}


def without_back_edges(records: Mapping[str, Record]) -> dict[str, Record]:
    """A TensorFlow 1 loop is a legal cycle, closed by an edge from NextIteration to Merge."""

    def opened(merge: Record) -> Record:
        forward = (e for e in merge.inputs if not records[e.node].op.endswith("NextIteration"))
        return replace(merge, inputs=tuple(forward))

    return {
        name: opened(record) if record.op in ("Merge", "RefMerge") else record
        for name, record in records.items()
    }


def sinks(records: Sequence[Record]) -> list[Record]:
    """The nodes that nothing reads or waits for."""
    used = {source for record in records for source in record.sources}
    return [record for record in records if record.name not in used]
