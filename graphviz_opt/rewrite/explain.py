"""Answers "why did this rule not rewrite that node?" by trying it again where it ran."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphviz_opt.ir import Editor, Node
from graphviz_opt.ir.errors import listing, unknown_name

from .attempt import attempt
from .rule import Refused, Rule
from .scratch import Scratch

if TYPE_CHECKING:
    from .history import Result


def why_not(result: Result, rule: Rule | str, node: Node | str) -> str:
    rule_name = rule.name if isinstance(rule, Rule) else rule
    name = node.name if isinstance(node, Node) else node
    for step in result.steps:
        if (step.rule, step.node) == (rule_name, name):
            return f"{rule_name} did rewrite {name}, at step {step.index + 1}: {step.reason}"
    for refusal in result.refusals:
        if (refusal.rule, refusal.node) == (rule_name, name):
            return refusal.reason
    ran = {item.name: (item, run) for run in result.passes for item in run.definition.rules}
    if rule_name not in ran:
        if isinstance(rule, Rule):
            return f"{rule_name} never ran: its pass, {rule.pass_name}, was not in the pipeline."
        raise unknown_name("rule among those that ran", rule_name, ran)
    found, run = ran[rule_name]
    graph = result.graph_at(run.stop)
    if name in graph:
        return _retry(found, graph[name], Scratch(Editor(graph), result.permissions))
    for step in result.steps:
        if any(gone.name == name for gone in step.patch.removed) and step.index < run.stop:
            return f"{name} was already gone: {step.rule} removed it at step {step.index + 1}."
        if any(made.name == name for made in step.patch.added) and step.index >= run.stop:
            return f"{name} did not exist yet: {step.rule} made it at step {step.index + 1}."
    raise unknown_name("node", name, (item.name for item in result.original.nodes))


def _retry(rule: Rule, node: Node, scratch: Scratch) -> str:
    if rule.roots and node.definition not in rule.roots:
        roots = listing(rule.roots, 8).replace(" and ", " or ")
        return f"{rule.name} starts from a {roots} node, and {node.name} is a {node.op}."
    outcome = attempt(rule, node, scratch)
    if isinstance(outcome, Refused):
        return outcome.reason
    if outcome is not None:
        return f"{rule.name} would rewrite {node.name}, but its pass ended first."
    reached = [*scratch.looked_through.values()] or [node]
    last = next((item for item in reversed(reached) if item.inputs), node)
    operands = listing(f"{item} ({scratch.op_of(item.node)})" for item in last.inputs)
    return f"{rule.name} found no match: it stopped at {last.name}, which reads {operands or 'nothing'}."
