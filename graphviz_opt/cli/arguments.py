"""Turns a command's options into a graph and its inputs, and finds mistakes before long work."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from graphviz_opt import formats, sources
from graphviz_opt.examples import EXAMPLES
from graphviz_opt.formats.arrays import read_arrays
from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.measure.inputs import Subject, by_name, complete_inputs
from graphviz_opt.measure.numerics.running import variables_as_inputs
from graphviz_opt.passes import PASSES, optimize
from graphviz_opt.rewrite import Result, levels


@dataclass(frozen=True)
class Rewrites:
    level: str
    passes: Sequence[str] | None
    allow: Sequence[str]

    @staticmethod
    def of(options: Namespace) -> "Rewrites":
        passes = [] if options.passes == ["none"] else options.passes
        levels.permissions(options.level, options.allow or ())
        for name in passes or ():
            if name not in PASSES:
                raise unknown_name("pass", name, PASSES)
        return Rewrites(options.level, passes, options.allow or ())

    def applied_to(self, graph: Graph) -> Result:
        return optimize(graph, self.level, self.passes, self.allow)


@dataclass(frozen=True)
class Model:
    """A graph, with the arrays and the sizes that were given for its inputs."""

    graph: Graph
    given: dict[str, Any]
    sizes: dict[str, int]

    @staticmethod
    def of(name: str, options: Namespace, feeds_variables: bool = False) -> "Model":
        sizes = _agreeing(options.dim)
        graph, given = open_model(name, options.outputs)
        fed = variables_as_inputs(graph) if feeds_variables else graph
        arrays = read_arrays(options.inputs, [node.name for node in fed.inputs])
        given |= by_name(fed, arrays)
        if arrays or sizes:
            complete_inputs(_without_unfed_inputs(fed, given, sizes), given, sizes)
        return Model(graph, given, sizes)

    def optimized(self, rewrites: Rewrites) -> Subject:
        return Subject(rewrites.applied_to(self.graph), self.given, self.sizes)


def _agreeing(pairs: Sequence[tuple[str, int]]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, size in pairs:
        if sizes.setdefault(name, size) != size:
            raise Error(f"--dim gives {name} two sizes, {sizes[name]} and {size}")
    return sizes


def _without_unfed_inputs(graph: Graph, given: dict[str, Any], sizes: dict[str, int]) -> Graph:
    """Checking the given arrays must not fail on another input, which may never be needed."""
    if sizes:
        return graph
    return Graph(tuple(node for node in graph.inputs if node.name in given), ())


def open_model(name: str, outputs: Sequence[str] | None) -> tuple[Graph, dict[str, Any]]:
    """A file's graph, or an example's with its arguments. A file wins if both have the name."""
    if not name:
        raise Error("MODEL is empty: give a file, a folder or the name of an example")
    if os.path.exists(name):
        return formats.load(name, outputs), {}
    if name not in EXAMPLES:
        if name.isidentifier() and (near := get_close_matches(name, EXAMPLES, 1)):
            raise Error(f"Cannot load {name}: the file does not exist. Did you mean {near[0]!r}?")
        return formats.load(name, outputs), {}  # which says why it cannot
    if outputs is not None:
        raise Error(f"--outputs applies to model files, and {name} is a built-in example")
    return sources.graph_and_inputs(name)
