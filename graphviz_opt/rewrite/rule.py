"""What a rule and a pass are."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from graphviz_opt.ir import Error, Graph, Op
from graphviz_opt.ir.errors import unknown_name

from .match import Match, Outcome, op_of_ufunc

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
