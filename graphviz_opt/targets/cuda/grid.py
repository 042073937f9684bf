"""How a nest is launched: its blocks and threads, and how far its indices reach."""

import itertools
import math
from typing import NamedTuple

from graphviz_opt.ir.sizes import Size, ceil_div, extreme, typical
from graphviz_opt.loops.dependence import Illegal
from graphviz_opt.loops.nest import (
    THREAD_AXES,
    Affine,
    For,
    Let,
    Nest,
    Prefetch,
    accesses_in,
    with_paths,
)

WARP, BLOCK, MOST_COPIES = 32, 256, 256
GRID_KINDS = ("parallel", "block")
_MOST_THREADS = 1024
REACH_OF_AN_INT = 2**30


class Grid(NamedTuple):
    loops: dict[str, int]  # whose iterations are blocks, or, if `is_flat`, threads of any block
    axes: dict[str, int]  # the threads of a block along each axis, x first
    is_flat: bool

    @property
    def threads(self) -> int:
        return BLOCK if self.is_flat else ceil_div(math.prod(self.axes.values()), WARP) * WARP

    @property
    def blocks(self) -> int:
        return ceil_div(math.prod(self.loops.values()), BLOCK if self.is_flat else 1)


def grid_of(nest: Nest) -> Grid:
    """Raises `Illegal` for loops that no launch can give."""
    chain = list(
        itertools.takewhile(lambda x: x.kind in GRID_KINDS or x.extent == 1, nest.outer_loops)
    )
    extents: dict[str, set[int]] = {axis: set() for axis in THREAD_AXES}
    for loop, path in with_paths(nest.body):
        if isinstance(loop, Prefetch):
            raise Illegal(
                "A GPU does not prefetch: it hides latency by having many loads in flight"
            )
        if not isinstance(loop, For):
            continue
        if loop.kind in GRID_KINDS and loop.extent != 1 and not any(loop is x for x in chain):
            raise Illegal(f"Only the outermost loops make the grid, and {loop.variable} is inside")
        if loop.kind in THREAD_AXES:
            extents[loop.kind].add(loop.extent)
            if len(extents[loop.kind]) > 1 or any(outer.kind == loop.kind for outer in path):
                raise Illegal(f"The loops on {loop.kind} must be of one extent, and side by side")
        if (copies := math.prod(x.extent for x in (*path, loop) if x.is_static)) > MOST_COPIES:
            raise Illegal(f"That makes {copies:,} copies, and the most is {MOST_COPIES}")
    kinds = {loop.kind for loop in nest.loops}
    if "parallel" in kinds and not kinds.isdisjoint(["block", "cooperative", *THREAD_AXES]):
        raise Illegal("Parallel loops use all of the threads: bind the loops to blocks instead")
    axes = {axis: max(found) for axis, found in extents.items() if found}
    grid = Grid({x.variable: x.extent for x in chain if x.extent != 1}, axes, "parallel" in kinds)
    if grid.threads > _MOST_THREADS:
        raise Illegal(f"That makes {grid.threads:,} threads, and a block has {_MOST_THREADS:,}")
    return grid


def _indices(nest: Nest) -> list[Affine]:
    addresses = map(nest.address, accesses_in(nest.statements))
    return [*addresses, *(limit.position for limit in nest.limits)]


def size_arguments(nest: Nest) -> list[str]:
    """The formulas that a kernel's symbolic sizes are polynomials in. The host works them out."""
    lets = (item for item in nest.statements if isinstance(item, Let))
    indices = [*_indices(nest), *(nest.expanded(let.position) for let in lets if let.position)]
    sizes = [n for at in indices for n in (at.constant, *(step for _, step in at.terms))]
    sizes += [*nest.extents.values(), *(limit.extent for limit in nest.limits)]
    padded = (nest.arrays[at.array] for at in accesses_in(nest.statements) if at.is_padded)
    sizes += [size for array in padded for size in array.shape]
    return sorted({x for size in sizes if isinstance(size, Size) for of in size.terms for x in of})


def reach(nest: Nest, grid: Grid) -> int:
    """A bound on every index, which is a formula if some size is."""

    def magnitude(n: int) -> int:
        return extreme(max, n, -n)

    reaches = (
        magnitude(at.constant) + sum(magnitude(n) * (nest.extents[v] - 1) for v, n in at.terms)
        for at in _indices(nest)
    )
    return extreme(max, *reaches, *nest.extents.values(), grid.blocks * grid.threads)


def index_type(nest: Nest, grid: Grid) -> str:
    """32 bits, which is quicker, unless some index may not fit."""
    return "int" if typical(reach(nest, grid)) < REACH_OF_AN_INT else "long long"
