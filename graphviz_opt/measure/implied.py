"""What a graph implies about its inputs: the range of an index, and sizes that must fit together.

A file declares `past`, `length` and `total` as three free sizes, and only its arithmetic says that
one is the sum of the others. That may pass through any op, so sizes are found by trying them.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, combinations, islice

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Dim, Error, Graph, Node, Spec, Tensor
from graphviz_opt.ir.graph import walk
from graphviz_opt.ir.inference import infer
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ir.spec import INTEGERS, Array

Sizes = dict[Dim, int]

_LOOK_UPS = {"Gather", "GatherElements", "ScatterAdd"}  # each takes a table and then indices
_KEEP_VALUES = {"Cast", "Where", "Maximum", "Minimum", "Clip", "CheckIntegers", "Snapshot"}
_MOST_ATTEMPTS, _MOST_GROWTH = 200, 2**12
_LARGEST_BATCH = 128  # that a size of 1 may become, since it multiplies all the others


def table_sizes(graph: Graph) -> dict[str, int]:
    """For each input whose elements are used as indices, the rows of the smallest such table."""
    rows: dict[str, int] = {}

    def follow(inner: Graph, carried: dict[Tensor, set[str]]) -> None:
        """`carried` has the inputs whose elements a tensor holds unchanged."""
        for node in inner.nodes:
            held = [carried.get(tensor, set()) for tensor in node.operands]
            for region in node.regions:
                pairs = zip(reversed(region.inputs), reversed(held), strict=False)
                follow(region, {source.outputs[0]: names for source, names in pairs})
            if node.op in _LOOK_UPS:
                shape, axis = node.inputs[0].spec.shape, node.attrs.get("axis")
                if shape and axis is not None and isinstance(size := shape[axis], int) and size:
                    rows.update({name: min(size, rows.get(name, size)) for name in held[1]})
                del held[1]
            if node.op.moves_data or node.op.is_view or node.op in _KEEP_VALUES:
                whole = (tensor for tensor in node.outputs if tensor.spec.dtype in INTEGERS)
                carried |= dict.fromkeys(whole, set().union(*held[node.op.shape_only :]))

    follow(graph, {node.outputs[0]: {node.name} for node in graph.inputs})
    return rows


@dataclass(frozen=True)
class Failure:
    """How many nodes ran, and the sizes of what the next one rejected."""

    progress: int
    sizes: frozenset[int]


def can_rehearse(node: Node) -> bool:
    """A loop is left out too, since on a rehearsal's zeros it might never end."""
    return not any(inner.op in ("Opaque", "Variable", "Loop") for inner in (node, *node.nested()))


@np.errstate(all="ignore")
def rehearse(graph: Graph, inputs: Mapping[str, Array]) -> Failure | None:
    """A cheap run, with zeros for products and convolutions, of all that can be run."""
    progress, sizes = 0, frozenset[int]()

    def step(node: Node, operands: list[Array]) -> list[Array]:
        nonlocal progress, sizes
        progress += 1
        if not can_rehearse(node) or any(operand is None for operand in operands):
            return [None] * len(node.outputs)
        sizes = frozenset(chain(*(operand.shape for operand in operands)))
        if node.op is ops.Input:
            return [inputs[node.name].copy()]
        if (node.op.contracts or node.op.spatial) and not node.dynamic:
            specs = infer(node.op, [Spec.of(operand) for operand in operands], node.attrs)
            return [np.zeros(spec.sizes, spec.dtype) for spec in specs]
        return evaluate(node, operands, np)

    try:
        walk(needed(graph, graph.outputs, graph.effects).nodes, {}, step, keep=())
    except (Error, ArithmeticError, ValueError, LookupError, MemoryError):
        return Failure(progress, sizes)
    return None


def fitting_sizes(
    start: Sizes, free: Collection[Dim], attempt: Callable[[Sizes], Failure | None]
) -> Sizes | None:
    """Hill climbing: the least change to the `free` sizes that gets further, until all runs."""
    sizes, failure, budget = start, attempt(start), _MOST_ATTEMPTS
    while failure is not None:
        best = sizes, failure
        for changed in islice(_changes(sizes, free, failure), budget):
            budget -= 1
            if (outcome := attempt(changed)) is None:
                return changed
            if outcome.progress > best[1].progress:
                best = changed, outcome
        if best[0] is sizes:
            return None
        sizes, failure = best
    return sizes


def _changes(sizes: Sizes, free: Collection[Dim], failure: Failure) -> Iterator[Sizes]:
    """To a size at the failing node, or a sum or difference. A 1 broadcasts, so it comes last."""
    pairs = list(combinations([*sizes.values(), 1], 2))
    wanted = {*failure.sizes, *(a + b for a, b in pairs), *(abs(a - b) for a, b in pairs)}
    wanted = {size for size in wanted if 0 < size <= max(sizes.values()) + _MOST_GROWTH}
    moves = [
        (dim, size)
        for dim in free
        for size in sorted(wanted)
        if size != sizes[dim] and (sizes[dim] > 1 or size <= _LARGEST_BATCH)
    ]
    moves.sort(key=lambda move: (move[1] == 1, abs(math.log(move[1] / sizes[move[0]]))))
    yield from (sizes | {dim: size} for dim, size in moves)
    # Where a sum is fixed, its terms have to shrink together.
    for fixed in (size for dim, size in sizes.items() if dim not in free and size > 1):
        yield sizes | {dim: min(sizes[dim], fixed // 2) for dim in free}
