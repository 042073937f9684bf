"""The record of an optimization: every step and refusal, the graph at any point, and why not."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import FrameType
from typing import Any

import numpy as np

from graphviz_opt.ir import Editor, Error, Graph, Node, Patch
from graphviz_opt.ir.errors import counted, listing, unknown_name

from .commit import attempt
from .match import Refused, Scratch
from .rule import Pass, Rule

_REASONS_SHOWN = 4


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One application of one rule. `index` is its position in `Result.steps`."""

    index: int
    rule: str
    pass_name: str
    node: str
    explanation: str | Callable[[], str]
    patch: Patch

    @cached_property
    def reason(self) -> str:
        return self.explanation if isinstance(self.explanation, str) else self.explanation()

    def __repr__(self) -> str:
        return f"Step {self.index + 1} ({self.pass_name}: {self.rule}): {self.reason}"


@dataclass(frozen=True, repr=False)
class Refusal:
    """A rule whose pattern was there, and why it left the node alone."""

    rule: str
    pass_name: str
    node: str
    reason: str
    missing: tuple[str, ...] = ()  # the permissions that would have allowed it

    def __repr__(self) -> str:
        return f"Refused ({self.pass_name}: {self.rule}): {self.reason}"


@dataclass(frozen=True)
class PassRun:
    """One run of a pass. It made the steps from `start` up to, but not including, `stop`."""

    definition: Pass
    start: int
    stop: int
    refusals: tuple[Refusal, ...]
    warning: str | None = None  # set if its rules never settled

    @property
    def name(self) -> str:
        return self.definition.name


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `optimize` returns."""

    original: Graph
    graph: Graph
    steps: list[Step]
    passes: tuple[PassRun, ...]
    level: str
    permissions: frozenset[str]
    user_rules: tuple[Rule, ...] = field(default=())

    @property
    def refusals(self) -> list[Refusal]:
        """The refusals of each pass as it ended. For a pass that ran twice, the second run's."""
        last_runs = {run.name: run for run in self.passes}
        return [refusal for run in last_runs.values() for refusal in run.refusals]

    def graph_at(self, step: Step | int) -> Graph:
        """The graph just after a step. A number counts steps, so 0 is the original graph."""
        if isinstance(step, Step) and not any(step is own for own in self.steps):
            raise Error(f"This step belongs to another result: {step}")
        count = step.index + 1 if isinstance(step, Step) else step
        graphs = len(self.steps) + 1
        if not isinstance(count, int | np.integer) or not -graphs <= count < graphs:
            raise Error(f"There are {len(self.steps)} steps, so there is no graph at {step!r}")
        editor = Editor(self.original)
        for earlier in self.steps[: count % graphs]:
            editor.apply(earlier.patch)
        return editor.graph()

    def replay(self) -> Iterator[Editor]:
        """One editor, yielded at the start and again after each step. It reruns no rule."""
        editor = Editor(self.original)
        yield editor
        for step in self.steps:
            editor.apply(step.patch)
            yield editor

    def why_not(self, rule: Rule | str, node: Node | str) -> str:
        """Why a rule did not rewrite a node, or that it did."""
        return why_not(self, rule, node)

    def __repr__(self) -> str:
        before, after = len(self.original.unfolded), len(self.graph.unfolded)
        lines = [f"{self.original.name} at level {self.level}: {before} nodes became {after}"]
        for run in self.passes:
            count = run.stop - run.start
            if count or run.refusals:
                refused = f", {len(run.refusals)} refused" if run.refusals else ""
                lines.append(f"  {run.name}: {counted(count, 'step')}{refused}")
            reasons = [step.reason for step in self.steps[run.start : run.stop]]
            reasons += [f"Refused: {refusal.reason}" for refusal in run.refusals]
            lines += [f"    {reason}" for reason in reasons[:_REASONS_SHOWN]]
            if len(reasons) > _REASONS_SHOWN:
                lines.append(f"    ... and {len(reasons) - _REASONS_SHOWN} more")
            if run.warning:
                lines.append(f"    {run.warning}")
        return "\n".join(lines)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from graphviz_opt.views import display

        return display.bundle(self)


def why_not(result: Result, rule: Rule | str, node: Node | str) -> str:
    rule_name = rule.name if isinstance(rule, Rule) else rule
    name = node.name if isinstance(node, Node) else node
    if not isinstance(rule_name, str) or not isinstance(name, str):
        raise Error(f"why_not takes a rule and a node, or their names, not {rule!r} and {node!r}")
    if name in result.original:
        name = result.original[name].name  # a tensor's name stands for the node that makes it
    for step in result.steps:
        if (step.rule, step.node) == (rule_name, name):
            return f"{rule_name} did rewrite {name}, at step {step.index + 1}: {step.reason}"
    for refusal in result.refusals:
        if (refusal.rule, refusal.node) == (rule_name, name):
            return refusal.reason
    ran = {item.name: (item, run) for run in result.passes for item in run.definition.rules}
    if rule_name not in ran:
        if isinstance(rule, Rule):
            return f"{rule_name} never ran: {_why_absent(result, rule)}."
        for run in result.passes:
            if run.name == rule_name and run.definition.rules:
                return _why_not_pass(result, run.definition, name)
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


def _why_absent(result: Result, rule: Rule) -> str:
    if any(run.name == rule.pass_name for run in result.passes):
        return f"the pass {rule.pass_name} ran without it, because it was not among the rules given"
    return f"its pass, {rule.pass_name}, was not in the pipeline"


def _why_not_pass(result: Result, definition: Pass, name: str) -> str:
    """What the pass did or refused to do, or else what each rule that fits has to say."""
    records: list[Step | Refusal] = [*result.steps, *result.refusals]
    for record in records:
        if (record.pass_name, record.node) == (definition.name, name):
            return why_not(result, record.rule, name)
    op = result.original[name].op if name in result.original else None
    fitting = [item for item in definition.rules if op in item.roots or not item.roots]
    answers = (why_not(result, item, name) for item in fitting or definition.rules[:1])
    return " ".join(dict.fromkeys(answers))


def _retry(rule: Rule, node: Node, scratch: Scratch) -> str:
    if rule.roots and node.op not in rule.roots:
        roots = listing(rule.roots, 8).replace(" and ", " or ")
        return f"{rule.name} starts from {roots}, and the op of {node.name} is {node.op}."
    outcome = attempt(rule, node, scratch)
    if isinstance(outcome, Refused):
        return outcome.reason
    if outcome is not None:
        return f"{rule.name} would rewrite {node.name} now, but its pass had ended."
    reached = [*scratch.looked_through.values()] or [node]
    last = next((item for item in reversed(reached) if item.inputs), node)
    operands = listing(f"{item} ({scratch.op_of(item.node)})" for item in last.inputs)
    return (
        f"{rule.name} found no match: it stopped at {last.name}, which reads"
        f" {operands or 'nothing'}{_line_of_return(rule, node, scratch)}."
    )


def _line_of_return(rule: Rule, node: Node, scratch: Scratch) -> str:
    """Runs the rule once more, to see which of its lines gave up."""
    code, lines = getattr(rule.function, "__code__", None), []

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and frame.f_code is code:
            lines.append(frame.f_lineno)

    if code is None or sys.getprofile() is not None:
        return ""
    sys.setprofile(watch)
    try:
        attempt(rule, node, scratch)
    finally:
        sys.setprofile(None)
    # A bare `return None` says nothing, but the condition above it does.
    for number in (lines[-1], lines[-1] - 1):
        text = linecache.getline(code.co_filename, number).strip()
        if text.startswith(("if ", "elif ")):
            return f", at the rule's line `{text.removesuffix(':')}`"
    return ""
