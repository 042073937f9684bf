"""Is this rewrite legal? Tries one rule over many shapes, dtypes and special values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from textwrap import indent
from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.errors import counted, listing
from graphviz_opt.rewrite import Result, Rule, levels
from graphviz_opt.rewrite.rule import Example

from .numerics import shaking
from .numerics.cases import Case, alone, applied, cases_of
from .numerics.counterexample import Counterexample, smallest_counterexample
from .numerics.given import ordinary_trial
from .numerics.judge import CANNOT_RUN, Baseline, Standard, Trial
from .numerics.plain import document
from .numerics.probes import awkward_probes, resized_probes
from .numerics.running import Runner


@dataclass(frozen=True, eq=False, repr=False)
class RuleCheck:
    """What `check_rule` returns. A case is one set of input values for one traced graph."""

    rule: str
    cases: int = 0  # that the rule survived
    graphs: int = 0  # variations of the example on which it fired
    permissions: tuple[str, ...] = ()  # that it asked for or was given
    problem: str | None = None
    counterexample: Counterexample | None = None
    advice: str | None = None  # the permission that would make it legal, if one would
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.problem is None

    def __bool__(self) -> bool:
        return self.ok

    @property
    def summary(self) -> str:
        if not self.ok:
            return f"Not ok: {self.rule} is not a legal rewrite. {self.problem}"
        terms = f"given {listing(self.permissions)}" if self.permissions else "with no permission"
        graphs = counted(self.graphs, "graph")
        return f"Ok: {self.rule} survived {self.cases} cases on {graphs}, {terms}."

    def to_json(self) -> dict[str, Any]:
        return document("check_rule", ok=self.ok, summary=self.summary, **vars(self))

    def __repr__(self) -> str:
        lines = [self.summary]
        if self.counterexample:
            lines += ["The smallest input found:", indent(self.counterexample.text, "  ")]
        lines += [self.advice] if self.advice else []
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from graphviz_opt.views import display

        return display.rule_check_bundle(self)


def check_rule(
    rule: Rule,
    example: Example | None = None,
    *args: Any,
    level: str = "exact",
    allow: Iterable[str] = (),
) -> RuleCheck:
    """Look for inputs on which a rule changes the result by more than its permissions excuse.

    `example` is a NumPy function, or a graph, on which the rule fires: by default the rule's own.
    `args` are arguments to start from. The rule is granted whatever it asks for with
    `node.needs`, and `level` and `allow` excuse more.
    """
    if not isinstance(rule, Rule):
        raise Error(f"check_rule takes a rule, not {rule!r}: decorate it with @rule(...)")
    example = rule.example if example is None else example
    if not (callable(example) or isinstance(example, Graph)):
        raise Error(
            f"check_rule needs a NumPy function on which {rule.name} fires, as in"
            f" check_rule({rule.name}, lambda x: x * 2)"
        )
    extra, report = levels.permissions(level, allow), RuleCheck(rule.name)
    cases = list(cases_of(example, args))
    for case in cases:
        try:
            result = applied(rule, case.graph)
        except Error as error:
            if not report.graphs:
                raise
            return replace(report, problem=f"On {case}: {error}")
        report = report if result is None else _tried(report, case, result, extra)
        if not report.ok:
            return report
    if not report.graphs:
        raise _never_fired(rule, cases[0])
    return report


def _tried(report: RuleCheck, case: Case, result: Result, extra: frozenset[str]) -> RuleCheck:
    granted = result.permissions | extra
    baseline = Baseline(Runner(result.original), _standard(result, granted))
    try:
        ordinary, _ = ordinary_trial(baseline, case.given, {})
    except CANNOT_RUN:
        if not report.graphs:
            raise
        return report  # a variation may be one that NumPy rejects
    names = tuple(n for n in levels.PERMISSIONS if n in granted or n in report.permissions)
    report = replace(report, graphs=report.graphs + 1, permissions=names)
    # The first step is checked by itself as well, since two wrong steps may cancel.
    runners = [Runner(result.graph_at(count)) for count in sorted({1, len(result.steps)})]
    for trial in _trials(ordinary, case):
        for runner in runners:
            for finding in trial.examine(runner)[1]:
                text = f"With {trial.probe.description} for {case}, {finding.text}"
                if finding.excuse is None:
                    return replace(
                        report,
                        problem=f"{text}.",
                        counterexample=smallest_counterexample(trial, runner),
                        advice=_advice(result, granted, ordinary, case, runner),
                    )
                if not any(finding.excuse in warning for warning in report.warnings):
                    warning = f"{text}, but {finding.excuse}."
                    report = replace(report, warnings=(*report.warnings, warning))
        report = replace(report, cases=report.cases + 1)
    return report


def _trials(ordinary: Trial, case: Case) -> Iterator[Trial]:
    baseline = ordinary.baseline
    yield ordinary
    probes = [
        *awkward_probes(baseline.graph, ordinary.inputs),
        *resized_probes(baseline.graph, case.given, {}),
    ]
    yield from filter(None, map(baseline.trial, probes))


def _standard(result: Result, granted: frozenset[str]) -> Standard:
    may_round = not granted.isdisjoint({"rounding", "reassociate"})
    graphs = (result.original, result.graph)
    same_bits = not may_round and not any(map(_sums_in_any_order, graphs))
    noisy = shaking.all_arithmetic if "reassociate" in granted else shaking.sums
    return Standard(same_bits, granted, noisy)


def _sums_in_any_order(graph: Graph) -> bool:
    """The order of a reduction or a product depends on the layout, even in NumPy."""
    used = {node.op for node in graph.all_nodes()}
    return any(op.combines_elements or op.is_library or op is ops.Opaque for op in used)


def _advice(
    result: Result, granted: frozenset[str], ordinary: Trial, case: Case, runner: Runner
) -> str | None:
    """Names the fewest further permissions under which this graph would pass."""
    others = [name for name in levels.PERMISSIONS if name not in granted]
    for names in (c for size in range(len(others)) for c in combinations(others, size + 1)):
        lenient = Baseline(ordinary.baseline.runner, _standard(result, granted.union(names)))
        if not any(trial.fault(runner) for trial in _trials(Trial(lenient, ordinary.probe), case)):
            return (
                f"It would pass this case given {listing(names)}. To ask, add:\n"
                f"  if refusal := node.needs({', '.join(map(repr, names))}): return refusal"
            )
    return None


def _never_fired(rule: Rule, case: Case) -> Error:
    result = alone(rule, case.graph)
    tried = [n for n in case.graph.nodes if n.inputs and (n.op in rule.roots or not rule.roots)]
    why = (
        result.why_not(rule, tried[-1])
        if tried
        else f"It starts from {listing(rule.roots)}, and the example has no such node."
    )
    return Error(f"The rule {rule.name} never fires on the example. {why}\n{case.graph!r}")
