"""The graphs that a rule is tried on: its example, traced with many shapes and dtypes."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import numpy as np

from graphviz_opt.frontend import trace
from graphviz_opt.ir import Error, Graph, Spec
from graphviz_opt.ir.dims import Shape
from graphviz_opt.ir.spec import FLOAT32, FLOATS
from graphviz_opt.measure.inputs import by_name
from graphviz_opt.passes import DEFAULT_PIPELINE, PASSES
from graphviz_opt.rewrite import Pass, Result, Rule, run_passes
from graphviz_opt.rewrite.levels import PERMISSIONS
from graphviz_opt.rewrite.rule import Example

from .running import Arrays

_SHAPES: tuple[Shape, ...] = ((3, 4), (4, 4), (), (5,), (2, 3, 4), (1, 1), (0, 3), ("n", 4), (257,))
_BROADCASTS: tuple[tuple[Shape, ...], ...] = (((3, 4), (4,)), ((3, 1), (1, 4)), ((), (3, 4)))
_OTHER_DTYPES = ("float16", "float64", "int32", "bool")
_EVERYTHING = frozenset(PERMISSIONS)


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
