"""Turns whatever the user points at into a graph and its inputs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import examples, formats
from .frontend import trace
from .ir import Graph
from .measure.inputs import Inputs, Subject, by_name, complete_inputs
from .passes import optimize
from .rewrite import Result, Rule


def subject_of(
    source: Any,
    args: Sequence[Any] = (),
    inputs: Inputs = None,
    dims: Mapping[str, int] | None = None,
    level: str | None = None,
    passes: Iterable[str] | None = None,
    allow: Iterable[str] | None = None,
    rules: Iterable[Rule] = (),
) -> Subject:
    """`source` is a function, a graph, a result, a model file or the name of a built-in example."""
    graph, given = graph_and_inputs(source, args)
    given |= by_name(graph, inputs)
    if inputs is not None or dims or (args and not callable(source)):
        complete_inputs(graph, given, dims)  # so that a mistake is reported now
    if isinstance(source, Result) and (level, passes, allow, rules) == (None, None, None, ()):
        result = source
    else:
        level = level or (source.level if isinstance(source, Result) else "default")
        result = optimize(graph, level, passes, allow or (), rules)
    # A view may be timed long after it was opened, when the caller's arrays have moved on.
    snapshots = {name: array.copy(order="K") for name, array in given.items()}
    return Subject(result, snapshots, dims or {})


def graph_and_inputs(source: Any, args: Sequence[Any] = ()) -> tuple[Graph, dict[str, Any]]:
    """The graph as written, and the arrays that `args` or an example give its inputs."""
    if isinstance(source, str) and source in examples.EXAMPLES and not os.path.exists(source):
        example = examples.EXAMPLES[source]
        source, args = example.function, args or example.arguments()
    if callable(source):
        graph = trace(source, *args)
    elif isinstance(source, Graph | Result):
        graph = source if isinstance(source, Graph) else source.original
    else:
        graph = formats.load(source)
    return graph, by_name(graph, tuple(args) or None)
