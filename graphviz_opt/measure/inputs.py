"""Inputs to run a graph on: the user's, completed with generated ones that are valid."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from graphviz_opt.formats.arrays import read_arrays
from graphviz_opt.ir import Error, Graph, Node, Spec, dims
from graphviz_opt.ir.errors import byte_size, listing, unknown_name
from graphviz_opt.ir.spec import BOOL, INTEGERS, Array, is_float, is_on_gpu
from graphviz_opt.passes import optimize
from graphviz_opt.rewrite import LEVELS, Result
from graphviz_opt.run.arguments import as_array, by_input_name, check_types, converted
from graphviz_opt.run.program import Program

from .implied import Failure, Sizes, can_rehearse, fitting_sizes, rehearse, table_sizes

DEFAULT_BATCH, DEFAULT_SIZE = 1, 16  # for a symbol on the first of several axes, and any other
_MOST_GENERATED_BYTES = 2**32

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any] | os.PathLike[str] | None


def by_name(graph: Graph, inputs: Inputs) -> dict[str, Array]:
    """Arrays of the inputs' dtypes, from a dict by name, arguments, or an .npz or .npy file."""
    if inputs is None:
        return {}
    nodes = {node.name: node for node in graph.inputs}
    if isinstance(inputs, str | os.PathLike):
        inputs = read_arrays([inputs], nodes)
    elif isinstance(inputs, np.ndarray) or is_on_gpu(inputs):
        inputs = [inputs]
    if isinstance(inputs, Mapping):
        named = by_input_name(graph, _flattened(graph, inputs))
    elif isinstance(inputs, tuple | list):
        named = _positional(graph, inputs)
    else:
        raise Error(
            "inputs is a dict from input names to arrays, a tuple of the function's arguments or"
            f" the path of an .npz or .npy file, and not a {type(inputs).__name__}"
        )
    return {
        name: converted(value.get() if is_on_gpu(value) else value, nodes[name])
        for name, value in named.items()
        if not isinstance(value, Spec)
    }


def checked_sizes(sizes: Mapping[str, int] | None) -> Mapping[str, int]:
    if sizes is not None and not isinstance(sizes, Mapping):
        raise Error(f"dims is a dict such as {{'batch': 8}}, not a {type(sizes).__name__}")
    return sizes or {}


def _flattened(graph: Graph, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """A nested argument may be given whole, under its parameter."""
    names = [node.name for node in graph.inputs]
    trees = graph.signature.arguments if graph.signature else {}
    nested = [key for key in inputs if key in trees and key not in names]
    if not nested:
        return inputs  # what numpy.load returns reads an array only if it is asked for it
    flat = {key: value for key, value in inputs.items() if key not in nested}
    for key in nested:
        inner = [name for name in names if name.startswith(f"{key}.")]
        flat.update(zip(inner, trees[key].leaves_of(inputs[key], key), strict=True))
    return flat


def _positional(graph: Graph, arguments: Sequence[Any]) -> dict[str, Any]:
    if graph.signature is not None:
        leaves = graph.signature.leaves_of(tuple(arguments), {})
        return dict(zip((node.name for node in graph.inputs), leaves, strict=False))
    names = [node.name for node in graph.inputs if "default" not in node.attrs]
    if len(arguments) != len(names):
        raise Error(f"The graph takes {len(names)} inputs, {names}, and was given {len(arguments)}")
    return dict(zip(names, arguments, strict=True))


def complete_inputs(
    graph: Graph,
    given: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
    preferred: Mapping[str, int] | None = None,
) -> tuple[dict[str, Array], list[str]]:
    """A private array for each input, and sentences that say what was assumed.

    `sizes` gives symbolic dimensions their values. The others get `preferred` or default ones,
    changed if the graph needs it. Generated floats are standard normal, except for scalars, which
    are 0.5. Generated indices cover their table, other integers are 0 or 1, and a switch is on.
    """
    nodes = {node.name: node for node in graph.inputs}
    arrays = {}
    for name, value in (given or {}).items():
        if name not in nodes:
            raise unknown_name("input", name, nodes)
        arrays[name] = as_array(value, nodes[name]).copy(order="K")
    check_types([nodes[name] for name in arrays], list(arrays.values()))
    bound = _bound_symbols(graph, arrays, sizes or {})
    missing = [node for name, node in nodes.items() if name not in arrays]
    arrays |= {n.name: n.attrs["default"].copy() for n in missing if "default" in n.attrs}
    made = [node for node in missing if node.name not in arrays]
    usual = _default_sizes(made, bound, preferred or {})

    def completed(chosen: Sizes, rows: Mapping[str, int]) -> dict[str, Array]:
        generator = np.random.default_rng(seed)
        new = {n.name: _generated(n, chosen, rows.get(n.name, 2), generator) for n in made}
        return {name: (new if name in new else arrays)[name] for name in nodes}

    def attempt(chosen: Sizes) -> Failure | None:
        return rehearse(graph, completed(chosen, dict.fromkeys(rows, 1)))

    rows = {name: size for name, size in table_sizes(graph).items() if name not in arrays}
    fitting = fitting_sizes(bound | usual, usual, attempt) if usual else bound
    chosen = fitting or bound | usual
    inputs = completed(chosen, rows)
    if rows and rehearse(graph, inputs):  # an index may be used in other ways as well
        inputs = completed(chosen, {name: min(size, 2) for name, size in rows.items()})
    if fitting is None:
        _require_running(graph, inputs, usual)
    listed = {
        "Generated at random": listing([node.name for node in made], 6),
        "Assumed by default": _equations({d: n for d, n in usual.items() if chosen[d] == n}),
        "Chosen to fit the graph": _equations(
            {d: chosen[d] for d in usual if chosen[d] != usual[d]}
        ),
    }
    return inputs, [f"{label}: {text}." for label, text in listed.items() if text]


def _equations(sizes: Sizes) -> str:
    return listing([f"{dims.label(dim)} = {size}" for dim, size in sizes.items()], 6)


def _default_sizes(made: Iterable[Node], bound: Sizes, preferred: Mapping[Any, int]) -> Sizes:
    sizes: Sizes = {}
    for shape in (node.outputs[0].spec.shape or () for node in made):
        for axis, dim in enumerate(shape):
            if not isinstance(dim, int) and dim not in bound:
                usual = DEFAULT_BATCH if axis == 0 and len(shape) > 1 else DEFAULT_SIZE
                sizes.setdefault(dim, preferred.get(dim, usual))
    return sizes


def _require_running(graph: Graph, inputs: Mapping[str, Array], assumed: Sizes) -> None:
    """A rehearsal may fail on its own zeros, so a real run has the last word."""
    if not all(map(can_rehearse, graph.nodes)):
        return
    try:
        Program(graph, "eager", "cpu").run({name: array.copy() for name, array in inputs.items()})
    except Error as error:
        named = next(filter(dims.is_named, assumed), None)
        advice = f"other sizes with --dim {named}=N or dims={{{named!r}: N}}, or " if named else ""
        raise Error(
            f"{str(error).removesuffix('.')}. That is with generated inputs, assuming"
            f" {_equations(assumed)}. Give {advice}inputs of your own"
        ) from None


def with_size(
    graph: Graph, inputs: Mapping[str, Array], dim: dims.Dim, size: int
) -> dict[str, Array]:
    """The inputs cut short or repeated along a symbolic dimension, and any that must follow it."""
    shapes, own = input_shapes(graph), symbol_sizes(graph, inputs)

    def at(sizes: Sizes) -> dict[str, Array]:
        arrays = dict(inputs)
        for name, shape in shapes.items():
            for axis, symbol in enumerate(shape):
                if symbol == dim or (symbol in own and sizes[symbol] != own[symbol]):
                    arrays[name] = arrays[name].take(np.arange(sizes[symbol]) % own[symbol], axis)
        return arrays

    sizes, others = own | {dim: size}, [key for key in own if key != dim and own[key]]
    # A tie shows at a small size, which saves rehearsing at a large one.
    if others and rehearse(graph, at(own | {dim: own[dim] + 1})):
        sizes = fitting_sizes(sizes, others, lambda tried: rehearse(graph, at(tried))) or sizes
    return at(sizes)


def input_shapes(graph: Graph) -> dict[str, dims.Shape]:
    return {node.name: node.outputs[0].spec.shape or () for node in graph.inputs}


def symbol_sizes(graph: Graph, arrays: Mapping[str, Array]) -> dict[dims.Dim, int]:
    """The size that these inputs give each symbolic dimension."""
    shapes = input_shapes(graph)
    pairs = (zip(shapes[name], array.shape, strict=False) for name, array in arrays.items())
    return {dim: size for dim, size in chain(*pairs) if not isinstance(dim, int)}


def _bound_symbols(
    graph: Graph, arrays: Mapping[str, Array], sizes: Mapping[str, int]
) -> dict[dims.Dim, int]:
    symbols = {str(dim): None for dim in chain(*input_shapes(graph).values()) if dims.is_named(dim)}
    bound = symbol_sizes(graph, arrays)
    for symbol, size in sizes.items():
        if symbol not in symbols:
            raise unknown_name("dimension", symbol, symbols)
        if not isinstance(size, int | np.integer) or size < 0:
            raise Error(f"The size of {symbol} must be a whole number of 0 or more, not {size!r}")
        if bound.setdefault(symbol, int(size)) != size:
            raise Error(f"{symbol} is {bound[symbol]} in the given inputs, so it cannot be {size}")
    return bound


def _generated(node: Node, sizes: Sizes, rows: int, generator: np.random.Generator) -> Array:
    declared = node.outputs[0].spec
    if declared.shape is None or declared.dtype is None:
        raise Error(f"The input {node.name!r} has no known rank or dtype, so it must be given")
    shape = [dim if isinstance(dim, int) else sizes[dim] for dim in declared.shape]
    size = Spec(shape, declared.dtype).nbytes or 0
    if size > _MOST_GENERATED_BYTES:
        raise Error(f"The input {node.name!r} would take {byte_size(size)}, too much to generate")
    if not is_float(declared.dtype):
        most = np.iinfo(declared.dtype).max if declared.dtype in INTEGERS else 1
        if declared.dtype == BOOL and np.prod(shape) == 1:
            return np.ones(shape, BOOL)  # a switch, which must stay put while sizes are tried
        return np.asarray(generator.integers(0, min(rows, most + 1), shape), declared.dtype)
    return np.asarray(generator.standard_normal(shape) if shape else 0.5, declared.dtype)


@dataclass(frozen=True, eq=False)
class Subject:
    result: Result
    given: Mapping[str, Any] = field(default_factory=dict)  # arrays, by input name
    sizes: Mapping[str, int] = field(default_factory=dict)  # of symbolic dimensions

    @cached_property
    def _completed(self) -> tuple[dict[str, Array], list[str]]:
        return complete_inputs(self.result.original, self.given, self.sizes)

    def inputs(self) -> dict[str, Array]:
        """New copies, which a run may write to. An Error if an input cannot be generated."""
        return {name: array.copy(order="K") for name, array in self._completed[0].items()}

    @property
    def notes(self) -> list[str]:
        """Sentences that say which inputs and sizes were made up."""
        return self._completed[1]

    @cached_property
    def _graphs(self) -> dict[int, Graph]:
        return {0: self.result.original, len(self.result.steps): self.result.graph}

    def graph_at(self, count: int) -> Graph:
        """The same object each time it is asked for, so that what was compiled for it is found."""
        if count not in self._graphs:
            self._graphs[count] = self.result.graph_at(count)
        return self._graphs[count]

    def reoptimized(
        self,
        level: str | None = None,
        passes: Iterable[str] | None = None,
        allow: Iterable[str] | None = None,
    ) -> Subject:
        """The same graph and inputs under other options. Those left out stay as they were."""
        old = self.result
        names = [run.name for run in old.passes] if passes is None else list(passes)
        extra = old.permissions - LEVELS[old.level] if allow is None else allow
        rules = [rule for rule in old.user_rules if rule.pass_name in names]
        result = optimize(old.original, level or old.level, names, extra, rules)
        return replace(self, result=replace(result, user_rules=old.user_rules))
