"""Which tensors may share memory, and who writes to it."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence

from .editor import Editor
from .graph import Node, Order, Tensor


class Aliases:
    """The owners and writers in a graph that is being edited. They catch up on demand."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._patches_seen: int | None = None
        self._owners: dict[Tensor, Tensor] = {}
        self._writers: defaultdict[Tensor, list[Node]] = defaultdict(list)
        self._written: dict[int, tuple[Order, set[Tensor]]] = {}  # where each writer is listed

    def _refresh(self) -> None:
        editor, seen = self._editor, self._patches_seen
        if seen == len(editor.patches):
            return
        self._patches_seen = len(editor.patches)
        touched = set(editor) if seen is None else set()
        for patch in () if seen is None else editor.patches[seen:]:
            nodes = (*patch.added, *patch.removed, *(after for _, after in patch.changed))
            touched.update(patch.rewired, (node.id for node in nodes))
        for key in touched:
            self._unlist(key)
        queue = sorted((editor.order(key), key) for key in touched if key in editor)
        while queue:  # in execution order, so an operand's owner is settled before it is used
            for reader in self._update(heapq.heappop(queue)[1]):
                if reader not in touched:
                    touched.add(reader)
                    self._unlist(reader)
                    heapq.heappush(queue, (editor.order(reader), reader))

    def _unlist(self, node_id: int) -> None:
        order, owners = self._written.pop(node_id, ((), ()))
        for writers in map(self._writers.__getitem__, owners):
            del writers[bisect_left(writers, order, key=lambda node: node.order)]

    def _update(self, node_id: int) -> list[int]:
        """Note what a node shares and writes. Returns the readers of what changed its owner."""
        editor = self._editor
        node = editor.peek(node_id)
        if node.op.aliases or node_id in editor.writers:
            node = editor.node(node_id)
        if node_id in editor.writers:
            owners = {self._owners.get(target, target) for target in node.written}
            self._written[node_id] = node.order, owners
            for owner in owners:
                insort(self._writers[owner], node, key=lambda node: node.order)
        affected: list[int] = []
        for tensor in node.outputs:
            source = node.inputs[0] if node.op.aliases else None
            owner = tensor if source is None else self._owners.get(source, source)
            if owner != self._owners.get(tensor, tensor):
                self._owners[tensor] = owner
                affected += editor.readers(tensor)
        return affected

    def buffer(self, tensor: Tensor) -> Tensor:
        """The tensor that owns this one's memory."""
        self._refresh()
        return self._owners.get(tensor, tensor)

    def writers(self, tensor: Tensor) -> Sequence[Node]:
        """The nodes that write to this tensor's memory, in execution order."""
        return self._writers.get(self.buffer(tensor), ()) if self._editor.writers else ()

    def next_write(self, tensor: Tensor, after: Order) -> Node | None:
        writers = self.writers(tensor)
        index = bisect_right(writers, after, key=lambda node: node.order)
        return writers[index] if index < len(writers) else None

    def last_write(self, tensor: Tensor, before: Order) -> Node | None:
        writers = self.writers(tensor)
        index = bisect_left(writers, before, key=lambda node: node.order)
        return writers[index - 1] if index else None

    def write_between(self, tensor: Tensor, start: Order, end: Order) -> Node | None:
        writer = self.next_write(tensor, start)
        return writer if writer is not None and writer.order < end else None

    def views(self, tensor: Tensor, without: int | None = None) -> list[Tensor]:
        """The tensor and all that is made by aliasing it, except through the node `without`."""
        found = [tensor]
        for view in found:
            for reader in self._editor.readers(view):
                if reader != without and self._editor.peek(reader).op.aliases:
                    node = self._editor.node(reader)
                    found += node.outputs if node.inputs[0] == view else ()
        return found
