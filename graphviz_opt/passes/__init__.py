"""The built-in passes, a file for each, and the order in which they run."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.rewrite import Pass, Result, Rule, granted, run_passes

from . import (
    activation_recognition,
    affine_chains,
    arithmetic,
    attention_recognition,
    broadcast_gradients,
    channel_layout,
    common_subexpressions,
    constant_folding,
    control_flow,
    convolution_fusion,
    copy_elision,
    data_movement,
    force_identity,
    layer_recognition,
    loop_fusion,
    matmul_fusion,
    neutral_elements,
    prune,
    reciprocal,
    rematerialization,
    shape_folding,
    weight_folding,
    winograd,
)


def _pass_in(module: ModuleType) -> Pass:
    """A pass is a module: its name, the first line of its docstring, and its rules in order."""
    name = module.__name__.rpartition(".")[2]
    found = [item for item in vars(module).values() if isinstance(item, Rule)]
    rules = tuple(item for item in found if item.pass_name == name)
    return Pass(name, (module.__doc__ or name).splitlines()[0], rules)


_IN_ORDER = (
    broadcast_gradients,
    constant_folding,
    shape_folding,
    neutral_elements,
    copy_elision,
    reciprocal,
    control_flow,
    constant_folding,
    common_subexpressions,
    prune,
    # From here on no Identity, duplicate or unread node hides a pattern.
    data_movement,
    layer_recognition,
    activation_recognition,
    attention_recognition,
    arithmetic,
    affine_chains,
    weight_folding,
    convolution_fusion,
    winograd,
    channel_layout,
    matmul_fusion,
    rematerialization,
    loop_fusion,
)
DEFAULT_PIPELINE = tuple(_pass_in(module).name for module in _IN_ORDER)
PASSES = {item.name: item for item in map(_pass_in, (*_IN_ORDER, force_identity))}


def optimize(
    graph: Graph,
    level: str = "default",
    passes: Iterable[str] | None = None,
    allow: Iterable[str] = (),
    rules: Iterable[Rule] = (),
) -> Result:
    """Rewrite a graph, and record every step and refusal. The graph itself is left untouched.

    `passes` names the passes to run, in order. Each of `rules` joins the pass that its
    `pass_name` names. A new pass that `passes` does not mention runs first.
    """
    if not isinstance(graph, Graph):
        raise Error(f"optimize takes a graph from trace or load, not a {type(graph).__name__}")
    permissions = granted(level, _listed(allow, "allow"))
    rules = _listed(rules, "rules")
    available = _with_rules(rules)
    names = DEFAULT_PIPELINE if passes is None else _listed(passes, "passes")
    for name in names:
        if not isinstance(name, str) or name not in available:
            raise unknown_name("pass", name, available)
    pipeline = [available[name] for name in names]
    for name in reversed(dict.fromkeys(item.pass_name for item in rules)):
        if name not in names:
            own = tuple(item for item in rules if item.pass_name == name)
            pipeline.insert(0, Pass(name, available[name].summary, own))
    return Result(graph, *run_passes(graph, pipeline, permissions), level, permissions, rules)


def _listed(items: Any, what: str) -> tuple[Any, ...]:
    if isinstance(items, str | Rule):
        return (items,)
    if not isinstance(items, Iterable):
        raise Error(f"{what} must be a list, not {items!r}")
    return tuple(items)


def _with_rules(rules: Iterable[Rule]) -> dict[str, Pass]:
    available = dict(PASSES)
    for item in rules:
        if not isinstance(item, Rule):
            raise Error(f"{item!r} is not a rule: decorate it with @rule(...)")
        summary = item.doc.partition("\n")[0] or "A rule of your own."
        joined = available.get(item.pass_name, Pass(item.pass_name, summary, ()))
        available[joined.name] = Pass(joined.name, joined.summary, (*joined.rules, item))
    return available
