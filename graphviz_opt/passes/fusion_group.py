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
from graphviz_opt.ir.graph import Order
from graphviz_opt.rewrite import Match

Reduction = tuple[Shape, tuple[int, ...]]  # the operand's shape and the axes


def shape_of(tensor: Tensor) -> Shape:
    return tensor.spec.shape or ()


def reduction_of(node: Node) -> Reduction | None:
    if "axes" in node.attrs and node.op.reduces:
        axes = node.attrs["axes"]
    elif "axis" in node.attrs and node.op.rowwise:
        rank = len(shape_of(node.inputs[0]))
        first = dims.axis_in(rank, node.attrs["axis"])
        axes = range(first, rank) if node.op in (ops.LayerNorm, ops.RMSNorm) else [first]
    else:
        return None
    shape = shape_of(node.inputs[0])
    return shape, tuple(sorted(dims.axes_in(len(shape), axes)))


def is_along_rows(reduction: Reduction) -> bool:
    shape, axes = reduction
    return axes == tuple(range(len(shape) - len(axes), len(shape)))


def _repeated_axes(small: Shape, large: Shape) -> list[bool]:
    """From the last axis to the first, whether `small` is repeated to fill `large`."""
    pairs = zip_longest(reversed(small), reversed(large), fillvalue=1)
    return [a == 1 for a, b in pairs if b != 1]


def same_loop_shape(a: Shape, b: Shape) -> bool:
    """Whether one loop could run over both: no sizes differ, and neither is broadcast."""
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return not any(dims.differ(x, y) or (x == 1) != (y == 1) for x, y in pairs)


def once_per_row(small: Shape, large: Shape) -> bool:
    """Whether `small` is repeated along trailing axes only, so a loop computes it once."""
    repeated = _repeated_axes(small, large)
    pairs = zip_longest(reversed(small), reversed(large), fillvalue=1)
    fits = not any(a != 1 and (b == 1 or dims.differ(a, b)) for a, b in pairs)
    return fits and repeated == sorted(repeated, reverse=True)


MOST_MEMBERS = 96  # beyond this, compiling takes long and registers run out
_MOST_COPIES = 8  # of one member's code


def _is_fixed(node: Node) -> bool:
    specs = [tensor.spec for tensor in (*node.inputs, *node.outputs)]
    return not node.dynamic and all(s.shape is not None and s.dtype is not None for s in specs)


def computes(node: Node) -> bool:
    """Whether a node does work that a loop could share. A Snapshot's copy is its whole purpose."""
    op = node.op
    in_a_loop = op.scalar is not None or op.reduces or op.rowwise or op is ops.FullLike
    return in_a_loop and op is not ops.Snapshot and _is_fixed(node)


def _is_view(node: Node) -> bool:
    return node.op.is_view and _is_fixed(node)


class Group:
    """Starts from one node, and takes in readers and producers for as long as that pays."""

    def __init__(self, match: Match) -> None:
        root, self.editor, self.aliases = match.node, match.graph, match.aliases
        self.members: dict[int, Node] = {}
        self.left_out: dict[int, str] = {}  # for a node that could be fused, why it is not here
        self.ready: Order = (-math.inf,)
        self.deadline: Order = (math.inf,)
        self.reduction: Reduction | None = None
        self.domain = shape_of(root.inputs[0] if reduction_of(root) else root.outputs[0])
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
        sources = (*node.control, *(tensor.node for tensor in node.inputs))
        before = [key for key in sources if key not in self.members]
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
            if tensor.node in self.members and (writers := self.aliases.writers(tensor)):
                return f"{writers[0].name} writes to {tensor} in place"
        ready, deadline = self._window(node)
        if ready < deadline:
            return None
        for writer in map(self.editor.peek, self.editor.writers):
            if writer.order in (ready, deadline):
                return f"the write by {writer.name} comes between them"
        return "it needs a value that is only computed after that loop's result has been used"

    def _shape_objection(self, node: Node) -> str | None:
        inner = [tensor for tensor in node.inputs if tensor.node in self.members]
        if reduction := reduction_of(node):
            if self.reduction not in (None, reduction) or not same_loop_shape(
                reduction[0], self.domain
            ):
                return "it reduces over other elements than that loop runs over"
            if not is_along_rows(reduction) and len(self.editor.readers(node.inputs[0])) > 1:
                return "it reduces across rows, while that loop runs along them"
            return None
        shape = shape_of(node.outputs[0])
        if node.op.is_view and node.op is not ops.BroadcastTo:
            return None if self._can_view(node) else "the loop would have to store both forms"
        if all(same_loop_shape(shape_of(tensor), shape) for tensor in inner):
            return None
        if self.reduction is not None and not is_along_rows(self.reduction):
            return "it needs a reduction across rows to have finished"
        widest = shape if self.reduction is None else self.reduction[0]
        small = [self.domain, *map(shape_of, inner)]
        if same_loop_shape(shape, widest) and all(once_per_row(item, shape) for item in small):
            return None
        return f"its shape, {dims.show(shape)}, would make that loop repeat its work"

    def _can_view(self, node: Node) -> bool:
        source = node.inputs[0]
        if node.op is ops.Identity:
            return True
        if self.reduction is not None:
            keeps_order = node.op in (ops.Reshape, ops.ExpandDims, ops.Squeeze)
            return keeps_order and not same_loop_shape(shape_of(source), self.domain)
        while source.node in self.members and self.members[source.node].op.is_view:
            source = self.members[source.node].inputs[0]
        readers = self.editor.readers(source)
        if self.editor.is_output(source) or self.deadline < node.order:
            return False
        only_views = all(self.editor.peek(key).op.is_view for key in readers)
        return only_views and self._affords_views_of(source)

    def _affords_views_of(self, source: Tensor) -> bool:
        """Each view of a member computes it again, with code of its own, and views multiply."""
        reached, used = [source], []
        for tensor in reached:
            if len(reached) > _MOST_COPIES * 4:
                return False
            readers = list(map(self.editor.peek, self.editor.readers(tensor)))
            views = [node for node in readers if node.op.is_view]
            reached += [output for node in views for output in node.outputs]
            if len(views) < len(readers):
                used.append(tensor)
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
        self.reduction = self.reduction or reduction_of(node)
        shape = shape_of(node.outputs[0])
        moves_on = node.op.is_view or once_per_row(self.domain, shape)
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
        shape = shape_of(node.outputs[0])
        if any(map(self.escapes, node.outputs)) and not self._can_store_for_others(node):
            return False
        if reduction := reduction_of(node):
            matches = self.reduction in (None, reduction) and same_loop_shape(
                reduction[0], self.domain
            )
            if not matches or not is_along_rows(reduction):
                return False
        if node.op.is_view:
            source = self.editor.peek(node.inputs[0].node)
            return not computes(source) or once_per_row(shape, shape_of(reader.outputs[0]))
        if reader.op.is_view and not self._affords_views_of(node.outputs[0]):
            return False
        if reader.op is ops.BroadcastTo or reader.op.scalar is not None:
            return once_per_row(shape, shape_of(reader.outputs[0]))
        return reader.op.is_view or node.id == reader.inputs[0].node

    def _can_store_for_others(self, producer: Node) -> bool:
        """Whether the loop could write out a producer's result in time for its other readers."""
        result = producer.outputs[0]
        readers = self.editor.readers(result)
        if producer.op.is_view or not same_loop_shape(shape_of(result), self.domain):
            return False
        outside = (key for key in readers if key not in self.members)
        return len(readers) <= MOST_MEMBERS and all(
            self.editor.order(key) > self.ready for key in outside
        )

    def _drop_trailing_views(self) -> None:
        """A view that no member reads is free outside the kernel, and a copy inside it."""
        for node in sorted(self.members.values(), key=lambda member: member.order, reverse=True):
            readers = (key for tensor in node.outputs for key in self.editor.readers(tensor))
            is_read = any(key in self.members for key in readers)
            if node.op.is_view and not is_read and node.order > self.ready:
                del self.members[node.id]
                self.deadline = min(self.deadline, node.order)


def _orders(nodes: Iterable[Node | None]) -> list[Order]:
    return [node.order for node in nodes if node is not None]
