"""Which tensors may share memory, and who writes to it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from graphviz_opt.ir import Editor, Node, Tensor
from graphviz_opt.ir.node import Order


def buffers(nodes: Iterable[Node]) -> dict[Tensor, Tensor]:
    """For each tensor, the one that owns its memory."""
    owners: dict[Tensor, Tensor] = {}
    for node in nodes:
        for tensor in node.outputs:
            owners[tensor] = owners[node.inputs[0]] if node.definition.aliases else tensor
    return owners


class Aliases:
    """The same facts for a graph that is being edited. They are worked out when asked for."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._version = -1
        self._buffers: dict[Tensor, Tensor] = {}
        self._writers: dict[Tensor, list[Node]] | None = None

    def _refresh(self) -> None:
        if self._version != self._editor.alias_version:
            self._version, self._buffers, self._writers = self._editor.alias_version, {}, None

    def buffer(self, tensor: Tensor) -> Tensor:
        """The tensor that owns this one's memory."""
        self._refresh()
        views = []
        while tensor not in self._buffers and self._editor.peek(tensor.node).definition.aliases:
            views.append(tensor)
            tensor = self._editor.node(tensor.node).inputs[0]
        owner = self._buffers.get(tensor, tensor)
        self._buffers.update(dict.fromkeys(views, owner))
        return owner

    def writers(self, tensor: Tensor) -> Sequence[Node]:
        """The nodes that write to this tensor's memory, in execution order."""
        if not self._editor.writers:
            return ()
        self._refresh()
        if self._writers is None:
            self._writers = {}
            for node in map(
                self._editor.node, sorted(self._editor.writers, key=self._editor.order)
            ):
                for target in node.written:
                    self._writers.setdefault(self.buffer(target), []).append(node)
        return self._writers.get(self.buffer(tensor), ())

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
                if reader != without and self._editor.peek(reader).definition.aliases:
                    node = self._editor.node(reader)
                    found += node.outputs if node.inputs[0] == view else ()
        return found
