"""The inputs that a graph is tried on: special values, other sizes, and its own thresholds."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal

import numpy as np

from graphviz_opt.ir import Error, Graph, Node, constants, dims
from graphviz_opt.ir.scalar import COMPARISONS
from graphviz_opt.ir.spec import FLOATS, INTEGERS, Array, DType, finfo, is_float
from graphviz_opt.measure.inputs import complete_inputs, input_shapes, symbol_sizes

from .running import Arrays

Kind = Literal["ordinary", "special", "extreme"]

_SPECIAL = {"NaN": np.nan, "0.0": 0.0, "-0.0": -0.0, "infinity": np.inf, "-infinity": -np.inf}
_EXTREME: dict[str, Callable[[Any], Any]] = {
    "huge values": lambda info: [info.max, -info.max, info.max / 3],
    "subnormals": lambda info: [info.smallest_subnormal, -info.tiny / 3, info.tiny / 3],
}
_INTEGER_KINDS = {
    "negative odd": [-7, -3, -5, -1],
    "negative even": [-4, -2, -6, -8],
    "positive odd": [7, 3, 5, 9],
    "positive even": [4, 2, 6, 8],
}
_FEW_ELEMENTS = 16
# The effort is counted in elements rather than seconds, so a check gives the same answer anywhere.
_EFFORT, _EFFORT_PER_NODE = 10**8, 2000
FEWEST_RUNS, _MOST_RUNS = 10, 60
_MOST_CONSTANTS, _LARGEST_TABLE, _WHOLE_NUMBERS = 48, 16, 256
_MULTIPLES = (2, 3, 0.5, 1.5, 4, 5, 6, 7)
_SMALLEST, _LARGEST = 1e-4, 1e6  # other constants are guards, such as 1e-12, and no likely input
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Probe:
    """`description` completes "With ...". Differences on an extreme probe are only warnings."""

    description: str
    kind: Kind
    inputs: Arrays


def affordable_runs(graph: Graph, inputs: Arrays) -> int:
    """How many times it is reasonable to run this graph: more, the smaller it is."""
    largest = max((array.size for array in inputs.values()), default=1)
    sizes = (tensor.spec.size for node in graph.nodes for tensor in node.outputs)
    work = sum(_EFFORT_PER_NODE + (largest if size is None else size) for size in sizes)
    return min(max(_EFFORT // (work + 1), FEWEST_RUNS), _MOST_RUNS)


def edge_case_probes(graph: Graph, ordinary: Arrays) -> Iterator[Probe]:
    """Variations on the ordinary inputs, the most telling first, as many as the graph affords."""
    has_dynamic_shapes = any(node.dynamic for node in graph.nodes)
    probes = chain(_variations(ordinary, has_dynamic_shapes), _each_kind_of_integer(ordinary))
    return islice(probes, affordable_runs(graph, ordinary))


def resized_probes(graph: Graph, given: Arrays, sizes: Mapping[str, int]) -> Iterator[Probe]:
    """A size of 1 broadcasts and equal sizes hide a mix-up, so the free dimensions are varied."""
    shapes = input_shapes(graph)
    fixed = {*sizes, *(dim for name in given for dim in shapes[name])}
    named = (dim for shape in shapes.values() for dim in shape if dims.is_named(dim))
    free = [str(dim) for dim in dict.fromkeys(named) if dim not in fixed]
    for chosen in (range(2, 2 + len(free)), [1] * len(free)) if free else ():
        bound = dict(zip(free, chosen, strict=True))
        try:
            inputs, _ = complete_inputs(graph, given, sizes, seed=1, preferred=bound)
        except Error:
            continue
        found = symbol_sizes(graph, inputs)
        yield Probe(", ".join(f"{dim} = {found.get(dim)}" for dim in free), "special", inputs)


def _variations(ordinary: Arrays, has_dynamic_shapes: bool) -> Iterator[Probe]:
    generator = np.random.default_rng(0)
    floats = [name for name, array in ordinary.items() if is_float(array.dtype) and array.size]
    # A special value in a scalar reaches every element, and would hide what the others do.
    tensors = [name for name in floats if ordinary[name].size > 1] or floats

    def varied(text: str, kind: Kind, names: list[str], vary: Callable[[Array], Any]) -> Probe:
        changed = {name: np.empty_like(ordinary[name]) for name in names}
        with np.errstate(all="ignore"):
            for name, array in changed.items():
                array[...] = vary(ordinary[name])
        return Probe(text, kind, {**ordinary, **changed})

    def sprinkle(values: Any) -> Callable[[Array], Array]:
        def vary(array: Array) -> Array:
            chosen = np.ravel(_resolved(values, array))
            # The first element is shared by all inputs, so that special values also meet.
            places = [*generator.integers(array.size, size=len(chosen)), 0]
            copy = array.flatten()
            copy[places] = [*chosen, chosen[0]]
            return copy.reshape(array.shape)

        return vary

    def draw(values: Any) -> Callable[[Array], Array]:
        def vary(array: Array) -> Any:
            chosen = _resolved(values, array)
            return chosen[0] if len(chosen) == 1 else generator.choice(chosen, array.shape)

        return vary

    if flags := [name for name, array in ordinary.items() if array.dtype == bool]:
        yield varied("the opposite booleans", "special", flags, np.logical_not)
    if integers := [name for name, array in ordinary.items() if array.dtype in INTEGERS]:
        yield varied("other integers", "special", integers, draw(np.arange(-9, 10)))
        if not has_dynamic_shapes:  # where a huge integer may be a size
            yield varied("huge integers", "special", integers, draw(_integer_limits))
    if not floats:
        return
    for text, value in _SPECIAL.items():
        yield varied(f"{text} among the inputs", "special", tensors, sprinkle(value))
    for text, value in {"0.0": 0.0, "1.0": 1.0}.items():
        yield varied(f"inputs that are all {text}", "special", tensors, draw([value]))
    for text, values in _EXTREME.items():
        yield varied(f"{text} among the inputs", "extreme", tensors, sprinkle(values))
    yield varied("inputs that are all -0.0", "special", tensors, draw([-0.0]))
    yield varied("inputs 10 times as large", "special", tensors, lambda array: array * 10)
    yield varied("inputs 100 times as small", "special", tensors, lambda array: array / 100)
    yield varied("negated inputs", "special", tensors, np.negative)
    yield varied("whole numbers", "special", tensors, draw(np.arange(-9, 10)))
    for _ in range(3):
        yield varied("special values mixed", "special", floats, draw([*_SPECIAL.values(), 1, -1]))
    for text, values in _EXTREME.items():
        yield varied(f"{text} throughout", "extreme", tensors, draw(values))
    for text, value in _SPECIAL.items() if len(floats) > 1 else ():
        for name in floats:
            yield varied(f"{text} in {name}", "special", [name], sprinkle(value))


def _each_kind_of_integer(ordinary: Arrays) -> Iterator[Probe]:
    """A random draw of a few integers may well hold no negative odd one, for example."""
    few = {k: a for k, a in ordinary.items() if a.dtype in INTEGERS and a.size < _FEW_ELEMENTS}
    for text, values in _INTEGER_KINDS.items() if few else ():
        changed = {name: np.empty_like(array) for name, array in few.items()}
        for turn, array in enumerate(changed.values()):
            array[...] = np.resize(np.roll(values, turn), array.shape)
        yield Probe(f"{text} integers", "special", {**ordinary, **changed})


def _integer_limits(info: Any) -> Array:
    between = [info.max // 3, info.max // 7 >> info.bits // 4, (info.max >> info.bits // 2) + 6]
    return np.array([info.min, info.max, *between, 1], info.dtype)


def _resolved(values: Any, array: Array) -> Any:
    """Values that depend on the dtype are given as a function of its limits."""
    if not callable(values):
        return values
    return values(finfo(array.dtype) if is_float(array.dtype) else np.iinfo(array.dtype))


def boundary_values(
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


def boundary_probes(graph: Graph, ordinary: Arrays, boundaries: list[float]) -> Iterator[Probe]:
    """The ordinary inputs, starting with boundary values. Small inputs need many turns."""
    runs = affordable_runs(graph, ordinary)
    for kinds in (FLOATS, INTEGERS) if boundaries else ():
        arrays = {k: a for k, a in ordinary.items() if a.dtype in kinds and a.size}
        if not arrays:
            continue
        # A scalar reaches every element, and would hide what the others do.
        arrays = {name: array for name, array in arrays.items() if array.size > 1} or arrays
        values = {name: _around(boundaries, array.dtype) for name, array in arrays.items()}
        turns = max(-(-len(values[name]) // array.size) for name, array in arrays.items())
        for turn in range(min(turns, 2 * runs if runs > FEWEST_RUNS else 1)):
            changed = {name: array.copy(order="K") for name, array in arrays.items()}
            for name, array in changed.items():
                part = values[name][turn * array.size :][: array.size]
                array.flat[: len(part)] = part
            text = "the graph's constants and their multiples among the inputs"
            yield Probe(text, "special", {**ordinary, **changed})


def _around(boundaries: list[float], dtype: DType) -> Array:
    """Each value, its negative, inverse, neighbours and multiples, and then whole numbers."""
    if dtype in INTEGERS:
        whole, limits = [round(boundary) for boundary in boundaries], np.iinfo(dtype)
        near = [
            x * times + step
            for times, step in ((1, 0), (-1, 0), (1, 1), (1, -1), (2, 0))
            for x in whole
        ]
        return np.array([x for x in dict.fromkeys(near) if limits.min <= x <= limits.max], dtype)
    with np.errstate(all="ignore"):
        own = np.array(boundaries, float).astype(dtype)
        usual = own[(abs(own) >= _SMALLEST) & (abs(own) <= _LARGEST)]
        neighbours = (np.nextafter(own, dtype.type(way)) for way in (np.inf, -np.inf))
        multiples = (base * times for times in _MULTIPLES for base in (usual, 1 / usual))
        parts = [own, -usual, 1 / usual, *neighbours, *multiples, np.arange(1, _WHOLE_NUMBERS)]
        values = np.concatenate(parts).astype(dtype)
    return np.array(list(dict.fromkeys(values[np.isfinite(values)].tolist())), dtype)
