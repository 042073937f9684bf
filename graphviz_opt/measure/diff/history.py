"""The difference between two graphs as an edit script: a history with a step for each change.

It goes through the paired nodes in order. Where a node differs from its partner, a step adds what
the partner needs, and removes what that leaves unread, much as a rule's commit does.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from graphviz_opt import ops
from graphviz_opt.ir import Editor, Graph, Node, Op, Patch, Tensor
from graphviz_opt.ir.errors import counted, listing
from graphviz_opt.ir.graph import Order, buffers, order_at, order_before, order_of_source
from graphviz_opt.ir.text import attribute_texts
from graphviz_opt.rewrite import Step

from .matching import Keys, in_any_order

PASS_NAME = "diff"


@dataclass(frozen=True, repr=False)
class Change:
    """The nodes `before`, of the first graph, became the nodes `after`, of the second."""

    before: tuple[str, ...]
    after: tuple[str, ...]
    text: str

    def __repr__(self) -> str:
        return self.text


class EditScript:
    def __init__(self, a: Graph, b: Graph, partner: Mapping[int, int], keys: Keys) -> None:
        self.b, self.keys, self.editor = b, keys, Editor(a)
        self.steps: list[Step] = []
        self.changes: list[Change] = []
        self.kept: list[tuple[Node, Node]] = []  # the pairs that do the same
        self._paired = set(partner.values())
        self._placed: dict[int, Node] = {}  # where each of b's nodes is in the editor
        self._constants = {self._value(node): node for node in a.nodes if node.op == "Const"}
        for new_id in sorted(partner, key=lambda key: a.by_id[partner[key]].order):
            self._convert(self.editor.node(partner[new_id]), b.by_id[new_id])
        self._sweep(order_at(max([self.editor.next_id, *(int(n.order[0]) + 1 for n in a.nodes)])))
        self.graph = replace(
            self.editor.graph(), effects=tuple(self._placed[key].id for key in b.effects)
        )
        if moved := self._read_at_another_time():
            text = f"{moved.name} comes on the other side of an in-place write"
            self._record("changed", [self._placed[moved.id]], [moved], Patch(), text)

    @property
    def ids(self) -> dict[str, int]:
        """By name, where each of b's nodes is in the last graph of the history."""
        return {self.b.by_id[key].name: node.id for key, node in self._placed.items()}

    def _read_at_another_time(self) -> Node | None:
        """The paired nodes keep the first graph's order, which a write may make matter."""
        memory = buffers(self.b.nodes)
        writers: defaultdict[Tensor, list[Node]] = defaultdict(list)
        for node in self.b.nodes:
            for tensor in node.written:
                writers[memory[tensor]].append(node)
        for node in self.b.nodes:
            for tensor in () if node.op.is_view else node.inputs:
                for writer in writers[memory[tensor]]:
                    here, there = (self._placed[item.id].order for item in (node, writer))
                    if (here < there) != (node.order < writer.order):
                        return node
        return None

    def _value(self, constant: Node) -> Hashable:
        return self.keys.of(constant.attrs["value"])

    def _convert(self, old: Node, new: Node) -> None:
        added: dict[int, Node] = {}  # by b's ids
        is_same_op = old.op == new.op and new.id not in self._placed
        if not is_same_op:
            self._place([new.id], old.order, added, old.name)
            return self._replace(old, new, added)
        self._place(_sources_of(new), old.order, added)
        outputs = tuple(
            replace(t, spec=u.spec) for t, u in zip(old.outputs, new.outputs, strict=True)
        )
        heir = self._placed[new.id] = replace(
            self._rewired(new), id=old.id, name=old.name, outputs=outputs, order=old.order
        )
        same_action = self.keys.action(old) == self.keys.action(new)
        self.kept += [(old, new)] if same_action else []
        if same_action and not added and self._reads(old) == self._reads(heir):
            return None
        removed = self._left_unread([old], [heir, *added.values()])
        patch = Patch(tuple(added.values()), tuple(removed), ((old, heir),))
        return self._describe(old, new, removed, [self.b.by_id[key] for key in added], patch)

    def _describe(
        self, old: Node, new: Node, removed: list[Node], added: list[Node], patch: Patch
    ) -> None:
        gone, come = _without_constants(removed), _without_constants(added)
        reads = f"{old.name} reads {self._operands(new, self.b.by_id)}"
        if self.keys.action(old) != self.keys.action(new):
            if not gone and not come:
                text = f"{_named([old])} has {contrast(old, new, self.keys)}"
                return self._record("changed", [old], [new], patch, text)
            return self._record("replaced", [*gone, old], [*come, new], patch)
        if gone and come:
            return self._record("replaced", gone, come, patch)
        if gone or come:
            kind, nodes = ("removed", gone) if gone else ("added", come)
            return self._record(kind, gone, come, patch, f"{_is(nodes)} {kind}, so {reads}")
        before = self._operands(old, {t.node: self.editor.peek(t.node) for t in old.inputs})
        now = self._operands(new, self.b.by_id)
        text = f"{reads} instead of {before}"
        if before == now:
            text = f"{old.name} has other {'constants' if removed or added else 'predecessors'}"
        return self._record("changed", [old], [new], patch, text)

    def _replace(self, old: Node, new: Node, added: Mapping[int, Node]) -> None:
        editor, successor = self.editor, self._placed[new.id]
        self._paired.add(successor.id)
        removed = [*self._left_unread([old], [successor, *added.values()]), old]
        users = [key for tensor in old.outputs for key in editor.readers(tensor)]
        patch = Patch(
            tuple(added.values()),
            tuple(removed),
            forwarded=dict(zip(old.outputs, successor.outputs, strict=True)),
            rewired=tuple(dict.fromkeys([*users, *editor.followers(old.id)])),
            became={node.id: successor.id for node in _without_constants(removed)},
        )
        come = _without_constants(self.b.by_id[key] for key in added) or [new]
        self._record("replaced", _without_constants(removed), come, patch)

    def _sweep(self, end: Order) -> None:
        """What no paired node needs: unread nodes, and writes that only one graph makes."""
        added: dict[int, Node] = {}
        self._place((n.id for n in self.b.nodes if n.op != "Const"), end, added)
        if come := [self.b.by_id[key] for key in added if added[key].op != "Const"]:
            self._record("added", [], come, Patch(tuple(added.values())), f"{_is(come)} added")
        wanted = {node.id for node in self._placed.values()}
        gone = [self.editor.node(key) for key in list(self.editor) if key not in wanted]
        if gone := sorted(_without_constants(gone), key=lambda node: node.order):
            removed = (*self._left_unread(gone, []), *gone)
            self._record("removed", gone, [], Patch(removed=removed), f"{_is(gone)} removed")

    def _place(
        self, wanted: Iterable[int], before: Order, added: dict[int, Node], freed: str = ""
    ) -> None:
        """Makes the nodes of b that are wanted, and all that they need, unless they are there."""
        missing, stack = dict[int, Node](), list(wanted)
        while stack:
            node = self.b.by_id[stack.pop()]
            twin = self._constants.get(self._value(node)) if node.op == "Const" else None
            if twin is not None and twin.id in self.editor:
                self._placed[node.id] = twin
            elif node.id not in missing and (node.op == "Const" or node.id not in self._placed):
                missing[node.id] = node
                stack += _sources_of(node)
        for node in sorted(missing.values(), key=lambda node: node.order):
            key, name = self._new_id(), node.name
            while name in self.editor.names and name != freed:
                name += "′"
            added[node.id] = self._placed[node.id] = replace(
                self._rewired(node),
                id=key,
                name=name,
                outputs=tuple(
                    Tensor(key, t.slot, f"{name}:{t.slot}" if t.slot else name, t.spec)
                    for t in node.outputs
                ),
                order=order_before(before, key) if _sources_of(node) else order_of_source(key),
            )
            if node.op == "Const":
                self._constants[self._value(node)] = added[node.id]

    def _rewired(self, node: Node) -> Node:
        inputs = tuple(self._placed[tensor.node].outputs[tensor.slot] for tensor in node.inputs)
        control = tuple(self._placed[key].id for key in node.control)
        attrs = node.attrs_renumbered(iter(self._new_id, None))
        return replace(node, inputs=inputs, attrs=attrs, control=control)

    def _new_id(self) -> int:
        self.editor.next_id += 1
        return self.editor.next_id - 1

    def _reads(self, node: Node) -> Hashable:
        def known_as(key: int) -> Hashable:
            source = self.editor.peek(key)
            return self._value(source) if source.op is ops.Const else key

        operands = ((known_as(tensor.node), tensor.slot) for tensor in node.inputs)
        return in_any_order(node, operands), frozenset(map(known_as, node.control))

    def _left_unread(self, leaving: Sequence[Node], arriving: Iterable[Node]) -> list[Node]:
        editor, gone = self.editor, list(leaving)
        kept = {key for node in arriving for key in (node.id, *_sources_of(node))}
        kept.update(node.id for node in leaving)
        lost: Counter[int] = Counter()
        for node in gone:
            for key in _sources_of(node):
                source = editor.node(key)
                lost[key] += 1
                users = {user for tensor in source.outputs for user in editor.readers(tensor)}
                stays = key in kept or key in self._paired or key in editor.effects
                if not stays and lost[key] == len(users.union(editor.followers(key))):
                    gone.append(source)
        return sorted(gone[len(leaving) :], key=lambda node: node.order)

    def _operands(self, node: Node, nodes: Mapping[int, Node]) -> str:
        def shown(tensor: Tensor) -> str:
            source = nodes[tensor.node]
            value = attribute_texts(source)["value"] if source.op == "Const" else "..."
            return tensor.name if value == "..." else value

        return listing(map(shown, node.inputs)) or "nothing"

    def _record(
        self, kind: str, before: list[Node], after: list[Node], patch: Patch, text: str = ""
    ) -> None:
        text = f"{text or f'{_named(before)} became {_named(after)}'}."
        names = tuple(node.name for node in before), tuple(node.name for node in after)
        subject = (names[0] or names[1])[-1]
        self.editor.apply(patch)
        self.steps.append(Step(len(self.steps), kind, PASS_NAME, subject, text, patch))
        self.changes.append(Change(*names, text))


def _sources_of(node: Node) -> list[int]:
    return list(dict.fromkeys([*(tensor.node for tensor in node.inputs), *node.control]))


def _without_constants(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.op != "Const"]


def _named(nodes: Iterable[Node]) -> str:
    return listing((f"{node.name} ({node.attrs.get('label', node.op)})" for node in nodes), 6)


def _is(nodes: Sequence[Node]) -> str:
    return f"{_named(nodes)} {'is' if len(nodes) == 1 else 'are'}"


def contrast(old: Node, new: Node, keys: Keys) -> str:
    """What `new` has, such as "axes=[1] instead of axes=[0]"."""
    for before, now in zip(old.regions, new.regions, strict=False):
        if keys.of(before) != keys.of(now):
            return _of_bodies(before, now, keys)
    return _of_settings(old, new, keys)


def _of_settings(old: Node, new: Node, keys: Keys) -> str:
    if (before := _settings(old)) != (now := _settings(new)):
        return f"{now} instead of {before}"
    names = [name for name in {**old.attrs, **new.attrs} if not name.startswith("_")]
    values = {name: (old.attrs.get(name), new.attrs.get(name)) for name in names}
    unequal = [name for name, (a, b) in values.items() if keys.of(a) != keys.of(b)]
    return f"another {listing(unequal)}" if unequal else "other attributes"


def _settings(node: Node) -> str:
    if node.op in ("Input", "Variable"):
        return f"the type {node.outputs[0].spec}"
    shown = [f"{key}={text}" for key, text in attribute_texts(node).items()]
    shown += [f"{key} given at run time" for key in node.dynamic]
    return ", ".join(shown) or "no attributes"


def _of_bodies(old: Graph, new: Graph, keys: Keys) -> str:
    """The coarsest difference: in the ops, in their settings, or in how they are connected."""
    before, now = (Counter(node.op for node in body.nodes if node.inputs) for body in (old, new))
    gone, come = _ops(before - now), _ops(now - before)
    if gone and come:
        return f"{come} instead of {gone} in its body"
    if gone or come:
        return f"{'lost' if gone else 'gained'} {gone or come} in its body"
    was, is_now = _actions(old, keys), _actions(new, keys)
    lost = [node for action, node in was.items() if action not in is_now]
    for node in (node for action, node in is_now.items() if action not in was):
        if twin := next((other for other in lost if other.op == node.op), None):
            inner = "a constant" if node.op == "Const" else node.op
            return f"{inner} with {_of_settings(twin, node, keys)} in its body"
    for noun, a, b in (("input", old.inputs, new.inputs), ("result", old.outputs, new.outputs)):
        if len(a) != len(b):
            return f"the same ops in its body, with {counted(len(b), noun)} instead of {len(a)}"
    return "the same ops in its body, in another order or with other operands"


def _actions(body: Graph, keys: Keys) -> dict[Hashable, Node]:
    return {keys.action(node): node for node in body.nodes if node.op != "Input"}


def _ops(counts: Counter[Op]) -> str:
    return listing((op if count == 1 else f"{op}×{count}" for op, count in counts.items()), 8)
