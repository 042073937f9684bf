"""The one way to change a graph: apply a patch to a working copy."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from .graph import Graph, Node, Order, Tensor

# The way to a region: each owner's id and attribute, outermost first. Empty for the graph itself.
Region = tuple[tuple[int, str], ...]


@dataclass(frozen=True)
class Patch:
    """One change, in space proportional to the change. Applying it needs no rule."""

    added: tuple[Node, ...] = ()
    removed: tuple[Node, ...] = ()
    changed: tuple[tuple[Node, Node], ...] = ()  # rewritten in place: before and after
    forwarded: Mapping[Tensor, Tensor] = field(default_factory=dict)
    rewired: tuple[int, ...] = ()  # the nodes that read or follow something forwarded
    became: Mapping[int, int] = field(default_factory=dict)  # a removed node's successor
    region: Region = ()  # where all this happens


class Editor:
    """A working copy of a graph that knows who reads each tensor."""

    def __init__(self, graph: Graph, region: Region = ()) -> None:
        self._start, self.region = graph, region
        self._inner: defaultdict[int, dict[str, Editor]] = defaultdict(dict)
        self._nodes: dict[int, Node] = {}
        self._readers: defaultdict[Tensor, dict[int, None]] = defaultdict(dict)
        self._followers: defaultdict[int, dict[int, None]] = defaultdict(dict)
        self._outputs = Counter(output.tensor for output in graph.outputs)
        # Rewiring is done when a node is next looked at. Otherwise a node with n inputs would be
        # rebuilt n times as they are replaced one by one.
        self._forwarded: dict[Tensor, Tensor] = {}
        self._became: dict[int, int] = {}
        self._stale: set[int] = set()
        self.effects = frozenset(graph.effects)
        self.writers: dict[int, None] = {}
        self.names = {output.name for output in graph.outputs}
        self.name_suffixes: dict[str, int] = {}
        self.next_id = graph.first_unused_id
        self.patches: list[Patch] = []  # lets an analysis catch up instead of starting again
        for node in graph.nodes:
            self._insert(node)

    def __contains__(self, node_id: int) -> bool:
        return node_id in self._nodes

    def __iter__(self) -> Iterator[int]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def node(self, node_id: int) -> Node:
        node = self._nodes[node_id]
        if node_id in self._stale:
            self._stale.remove(node_id)
            inputs = tuple(map(self.current, node.inputs))
            control = tuple(dict.fromkeys(map(self.successor, node.control)))
            node = replace(node, inputs=inputs, control=control)
            if edited := self._inner.get(node_id):
                regions = {name: editor.graph() for name, editor in edited.items()}
                node = replace(node, attrs={**node.attrs, **regions})
            self._nodes[node_id] = node
        return node

    def inside(self, owner: int, name: str) -> Editor:
        """The editor of a node's region. Its patches are applied to the outermost editor."""
        editors = self._inner[owner]
        if name not in editors:
            editors[name] = Editor(self._nodes[owner].attrs[name], (*self.region, (owner, name)))
        editors[name].next_id = max(editors[name].next_id, self.next_id)
        return editors[name]

    def peek(self, node_id: int) -> Node:
        """A node whose inputs may be out of date: quick, and enough for its op, name and order."""
        return self._nodes[node_id]

    def order(self, node_id: int) -> Order:
        return self._nodes[node_id].order

    def readers(self, tensor: Tensor) -> Collection[int]:
        return self._readers.get(tensor, {}).keys()

    def followers(self, node_id: int) -> Collection[int]:
        """The nodes that have this one as a control input."""
        return self._followers.get(node_id, {}).keys()

    def is_output(self, tensor: Tensor) -> bool:
        return tensor in self._outputs

    def apply(self, patch: Patch) -> None:
        if patch.region != self.region:
            owner, name = patch.region[len(self.region)]
            inner = self.inside(owner, name)
            inner.apply(patch)
            self.next_id = inner.next_id
            self._stale.add(owner)
            return
        old = [*patch.removed, *(before for before, _ in patch.changed)]
        new = [*patch.added, *(after for _, after in patch.changed)]
        self.patches.append(patch)
        for node in old:
            self._delete(self.node(node.id))
        for node in new:
            self._insert(node)
        for before, after in patch.forwarded.items():
            self._forwarded[before] = after
            self._readers[after].update(self._readers.pop(before, {}))
            if before in self._outputs:
                self._outputs[after] += self._outputs.pop(before)
        for gone, successor in patch.became.items():
            self._became[gone] = successor
            self._followers[successor].update(self._followers.pop(gone, {}))
        self._stale.update(patch.rewired)

    def graph(self) -> Graph:
        nodes = sorted(map(self.node, list(self._nodes)), key=lambda node: node.order)
        outputs = tuple(
            replace(out, tensor=self.current(out.tensor)) for out in self._start.outputs
        )
        return replace(
            self._start, nodes=tuple(nodes), outputs=outputs, first_unused_id=self.next_id
        )

    def current(self, tensor: Tensor) -> Tensor:
        while tensor in self._forwarded:
            tensor = self._forwarded[tensor]
        return tensor

    def successor(self, node_id: int) -> int:
        while node_id in self._became:
            node_id = self._became[node_id]
        return node_id

    def _insert(self, node: Node) -> None:
        self._nodes[node.id] = node
        self.next_id = max(self.next_id, node.id + 1)
        if node.op.regions:
            self.next_id = max([self.next_id, *(inner.id + 1 for inner in node.nested())])
        self.names.update([node.name, *(tensor.name for tensor in node.outputs)])
        for tensor in node.inputs:
            self._readers[tensor][node.id] = None
        for earlier in node.control:
            self._followers[earlier][node.id] = None
        if node.written:
            self.writers[node.id] = None

    def _delete(self, node: Node) -> None:
        del self._nodes[node.id]
        self._inner.pop(node.id, None)
        if node.id in self.writers:
            del self.writers[node.id]
        for tensor in node.inputs:
            self._readers[tensor].pop(node.id, None)
        for earlier in node.control:
            self._followers[earlier].pop(node.id, None)
