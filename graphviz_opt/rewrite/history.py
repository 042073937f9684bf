"""The record of an optimization: every step, every refusal, and the graph at any point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphviz_opt.ir import Editor, Error, Graph, Node, Patch
from graphviz_opt.ir.errors import counted

from .explain import why_not
from .rule import Pass, Rule

_REASONS_SHOWN = 4


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One application of one rule. `index` is its position in `Result.steps`."""

    index: int
    rule: str
    pass_name: str
    node: str
    reason: str
    patch: Patch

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
        before, after = len(self.original.nodes), len(self.graph.nodes)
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
