"""What a rule is, what it is given, and what it may answer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Editor, Error, Graph, Node, Op, Spec, Tensor, Value
from graphviz_opt.ir.aliasing import Aliases
from graphviz_opt.ir.errors import counted, listing, unknown_name
from graphviz_opt.ir.graph import Order
from graphviz_opt.ir.spec import Array

from .cliffs import Fate
from .levels import PERMISSIONS
from .scratch import Scratch
from .term import Term, op_of_ufunc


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

    def tensors_read(self, new: Mapping[int, Node]) -> list[Tensor]:
        """The replacements themselves, and all that the `new` nodes behind them read."""
        operands = (tensor for node in new.values() for tensor in node.inputs)
        return [*self.replacements.values(), *operands]


Outcome = Rewrite | Refused | None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Match(Term):
    """The node that a rule is tried on. As a value, it is that node's first output."""

    builder: Scratch

    @property
    def name(self) -> str:
        """The node's name, which in a model file may differ from that of its output."""
        return self.graph.peek(self.tensor.node).name

    @property
    def graph(self) -> Editor:
        """The graph as it stands, by node id. A rule only reads it."""
        return self.builder.editor

    @property
    def aliases(self) -> Aliases:
        """What shares memory with what, and who writes to it."""
        return self.builder.aliases

    @property
    def memo(self) -> dict[Any, Any]:
        """For rules to keep notes in during one pass."""
        return self.builder.memo

    def value(self, tensor: Tensor) -> Value:
        """Any tensor of the graph, as a value to build on."""
        return Term(self.builder, tensor)

    def new_constant(self, array: Array) -> Value:
        """A constant that takes over the array, with the array's own shape and dtype."""
        return self.builder.constant(array)

    def build(
        self,
        op: Op,
        operands: Iterable[Value],
        attrs: Mapping[str, Any],
        specs: Sequence[Spec] | None = None,
    ) -> tuple[Value, ...]:
        """All the outputs of a new node, whose types are inferred unless they are given."""
        return self.builder.emit(op, operands, attrs, specs=specs)

    def refuse(self, reason: str) -> Refused:
        """The pattern is there, but the rewrite would be wrong or useless."""
        return Refused(reason)

    def allows(self, *permissions: str) -> bool:
        for name in permissions:
            if name not in PERMISSIONS:
                raise unknown_name("permission", name, PERMISSIONS)
        return self.builder.permissions.issuperset(permissions)

    def needs(
        self, *permissions: str, because: str = "", keeps_signs: bool = False
    ) -> Refused | None:
        """A refusal if a permission is missing. `because` gives a value that would change.

        "rounding" is not enough on the way to a cliff, such as a floor. With `keeps_signs` the rule
        promises that zeros and signs stay, so a root or a test for zero is no cliff.
        """
        missing = tuple(name for name in permissions if not self.allows(name))
        if not missing:
            return self._on_a_cliff(keeps_signs) if "rounding" in permissions else None
        wanted = f"the {listing(missing)} permission{'s' * (len(missing) > 1)}"
        because = because or listing(PERMISSIONS[name] for name in missing)
        return Refused(f"Rewriting {self.name} needs {wanted}: {because}", missing)

    def _on_a_cliff(self, keeps_signs: bool) -> Refused | None:
        if self.allows("reassociate"):
            return None
        cliff = self.builder.cliffs.after(
            self.tensor, Fate.RELATIVE if keeps_signs else Fate.ABSOLUTE
        )
        if cliff is None:
            return None
        because = (
            f"{cliff.name} could turn a last-bit difference into a whole one, as floor(41/41) is 1"
            " but floor(41*(1/41)) is 0 in float32"
        )
        return self.needs("reassociate", because=because)

    def rewrite(
        self,
        replacement: Value | Sequence[Value] | float | Array,
        reason: str = "",
        after: Iterable[Value] = (),
        writes_checked: bool = False,
    ) -> Rewrite:
        """Replace the node's outputs. The values in `after` become control inputs.

        A number or an array stands for a constant with the node's shape and dtype.
        """
        if isinstance(replacement, int | float | np.generic | np.ndarray):
            replacement = self._as_constant(replacement)
        values = [replacement] if isinstance(replacement, Value) else replacement
        node = self.node
        if not isinstance(values, Sequence) or not all(
            isinstance(value, Value) and value.builder is self.builder for value in values
        ):
            raise Error(
                "a replacement is a number, an array or a value built from the node's inputs, and"
                f" not {replacement!r}"
            )
        if len(values) != len(node.outputs):
            raise Error(
                f"{node.name} has {counted(len(node.outputs), 'output')}, not {len(values)}"
            )
        self.builder.proposed = True
        return Rewrite(
            {old: new.tensor for old, new in zip(node.outputs, values, strict=True)},
            reason,
            (*node.control, *(value.tensor.node for value in after)),
            writes_checked=writes_checked,
        )

    def rewrite_group(
        self,
        replacements: Mapping[Tensor, Value],
        reason: str,
        nodes: Iterable[int] = (),
        before: Order | None = None,
        control: Iterable[int] | None = None,
        writes_checked: bool = False,
    ) -> Rewrite:
        """Replace this node and other `nodes`, giving a value for each result that is still read.

        The new nodes go just `before` an order, and wait for `control`, if not as this one does.
        """
        self.builder.proposed = True
        tensors = {old: new.tensor for old, new in replacements.items()}
        waits = None if control is None else tuple(control)
        return Rewrite(tensors, reason, waits, tuple(nodes), before, writes_checked)

    def _as_constant(self, content: Any) -> Value:
        array = np.array(content, self.dtype)
        if array.dtype.kind != "f" and not np.array_equal(array, content):
            raise Error(f"{self.name} is {self.dtype}, which cannot hold {content}")
        if self.spec.is_static:
            return self.builder.constant(np.broadcast_to(array, self.spec.sizes))
        alike = [x for x in self.inputs if x.shape is not None and x.shape == self.shape]
        if array.ndim or not alike:
            raise Error(f"{self.name} is {self.spec}, so it has no fixed shape for a constant")
        return ops.FullLike(alike[0], value=array.item(), dtype=array.dtype)

    def readers(self, value: Value) -> list[Node]:
        """The nodes that read a value. Their `inputs` may be out of date."""
        editor = self.graph
        return [editor.peek(reader) for reader in editor.readers(value.tensor)]

    def is_output(self, value: Value) -> bool:
        return self.graph.is_output(value.tensor)

    def other_use(self, value: Value, *inside: Value) -> str | None:
        """Why a value must exist even if this node and those `inside` stop reading it, if so."""
        editor = self.graph
        if self.is_output(value):
            return f"{value.name} is an output"
        own = {self.tensor.node, *(item.tensor.node for item in inside)}
        for reader in editor.readers(value.tensor):
            if reader not in own:
                return f"{value.name} is also read by {editor.peek(reader).name}"
        return None


RuleFunction = Callable[[Match], Outcome]
Example = Callable[..., Any] | Graph


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """A named function that is tried on nodes with one of the `roots` ops, or on all if none."""

    function: RuleFunction
    roots: tuple[Op, ...]
    pass_name: str
    example: Example | None = None  # a NumPy function or a graph on which the rule fires

    @property
    def name(self) -> str:
        return _name_of(self.function)

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    def __repr__(self) -> str:
        return f"rule {self.name}: {self.doc}".rstrip(": ")


@overload
def rule(
    *roots: Op | str | np.ufunc, pass_name: str | None = None, example: Example | None = None
) -> Callable[[RuleFunction], Rule]: ...
@overload
def rule(function: RuleFunction, /) -> Rule: ...
def rule(*roots: Any, pass_name: str | None = None, example: Example | None = None) -> Any:
    """Make a function into a rule, which is tried on every node that has one of these ops.

    The function takes the node, and returns None, `node.refuse(reason)` or
    `node.rewrite(replacement, reason)`. Without `pass_name` the rule is a pass of its own.
    `example` is a NumPy function on which it fires, for `check_rule`.
    """
    if len(roots) == 1 and inspect.isfunction(roots[0]) and not _is_library_function(roots[0]):
        return rule(pass_name=pass_name, example=example)(roots[0])  # a bare @rule
    if pass_name is not None and not (isinstance(pass_name, str) and pass_name):
        raise Error(f"pass_name is the name of a pass, not {pass_name!r}")
    if not (example is None or callable(example) or isinstance(example, Graph)):
        raise Error(f"An example is a function, such as lambda x: x * 2, not {example!r}")
    root_ops = tuple(map(_as_op, roots))

    def decorate(function: RuleFunction) -> Rule:
        try:
            inspect.signature(function).bind(None)
        except (TypeError, ValueError):
            raise Error(
                f"The rule {_name_of(function)} must be a function of one argument, the node. Its"
                " operands are node.inputs"
            ) from None
        return Rule(function, root_ops, pass_name or _name_of(function), example)

    return decorate


def _name_of(function: Any) -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return str(name).strip("<>")


def _is_library_function(function: Any) -> bool:
    """`rule(nn.relu)` is a mistaken root, not a rule."""
    return str(function.__module__).startswith(("numpy", "graphviz_opt.nn"))


def _as_op(root: Any) -> Op:
    if isinstance(root, Op):
        return root
    if isinstance(root, str):
        if root not in Op.registry:
            raise unknown_name("op", root, Op.registry)
        return Op.registry[root]
    if isinstance(root, np.ufunc) and (op := op_of_ufunc(root)):
        return op
    raise Error(f"A rule's roots are ops, as in @rule(ops.Add, ops.Mul), and {root!r} is not one")


@dataclass(frozen=True)
class Pass:
    """Rules that are applied together until none of them changes anything."""

    name: str
    summary: str
    rules: tuple[Rule, ...]
