"""Grows a group of nodes that can run as one kernel.

The fused node needs one place in the execution order. It must come after `ready`, the last thing
that a member reads or waits for, and before `deadline`, the first outside node that needs a member
or overwrites what one reads. While ready < deadline, there is no cycle and no write is crossed.
"""

import heapq
import math
from collections.abc import Iterable
from itertools import zip_longest

from graphviz_opt import ops
from graphviz_opt.ir import Node, Tensor, dims
from graphviz_opt.ir.dims import Shape
from graphviz_opt.ir.node import Order
from graphviz_opt.rewrite.scratch import Scratch

MOST_MEMBERS = 96  # beyond this, compiling takes long and registers run out
_MOST_COPIES = 8  # of one member's code
Reduction = tuple[Shape, tuple[int, ...]]  # the operand's shape and the axes


def _is_fixed(node: Node) -> bool:
    specs = [tensor.spec for tensor in (*node.inputs, *node.outputs)]
    return not node.dynamic and all(s.shape is not None and s.dtype is not None for s in specs)


def computes(node: Node) -> bool:
    """Whether a node does work that a loop could share. A Snapshot's copy is its whole purpose."""
    op = node.definition
    in_a_loop = op.scalar is not None or op.family in ("reduce", "layer") or op is ops.FullLike
    return in_a_loop and op is not ops.Snapshot and _is_fixed(node)


def _is_view(node: Node) -> bool:
    return node.definition.is_view and _is_fixed(node)


def _shape(tensor: Tensor) -> Shape:
    return tensor.spec.shape or ()


def _reduction(node: Node) -> Reduction | None:
    if "axes" in node.attrs and node.definition.family == "reduce":
        axes = node.attrs["axes"]
    elif "axis" in node.attrs and node.definition.family == "layer":
        rank = len(_shape(node.inputs[0]))
        first = dims.axis_in(rank, node.attrs["axis"])
        axes = range(first, rank) if node.definition is ops.LayerNorm else [first]
    else:
        return None
    shape = _shape(node.inputs[0])
    return shape, tuple(sorted(dims.axes_in(len(shape), axes)))


def _along_rows(reduction: Reduction) -> bool:
    shape, axes = reduction
    return axes == tuple(range(len(shape) - len(axes), len(shape)))


def _repeated_axes(small: Shape, large: Shape) -> list[bool]:
    """From the last axis to the first, whether `small` is repeated to fill `large`."""
    pairs = zip_longest(reversed(small), reversed(large), fillvalue=1)
    return [a == 1 for a, b in pairs if b != 1]


def _alike(a: Shape, b: Shape) -> bool:
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return not any(dims.differ(x, y) or (x == 1) != (y == 1) for x, y in pairs)


def _once_per_row(small: Shape, large: Shape) -> bool:
    """Whether `small` is repeated along trailing axes only, so a loop computes it once."""
    repeated = _repeated_axes(small, large)
    pairs = zip_longest(reversed(small), reversed(large), fillvalue=1)
    fits = not any(a != 1 and (b == 1 or dims.differ(a, b)) for a, b in pairs)
    return fits and repeated == sorted(repeated, reverse=True)


class Group:
    """Starts from one node, and takes in readers and producers for as long as that pays."""

    def __init__(self, root: Node, scratch: Scratch) -> None:
        self.editor, self.aliases = scratch.editor, scratch.aliases
        self.members: dict[int, Node] = {}
        self.left_out: dict[int, str] = {}  # for a node that could be fused, why it is not here
        self.ready: Order = (-math.inf,)
        self.deadline: Order = (math.inf,)
        self.reduction: Reduction | None = None
        self.domain = _shape(root.inputs[0] if _reduction(root) else root.outputs[0])
        self._readers: list[tuple[Order, int]] = []
        self._seen: set[int] = set()
        self._copies: dict[Tensor, int] = {}
        self._join(root)
        self._take_producers(root)
        while self._readers:
            self._consider(heapq.heappop(self._readers)[1])
        self._drop_trailing_views()

    @property
    def place(self) -> Order:
        """The fused node goes just before this point."""
        return min(self.deadline, max(member.order for member in self.members.values()))

    def escapes(self, tensor: Tensor) -> bool:
        readers = self.editor.readers(tensor)
        if self.editor.is_output(tensor) or len(readers) > len(self.members):
            return True
        return any(reader not in self.members for reader in readers)

    def _consider(self, node_id: int) -> None:
        if node_id in self.members:
            return
        node = self.editor.peek(node_id)
        if len(node.inputs) <= MOST_MEMBERS and (computes(node) or _is_view(node)):
            node = self.editor.node(node_id)
            objection = self._order_objection(node) or self._shape_objection(node)
            if objection is None:
                self._join(node)
                self._take_producers(node)
                return
            if computes(node):
                operand = next(tensor for tensor in node.inputs if tensor.node in self.members)
                self.left_out[node_id] = (
                    f"{node.name} cannot join the loop that makes {operand}: {objection}"
                )
        self.deadline = min(self.deadline, node.order)

    def _window(self, node: Node) -> tuple[Order, Order]:
        """What `ready` and `deadline` would be with this node in the group."""
        before = [
            key
            for key in (*node.control, *(t.node for t in node.inputs))
            if key not in self.members
        ]
        ready = [self.ready, *map(self.editor.order, before)]
        deadline = [self.deadline, *map(self.editor.order, self.editor.followers(node.id))]
        for tensor in node.inputs:
            ready += _orders([self.aliases.last_write(tensor, node.order)])
            deadline += _orders([self.aliases.next_write(tensor, node.order)])
        return max(ready), min(deadline)

    def _order_objection(self, node: Node) -> str | None:
        if len(self.members) >= MOST_MEMBERS:
            return f"it already holds {MOST_MEMBERS} ops"
        for tensor in node.inputs:
            for writer in self.aliases.writers(tensor)[:1] if tensor.node in self.members else ():
                return f"{writer.name} writes to {tensor} in place"
        ready, deadline = self._window(node)
        if ready < deadline:
            return None
        for writer in map(self.editor.peek, self.editor.writers):
            if writer.order in (ready, deadline):
                return f"the write by {writer.name} comes between them"
        return "it needs a value that is only computed after that loop's result has been used"

    def _shape_objection(self, node: Node) -> str | None:
        inner = [tensor for tensor in node.inputs if tensor.node in self.members]
        if reduction := _reduction(node):
            if self.reduction not in (None, reduction) or not _alike(reduction[0], self.domain):
                return "it reduces over other elements than that loop runs over"
            if not _along_rows(reduction) and len(self.editor.readers(node.inputs[0])) > 1:
                return "it reduces across rows, while that loop runs along them"
            return None
        shape = _shape(node.outputs[0])
        if node.definition.is_view and node.definition is not ops.BroadcastTo:
            return None if self._can_view(node) else "the loop would have to store both forms"
        if all(_alike(_shape(tensor), shape) for tensor in inner):
            return None
        if self.reduction is not None and not _along_rows(self.reduction):
            return "it needs a reduction across rows to have finished"
        widest = shape if self.reduction is None else self.reduction[0]
        small = [self.domain, *map(_shape, inner)]
        if _alike(shape, widest) and all(_once_per_row(item, shape) for item in small):
            return None
        return f"its shape, {dims.show(shape)}, would make that loop repeat its work"

    def _can_view(self, node: Node) -> bool:
        source = node.inputs[0]
        if node.definition is ops.Identity:
            return True
        if self.reduction is not None:
            keeps_order = node.definition in (ops.Reshape, ops.ExpandDims, ops.Squeeze)
            return keeps_order and not _alike(_shape(source), self.domain)
        while source.node in self.members and self.members[source.node].definition.is_view:
            source = self.members[source.node].inputs[0]
        readers = self.editor.readers(source)
        if self.editor.is_output(source) or self.deadline < node.order:
            return False
        only_views = all(self.editor.peek(key).definition.is_view for key in readers)
        return only_views and self._affords_views_of(source)

    def _affords_views_of(self, source: Tensor) -> bool:
        """Each view of a member computes it again, with code of its own, and views multiply."""
        reached, used = [source], []
        for tensor in reached:
            if len(reached) > _MOST_COPIES * 4:
                return False
            readers = list(map(self.editor.peek, self.editor.readers(tensor)))
            views = [node for node in readers if node.definition.is_view]
            reached += [output for node in views for output in node.outputs]
            used += [tensor] * (len(views) < len(readers))
        if len(used) <= 1 or source in self._copies:
            return True
        sizes = [tensor.spec.size for tensor in (source, *used)]
        whole, *parts = (size or 0 for size in sizes)
        is_split = len({tensor.node for tensor in used}) == 1
        overlap = not is_split if None in sizes else sum(parts) > whole
        if overlap or math.prod(self._copies.values()) * len(used) > _MOST_COPIES:
            return False
        self._copies[source] = len(used)
        return True

    def _join(self, node: Node, as_producer: bool = False) -> None:
        self.ready, self.deadline = self._window(node)
        self.members[node.id] = node
        self.reduction = self.reduction or _reduction(node)
        shape = _shape(node.outputs[0])
        moves_on = node.definition.is_view or _once_per_row(self.domain, shape)
        if self.reduction is None and moves_on and not as_producer:
            self.domain = shape
        for tensor in node.outputs:
            for reader in self.editor.readers(tensor):
                if reader not in self._seen:
                    self._seen.add(reader)
                    heapq.heappush(self._readers, (self.editor.order(reader), reader))

    def _take_producers(self, member: Node) -> None:
        """Latest first, so that all of a producer's readers have had their turn before it."""
        candidates = {tensor.node: member for tensor in member.inputs}
        while candidates:
            key = max(candidates, key=self.editor.order)
            reader = candidates.pop(key)
            node = self.editor.peek(key)
            if key not in self.members and (computes(node) or _is_view(node)):
                node = self.editor.node(key)
                if self._can_take(node, reader):
                    self._join(node, as_producer=True)
                    candidates.update({tensor.node: node for tensor in node.inputs})

    def _can_take(self, node: Node, reader: Node) -> bool:
        if self._order_objection(node) or any(map(self.aliases.writers, node.outputs)):
            return False
        shape = _shape(node.outputs[0])
        if any(map(self.escapes, node.outputs)):
            readers = self.editor.readers(node.outputs[0])
            if (
                node.definition.is_view
                or not _alike(shape, self.domain)
                or len(readers) > MOST_MEMBERS
            ):
                return False
            if any(
                self.editor.order(key) <= self.ready for key in readers if key not in self.members
            ):
                return False
        if reduction := _reduction(node):
            matches = self.reduction in (None, reduction) and _alike(reduction[0], self.domain)
            if not matches or not _along_rows(reduction):
                return False
        if node.definition.is_view:
            source = self.editor.peek(node.inputs[0].node)
            return not computes(source) or _once_per_row(shape, _shape(reader.outputs[0]))
        if reader.definition.is_view and not self._affords_views_of(node.outputs[0]):
            return False
        if reader.definition is ops.BroadcastTo or reader.definition.scalar is not None:
            return _once_per_row(shape, _shape(reader.outputs[0]))
        return reader.definition.is_view or node.id == reader.inputs[0].node

    def _drop_trailing_views(self) -> None:
        """A view that no member reads is free outside the kernel, and a copy inside it."""
        for node in sorted(self.members.values(), key=lambda member: member.order, reverse=True):
            readers = (key for tensor in node.outputs for key in self.editor.readers(tensor))
            is_read = any(key in self.members for key in readers)
            if node.definition.is_view and not is_read and node.order > self.ready:
                del self.members[node.id]
                self.deadline = min(self.deadline, node.order)


def _orders(nodes: Iterable[Node | None]) -> list[Order]:
    return [node.order for node in nodes if node is not None]
