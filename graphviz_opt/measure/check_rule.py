"""Is this rewrite legal? Tries one rule over many shapes, dtypes and special values."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, cycle
from textwrap import indent
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.frontend import trace
from graphviz_opt.ir import Error, Graph, Spec
from graphviz_opt.ir.dims import Shape
from graphviz_opt.ir.errors import counted, listing
from graphviz_opt.ir.spec import FLOAT32, FLOATS
from graphviz_opt.passes import DEFAULT_PIPELINE, PASSES
from graphviz_opt.rewrite import PERMISSIONS, Pass, Result, Rule, granted, run_passes
from graphviz_opt.rewrite.rule import Example

from .inputs import by_name
from .numerics.counterexample import Counterexample, smallest_counterexample
from .numerics.judge import CANNOT_RUN, Baseline, Standard, Trial, ordinary_trial
from .numerics.probes import edge_case_probes, resized_probes
from .numerics.running import Arrays, Runner, is_arithmetic, is_sum
from .results import Displayable, document

_SHAPES: tuple[Shape, ...] = ((3, 4), (4, 4), (), (5,), (2, 3, 4), (1, 1), (0, 3), ("n", 4), (257,))
_BROADCASTS: tuple[tuple[Shape, ...], ...] = (((3, 4), (4,)), ((3, 1), (1, 4)), ((), (3, 4)))
_OTHER_DTYPES = ("float16", "float64", "int32", "bool")
_EVERYTHING = frozenset(PERMISSIONS)


@dataclass(frozen=True, eq=False, repr=False)
class RuleCheck(Displayable):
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
    extra, report = granted(level, allow), RuleCheck(rule.name)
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
    names = tuple(n for n in PERMISSIONS if n in granted or n in report.permissions)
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
        *edge_case_probes(baseline.graph, ordinary.inputs),
        *resized_probes(baseline.graph, case.given, {}),
    ]
    yield from filter(None, map(baseline.trial, probes))


def _standard(result: Result, granted: frozenset[str]) -> Standard:
    may_round = not granted.isdisjoint({"rounding", "reassociate"})
    graphs = (result.original, result.graph)
    same_bits = not may_round and not any(map(_sums_in_any_order, graphs))
    noisy = is_arithmetic if "reassociate" in granted else is_sum
    return Standard(same_bits, granted, noisy)


def _sums_in_any_order(graph: Graph) -> bool:
    """The order of a reduction or a product depends on the layout, even in NumPy."""
    used = {node.op for node in graph.all_nodes()}
    return any(op.combines_elements or op.is_library or op is ops.Opaque for op in used)


def _advice(
    result: Result, granted: frozenset[str], ordinary: Trial, case: Case, runner: Runner
) -> str | None:
    """Names the fewest further permissions under which this graph would pass."""
    others = [name for name in PERMISSIONS if name not in granted]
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


@dataclass(frozen=True)
class Case:
    graph: Graph
    given: Arrays = field(default_factory=dict)

    def __str__(self) -> str:
        return ", ".join(f"{node.name}: {node.outputs[0].spec}" for node in self.graph.inputs)


def cases_of(example: Example, args: Sequence[Any] = ()) -> Iterator[Case]:
    """The example as given, and then each variation that can be traced."""
    if isinstance(example, np.ufunc):
        example = _as_function(example)
    if not isinstance(example, Graph) and not inspect.signature(example).parameters:
        example = example()
        if not isinstance(example, Graph):
            raise Error("An example takes arrays, as lambda x: x * 2 does, or it returns a graph")
    if isinstance(example, Graph):
        yield Case(example, by_name(example, args or None))
        return
    parameters = inspect.signature(example).parameters.values()
    template = args or [
        p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.KEYWORD_ONLY)
    ]
    free = any(item is inspect.Parameter.empty for item in template)
    seen: set[str] = set()
    if not free:
        graph = trace(example, *template)
        case = Case(graph, by_name(graph, tuple(template)))
        seen.add(str(case))
        yield case
    failures: list[Exception] = []
    for case in _traced(example, _variations(template, free or bool(args)), failures):
        if str(case) not in seen:
            seen.add(str(case))
            yield case
    if not seen:
        raise Error(f"The example cannot be traced, so give it arguments: {failures[0]}")


def _as_function(ufunc: np.ufunc) -> Callable[..., Any]:
    return (lambda x: ufunc(x)) if ufunc.nin == 1 else lambda x, y: ufunc(x, y)


def _traced(
    example: Callable[..., Any], variations: Iterable[list[Any]], failures: list[Exception]
) -> Iterator[Case]:
    for arguments in variations:
        try:
            graph = trace(example, *arguments)
        except (Error, ValueError, TypeError, IndexError, ArithmeticError) as error:
            failures.append(error)
        else:
            yield Case(graph)


def _variations(template: Sequence[Any], vary_shapes: bool) -> Iterator[list[Any]]:
    def arguments(dtype: Any, shapes: Sequence[Shape] = ()) -> list[Any]:
        """A free parameter or a float array takes the dtype, and the next shape if there is one."""
        remaining, varied = cycle(shapes), []
        for item in template:
            if item is inspect.Parameter.empty:
                item = Spec(next(remaining, _SHAPES[0]), dtype)
            elif isinstance(item, Spec | np.ndarray):
                varies = item.dtype in FLOATS
                item = Spec(next(remaining, item.shape), dtype if varies else item.dtype)
            varied.append(item)
        return varied

    yield arguments(FLOAT32)
    if vary_shapes:
        yield from (arguments(FLOAT32, [shape]) for shape in _SHAPES)
        yield from (arguments(FLOAT32, shapes) for shapes in _BROADCASTS)
    for dtype in _OTHER_DTYPES:
        yield arguments(dtype)
        if vary_shapes:
            yield from (arguments(dtype, [shape]) for shape in ((4, 4), _SHAPES[-1]))


def applied(rule: Rule, graph: Graph) -> Result | None:
    """The rule's own steps, under the fewest permissions that allow them. None if it has none.

    Where the rule does not match the graph as written, the built-in passes may prepare the way.
    """
    result = alone(rule, graph, _EVERYTHING)
    if not result.steps:
        prepared = _prepared(rule, graph)
        if prepared is None or not (result := alone(rule, prepared, _EVERYTHING)).steps:
            return None
    for name in reversed(PERMISSIONS):
        stricter = alone(rule, result.original, result.permissions - {name})
        if len(stricter.steps) == len(result.steps):
            result = stricter
    return result


def alone(rule: Rule, graph: Graph, permissions: frozenset[str] = _EVERYTHING) -> Result:
    result = _run(graph, [Pass(rule.pass_name, rule.doc, (rule,))], permissions)
    if result.passes[0].warning:
        raise Error(f"The rule {rule.name} never stops: it matches what it has just made")
    return result


def _prepared(rule: Rule, graph: Graph) -> Graph | None:
    """The graph in the default pipeline just before the rule would first rewrite it."""
    own = Pass(rule.pass_name, rule.doc, (rule,))
    pipeline = [item for name in DEFAULT_PIPELINE for item in (PASSES[name], own)]
    result = _run(graph, pipeline, _EVERYTHING)
    for run in result.passes:
        steps = result.steps[run.start : run.stop] if rule in run.definition.rules else []
        for step in steps:
            if step.rule == rule.name:
                return result.graph_at(step.index)
    return None


def _run(graph: Graph, passes: list[Pass], permissions: frozenset[str]) -> Result:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The pass .* was stopped")
        return Result(graph, *run_passes(graph, passes, permissions), "exact", permissions)
