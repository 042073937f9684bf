"""Inputs that sit on a graph's own thresholds, which random numbers never hit."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from graphviz_opt.ir import Graph, Node, constants
from graphviz_opt.ir.scalar import COMPARISONS
from graphviz_opt.ir.spec import FLOATS, INTEGERS, Array, DType

from .probes import FEWEST_RUNS, Probe, affordable_runs
from .running import Arrays

_MOST_CONSTANTS, _LARGEST_TABLE, _WHOLE_NUMBERS = 48, 16, 256
_MULTIPLES = (2, 3, 0.5, 1.5, 4, 5, 6, 7)
_SMALLEST, _LARGEST = 1e-4, 1e6  # other constants are guards, such as 1e-12, and no likely input
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def landmarks(
    graphs: Iterable[Graph], quoted: Iterable[str] = (), largest: float = _LARGEST
) -> list[float]:
    """Thresholds first; then the other small constants, and the numbers in the `quoted` texts."""
    thresholds: list[float] = []
    others: list[float] = []
    for graph in graphs:
        nodes = [*graph.nodes, *(inner for node in graph.nodes for inner in node.nested())]
        compared = {t.node for node in nodes if node.op in COMPARISONS for t in node.inputs}
        for node in nodes:
            (thresholds if node.id in compared else others).extend(_numbers_in(node))
    others += (float(number) for text in quoted for number in _NUMBER.findall(text))
    plausible = (number for number in others if _SMALLEST <= abs(number) <= largest)
    found = dict.fromkeys(x for x in (*thresholds, *plausible) if x and np.isfinite(float(x)))
    return list(islice(found, _MOST_CONSTANTS))


def _numbers_in(node: Node) -> list[float]:
    if node.op != "Const" or (value := node.attrs["value"]).dtype == bool:
        return []
    fill = constants.fill_of(value)
    numbers: list[float] = value.ravel().tolist() if value.size <= _LARGEST_TABLE else []
    return numbers if fill is None else [fill.item()]


def landmark_probes(graph: Graph, ordinary: Arrays, marks: list[float]) -> Iterator[Probe]:
    """The ordinary inputs with landmarks in their first elements. Small inputs need many turns."""
    runs = affordable_runs(graph, ordinary)
    for kinds in (FLOATS, INTEGERS) if marks else ():
        arrays = {k: a for k, a in ordinary.items() if a.dtype in kinds and a.size}
        if not arrays:
            continue
        # A scalar reaches every element, and would hide what the others do.
        arrays = {name: array for name, array in arrays.items() if array.size > 1} or arrays
        values = {name: _around(marks, array.dtype) for name, array in arrays.items()}
        turns = max(-(-len(values[name]) // array.size) for name, array in arrays.items())
        for turn in range(min(turns, 2 * runs if runs > FEWEST_RUNS else 1)):
            changed = {name: array.copy(order="K") for name, array in arrays.items()}
            for name, array in changed.items():
                part = values[name][turn * array.size :][: array.size]
                array.flat[: len(part)] = part
            text = "the graph's constants and their multiples among the inputs"
            yield Probe(text, "special", {**ordinary, **changed})


def _around(marks: list[float], dtype: DType) -> Array:
    """Each landmark, its negative, inverse, neighbours and multiples, and then whole numbers."""
    if dtype in INTEGERS:
        whole, limits = [round(mark) for mark in marks], np.iinfo(dtype)
        near = [
            x * times + step
            for times, step in ((1, 0), (-1, 0), (1, 1), (1, -1), (2, 0))
            for x in whole
        ]
        return np.array([x for x in dict.fromkeys(near) if limits.min <= x <= limits.max], dtype)
    with np.errstate(all="ignore"):
        own = np.array(marks, float).astype(dtype)
        usual = own[(abs(own) >= _SMALLEST) & (abs(own) <= _LARGEST)]
        neighbours = (np.nextafter(own, dtype.type(way)) for way in (np.inf, -np.inf))
        multiples = (base * times for times in _MULTIPLES for base in (usual, 1 / usual))
        parts = [own, -usual, 1 / usual, *neighbours, *multiples, np.arange(1, _WHOLE_NUMBERS)]
        values = np.concatenate(parts).astype(dtype)
    return np.array(list(dict.fromkeys(values[np.isfinite(values)].tolist())), dtype)
