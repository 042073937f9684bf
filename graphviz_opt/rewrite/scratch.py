"""Where a rule builds. Nothing here reaches the graph unless the engine commits it."""

from functools import cached_property
from typing import Any

from graphviz_opt.ir import Builder, Editor, Node, Op, Value
from graphviz_opt.ir.aliasing import Aliases

from .cliffs import Cliffs
from .term import Term


class Scratch(Builder):
    """A builder that sees the graph being edited, and notes which nodes a rule relied on."""

    def __init__(self, editor: Editor, permissions: frozenset[str]) -> None:
        super().__init__()
        self.editor = editor
        self.aliases = Aliases(editor)
        self.permissions = permissions
        self.memo: dict[Any, Any] = {}  # for rules to keep notes in during one pass
        self.looked_through: dict[int, Node] = {}
        self.proposed = False  # whether the rule has called `rewrite` in this attempt
        self._suffixes = editor.name_suffixes
        self.clear()

    @cached_property
    def cliffs(self) -> Cliffs:
        return Cliffs(self.editor, self.aliases)

    def clear(self) -> None:
        self.next_id = self.editor.next_id
        self.nodes.clear()
        self._names.clear()
        self.looked_through.clear()
        self.proposed = False

    def emit(self, *args: Any, **kwargs: Any) -> tuple[Value, ...]:
        return tuple(Term(self, value.tensor) for value in super().emit(*args, **kwargs))

    def node(self, node_id: int) -> Node:
        return self.nodes.get(node_id) or self.editor.node(node_id)

    def op_of(self, node_id: int) -> Op:
        return (self.nodes.get(node_id) or self.editor.peek(node_id)).op

    def look_through(self, node_id: int) -> Node:
        node = self.node(node_id)
        if node_id not in self.nodes:
            self.looked_through[node_id] = node
        return node

    def is_taken(self, name: str) -> bool:
        return name in self._names or name in self.editor.names
