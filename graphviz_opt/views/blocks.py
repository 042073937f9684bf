"""Divides a large graph into nested blocks, each small enough to read."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import groupby

from graphviz_opt.ir.editor import Region

from .labels import display_name, is_backward, short_name
from .timeline import Timeline

MOST_UNDIVIDED = 48  # ops in a graph that is drawn whole
_MOST_BOXES, _MOST_BESIDE_BLOCKS, _LEAST_OPS, _MOST_PARTS = 24, 16, 5, 6
_LONGEST_PREPARATION, _MOST_MEMBERS = 2, 160
_MOST_PORTS = 4  # inputs, or outputs, that stay outside every block


@dataclass
class Block:
    index: int
    name: str
    parent: int | None
    children: list[int] = field(default_factory=list)
    members: list[int] = field(default_factory=list)  # the nodes directly inside


@dataclass
class _Group:
    """Ops that belong together. The first `depth` names of their scopes are used up."""

    name: str
    ops: list[int]
    depth: int


class Blocks:
    """Blocks follow name scopes or source functions, and execution order where those run out."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.all = [Block(0, timeline.name, None)]
        self.home: dict[int, int] = {}
        original = [key for key in timeline.versions if timeline.at(key, 0)]
        self.ops = self._ops_among(original)
        self._scopes = self._scopes_of(self.ops)
        self._by_region: dict[Region, Block] = {(): self.all[0]}
        by_region: dict[Region, list[int]] = {}
        for key in self.ops:
            by_region.setdefault(timeline.regions.get(key, ()), []).append(key)
        for way, ops in by_region.items():
            if len(ops) > MOST_UNDIVIDED:
                self._divide(self._block_of(way), ops)
            elif timeline.regions:
                self.home.update(dict.fromkeys(ops, self._block_of(way).index))
        self._place_the_rest(original)
        for key in timeline.versions:
            self.all[self.home[key]].members.append(key)
        for block in self.all:
            self._split_if_crowded(block)

    def path(self, index: int) -> list[int]:
        """The blocks from the whole graph down to this one."""
        path = [index]
        while (parent := self.all[path[-1]].parent) is not None:
            path.append(parent)
        return path[::-1]

    def slot(self, key: int) -> int:
        """Like the timeline's, but a node takes the place of no node of another block."""
        replaces = self.timeline.replaces
        while key in replaces and self.home[replaces[key]] == self.home[key]:
            key = replaces[key]
        return key

    def nodes_within(self, index: int) -> list[int]:
        blocks = [index]
        for block in blocks:
            blocks += self.all[block].children
        return [key for block in blocks for key in self.all[block].members]

    def _ops_among(self, keys: list[int]) -> list[int]:
        """Leaves out the ops that only prepare a weight: they go wherever it is read."""
        timeline, ops = self.timeline, []
        distances: dict[int, int] = {}  # from the constants, of nodes that depend on nothing else
        for key in keys:
            version, sources = timeline.versions[key][0], self._first_sources(key)
            distance = 1 + max((distances.get(s, _LONGEST_PREPARATION) for s in sources), default=0)
            if version.op == "Input" and sources:  # a region's, which may change with each run
                continue
            if version.is_constant:
                distances[key] = 0
            elif sources and distance <= _LONGEST_PREPARATION and timeline.outgoing[key]:
                distances[key] = distance
            elif sources and version.node is not None:
                ops.append(key)
        return ops

    def _first_sources(self, key: int) -> list[int]:
        return [edge.source for edge in self.timeline.incoming[key] if edge.born == 0]

    def _scopes_of(self, ops: list[int]) -> dict[int, tuple[str, ...]]:
        """A training step is first divided into its three phases."""
        scopes, phases = {}, dict[int, str]()
        for key in ops:
            node = self.timeline.versions[key][0].node
            origins = node.origin if node else ()
            scopes[key] = origins[-1].scope if origins else ()
            earlier = {phases[source] for source in self._first_sources(key) if source in phases}
            if is_backward(node):
                phases[key] = "backward"
            elif origins and origins[-1].backward and "update" not in earlier:
                continue  # forward work, fused with what the backward pass will need
            elif earlier or any(origin.backward for origin in origins):
                phases[key] = "update"
        if not phases:
            return scopes
        return {key: (phases.get(key, "forward"), *scope) for key, scope in scopes.items()}

    def _block_of(self, way: Region) -> Block:
        """A branch, or the body of a loop, is a block however small it is."""
        if way not in self._by_region:
            owner, name = way[-1]
            title = f"{short_name(self.timeline.versions[owner][0].name, 20)}: {name}"
            self._by_region[way] = self._add_block(title, self._block_of(way[:-1]))
        return self._by_region[way]

    def _divide(self, whole: Block, ops: list[int]) -> None:
        pending = [(whole, _Group("", ops, 0))]
        for block, group in pending:
            for part in self._parts(group):
                if len(part.ops) < _LEAST_OPS:
                    self.home.update(dict.fromkeys(part.ops, block.index))
                    continue
                pending.append((self._add_block(part.name, block), part))

    def _add_block(self, name: str, parent: Block) -> Block:
        parent.children.append(len(self.all))
        self.all.append(Block(len(self.all), name, parent.index))
        return self.all[-1]

    def _split_if_crowded(self, block: Block) -> None:
        """Cuts up a block that has few ops but very many inputs, outputs or weights."""
        if len(block.members) <= _MOST_MEMBERS:
            return
        keys, block.members = sorted(block.members, key=self.timeline.slot), []
        size = math.ceil(len(keys) / _MOST_PARTS)
        for start in range(0, len(keys), size):
            part = keys[start : start + size]
            child = self._add_block(
                self._joined([_Group("", [key], 0) for key in part], 0).name, block
            )
            child.members = part
            self.home.update(dict.fromkeys(part, child.index))

    def _parts(self, group: _Group) -> list[_Group]:
        """What an open block shows. A part with too few ops for a block stands for those ops."""
        alone = [_Group("", [key], group.depth) for key in group.ops]
        if len(alone) <= _MOST_BOXES:
            return alone
        parts = self._by_scope(group)
        if any(part.name for part in parts):
            runs = [(is_loose, [*run]) for is_loose, run in groupby(parts, lambda p: not p.name)]
            parts = []
            for is_loose, run in runs:
                parts += [self._joined(run, group.depth)] if is_loose else run
        boxes = sum(1 if len(part.ops) >= _LEAST_OPS else len(part.ops) for part in parts)
        if boxes <= _MOST_BESIDE_BLOCKS:
            return parts
        count = min(_MOST_PARTS, math.ceil(len(alone) / _MOST_BOXES))
        size = math.ceil(len(parts) / count)
        return [self._joined(parts[i : i + size], group.depth) for i in range(0, len(parts), size)]

    def _by_scope(self, group: _Group) -> list[_Group]:
        """The named scopes within a group, and its loose ops, in execution order."""
        parts, pending = [], [_Group("", group.ops, group.depth)]
        for outer in pending:
            scopes: dict[tuple[str, ...], list[int]] = {}
            for key in outer.ops:
                scopes.setdefault(self._scopes[key][outer.depth : outer.depth + 1], []).append(key)
            for scope, ops in scopes.items():
                name = "/".join([*outer.name.split("/")[-1:], *scope]).strip("/")
                inner = _Group(name, ops, outer.depth + 1)
                if not scope or len(ops) < _LEAST_OPS:
                    parts += [_Group("", [key], inner.depth) for key in ops]
                elif len(ops) == len(group.ops) or self._is_wrapper(inner, len(group.ops)):
                    pending.append(inner)
                else:
                    parts.append(inner)
        position = {key: index for index, key in enumerate(group.ops)}
        return sorted(parts, key=lambda part: position[part.ops[0]])

    def _is_wrapper(self, scope: _Group, total: int) -> bool:
        """A scope that holds most of a block, and has scopes of its own, would only add a click."""
        nested = sum(len(self._scopes[key]) > scope.depth for key in scope.ops)
        return nested > 0.7 * total and (scope.depth, scope.name) != (1, "backward")

    def _joined(self, parts: list[_Group], depth: int) -> _Group:
        if len(parts) == 1:
            return parts[0]
        ops = [key for part in parts for key in part.ops]
        first = parts[0].name or display_name(self.timeline.versions[ops[0]][0])
        last = parts[-1].name or display_name(self.timeline.versions[ops[-1]][0])
        first, last = first.split(" … ")[0], last.split(" … ")[-1]  # either may be a range itself
        if parts[0].name or parts[-1].name:
            first, last = first.rpartition("/")[2], last.rpartition("/")[2]
        return _Group(f"{short_name(first, 14)} … {short_name(last, 14)}", ops, depth)

    def _place_the_rest(self, original: list[int]) -> None:
        timeline, home = self.timeline, self.home
        first = {key: timeline.versions[key][0] for key in original if key not in timeline.regions}
        for op in ("Input", "Output"):
            ports = [key for key, item in first.items() if item.op == op and not item.is_constant]
            if len(ports) <= _MOST_PORTS:
                home.update(dict.fromkeys(ports, 0))
        for key in reversed(original):
            readers = [edge.target for edge in timeline.outgoing[key]]
            self._place(key, readers or [edge.source for edge in timeline.incoming[key]])
        copies: dict[int, list[int]] = {}  # by time, the nodes of regions that were rebuilt
        for key in timeline.regions.keys() - set(original).union(*timeline.touched):
            copies.setdefault(timeline.versions[key][0].born, []).append(key)
        for time, touched in enumerate(timeline.touched):
            for key in sorted(copies.get(time, ()), key=lambda k: k not in timeline.replaces):
                self._place_copy(key)
            # A new node goes where its predecessor was, or else beside what it is connected to.
            for key in [key for key in reversed(touched) if key not in home]:
                near = self._predecessor(key, touched)
                near += [edge.target for edge in timeline.outgoing[key] if edge.born == time]
                self._place(key, [*near, *(edge.source for edge in timeline.incoming[key])])

    def _place_copy(self, key: int) -> None:
        timeline, way = self.timeline, self.timeline.regions[key]
        if (old := timeline.replaces.get(key)) is not None:
            self._by_region.setdefault(way, self._block_of(timeline.regions[old]))
            self.home[key] = self.home[old]
        self._place(key, [])

    def _predecessor(self, key: int, touched: list[int]) -> list[int]:
        """The node that this one replaces. Of forward and backward ones, the last forward one."""
        versions, became = self.timeline.versions, self.timeline.became
        old = self.timeline.replaces.get(key)
        if old is None or became.get(old) != key:
            return []
        if not is_backward(versions[old][-1].node):
            return [old]
        merged = [(k, versions[k][-1].node) for k in touched if became.get(k) == key]
        forward = [(n.order, k) for k, n in merged if n and n.inputs and not is_backward(n)]
        return [max(forward)[1] if forward else old]

    def _place(self, key: int, near: list[int]) -> None:
        regions, way = self.timeline.regions, self.timeline.regions.get(key, ())
        homes = (self.home[k] for k in near if k in self.home and regions.get(k, ()) == way)
        if key not in self.home:
            self.home[key] = next(homes, None) or self._block_of(way).index
