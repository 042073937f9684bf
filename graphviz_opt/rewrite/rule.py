"""What a rule is, what it is given, and what it may answer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphviz_opt.ir import Error, Node, Op, Tensor, Value
from graphviz_opt.ir.errors import listing, unknown_name
from graphviz_opt.ir.node import Order

from .levels import PERMISSIONS
from .scratch import Scratch


@dataclass(frozen=True)
class Refused:
    reason: str
    missing: tuple[str, ...] = ()  # permissions


@dataclass(frozen=True)
class Rewrite:
    """A proposal: these tensors are to be replaced by those."""

    replacements: Mapping[Tensor, Tensor]
    reason: str
    control: tuple[int, ...] | None = None  # control inputs, if not just the root's own
    absorbed: tuple[int, ...] = ()  # other nodes whose work the new ones take over
    before: Order | None = None  # where the new nodes go, if not in the root's place
    writes_checked: bool = False  # the rule itself has reasoned about in-place writes


Outcome = Rewrite | Refused | None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Match(Value):
    """The node that a rule is tried on. As a value, it is that node's first output."""

    builder: Scratch

    def refuse(self, reason: str) -> Refused:
        """The pattern is there, but the rewrite would be wrong or useless."""
        return Refused(reason)

    def allows(self, *permissions: str) -> bool:
        for name in permissions:
            if name not in PERMISSIONS:
                raise unknown_name("permission", name, PERMISSIONS)
        return self.builder.permissions.issuperset(permissions)

    def needs(self, *permissions: str, because: str) -> Refused | None:
        """A refusal if a permission is missing. `because` gives a value that would change."""
        missing = tuple(name for name in permissions if not self.allows(name))
        if not missing:
            return None
        wanted = f"the {listing(missing)} permission{'s' * (len(missing) > 1)}"
        return Refused(f"Rewriting {self.name} needs {wanted}: {because}", missing)

    def rewrite(
        self,
        replacement: Value | Sequence[Value],
        reason: str,
        after: Iterable[Value] = (),
        writes_checked: bool = False,
    ) -> Rewrite:
        """Replace the node's outputs. The values in `after` become control inputs."""
        values = [replacement] if isinstance(replacement, Value) else replacement
        node = self.node
        if not isinstance(values, Sequence) or not all(isinstance(v, Value) for v in values):
            raise Error(
                f"a replacement is built from the node's inputs, and is not {replacement!r}"
            )
        if len(values) != len(node.outputs):
            raise Error(f"{node.name} has {len(node.outputs)} outputs, not {len(values)}")
        return Rewrite(
            {old: new.tensor for old, new in zip(node.outputs, values, strict=True)},
            reason,
            (*node.control, *(value.tensor.node for value in after)),
            writes_checked=writes_checked,
        )

    def readers(self, value: Value) -> list[Node]:
        """The nodes that read a value. Their `inputs` may be out of date."""
        editor = self.builder.editor
        return [editor.peek(reader) for reader in editor.readers(value.tensor)]

    def is_output(self, value: Value) -> bool:
        return self.builder.editor.is_output(value.tensor)

    def other_use(self, value: Value, *inside: Value) -> str | None:
        """Why a value must exist even if this node and those `inside` stop reading it, if so."""
        editor = self.builder.editor
        if self.is_output(value):
            return f"{value.name} is an output"
        own = {self.tensor.node, *(item.tensor.node for item in inside)}
        for reader in editor.readers(value.tensor):
            if reader not in own:
                return f"{value.name} is also read by {editor.peek(reader).name}"
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """A named function that is tried on nodes with one of the `roots` ops, or on all if none."""

    function: Callable[[Match], Outcome]
    roots: tuple[Op, ...]
    pass_name: str
    example: Callable[..., Any] | None = None  # a NumPy function on which the rule fires

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    def __repr__(self) -> str:
        return f"rule {self.name}: {self.doc}".rstrip(": ")


def rule(
    *roots: Op, pass_name: str | None = None, example: Callable[..., Any] | None = None
) -> Callable[[Callable[[Match], Outcome]], Rule]:
    """Make a function into a rule. Without `pass_name` it is a pass of its own."""
    for root in roots:
        if not isinstance(root, Op):
            raise Error(f"A rule's roots are ops, as in @rule(ops.Mul), and {root!r} is not one")
    return lambda function: Rule(function, roots, pass_name or function.__name__, example)


@dataclass(frozen=True)
class Pass:
    """Rules that are applied together until none of them changes anything."""

    name: str
    summary: str
    rules: tuple[Rule, ...]
