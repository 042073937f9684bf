"""The GPU's schedules: which transforms a kernel's loops get, and why."""

import math
from typing import TypeVar

from graphviz_opt.ir.errors import counted, subject
from graphviz_opt.ir.sizes import ceil_div
from graphviz_opt.loops import lower
from graphviz_opt.loops.emitter import Emitter
from graphviz_opt.loops.nest import Affine, Let, Nest, next_power_of_two
from graphviz_opt.loops.schedule import Rows, Schedule

from . import printer
from .printer import BLOCK, VECTOR_BYTES, WARP

S = TypeVar("S", bound=Schedule)

_LARGEST_TEAM = 512
# A thread of the largest block has 128 registers. This many are for its share of a row.
_REGISTERS = 96
_ELEMENTS_IN_FLIGHT, _MOST_UNROLLED_INSTRUCTIONS = 16, 2048
_LONG = dict.fromkeys(("Sin", "Cos", "Pow", "FMod"), 200)  # in instructions, roughly
_SIDE, _SLICE, _ENOUGH_BLOCKS = 16, 32, 128  # a product's block of threads, and its step along k
# cuBLAS multiplies faster, but costs a call from Python and a second pass for the epilogue.
_SHALLOW, _DEEPEST, _FEW_MULTIPLICATIONS = 64, 1024, 2**27


def scheduled(loops: S) -> S:
    if loops.nest.is_product:
        return _product(loops).attempt("hoist")
    rows = Rows(loops.nest)
    if not rows.stages:
        return (
            loops.parallelize(*rows.outer, because="rows are independent") if rows.outer else loops
        )
    return (_reduction if rows.reduces else _elementwise)(loops, rows).attempt("hoist")


def _elementwise(loops: S, rows: Rows) -> S:
    most = _most_elements(loops.nest, rows)
    width = _width(rows, min(rows.length, most))
    runs = ceil_div(rows.length, width)
    # About 32 bytes of loads in flight for each thread hide the latency of memory.
    wanted = 4 if width == 1 else 2 if len(rows.moving) <= 2 else 1
    team = ceil_div(runs, max(1, min(wanted, most // width, runs // WARP)))
    if rows.across and min(team, rows.height) >= 8:
        why = f"{subject(rows.across)} transposed, so a block takes a patch of {WARP} rows"
        loops = loops.split("i", WARP, because=why).split("j", ceil_div(team, 8), 8, width)
        loops = loops.reorder("j1", "i1", "j2", "j0").bind(*rows.outer[:-1], "i0", "j1", to="block")
        loops = loops.bind("i1", to="thread.y").bind("j2", to="thread.x", because=_COALESCED)
        return loops.vectorize("j0", "j3", because=_in_flight(width))
    loops = loops.split("j", team, width, because=_COALESCED).reorder("j1", "j0")
    loops = loops.parallelize(*rows.outer, "j1", because="no two of them write the same element")
    return loops.vectorize("j0", "j2", because=_in_flight(width))


_COALESCED = "neighbouring threads then read neighbouring addresses"


def _in_flight(width: int) -> str:
    return "a thread's loads then overlap" + f", and move {width} elements at a time" * (width > 1)


def _reduction(loops: S, rows: Rows) -> S:
    """A team of threads takes each row, and joins its parts by shuffles."""
    most = _most_elements(loops.nest, rows)
    usual = min(most, _ELEMENTS_IN_FLIGHT)
    if goes_down := len(rows.across) > len(rows.along):
        width, spacing = 1, min(WARP, next_power_of_two(rows.height))
        team = min(BLOCK // spacing, next_power_of_two(ceil_div(rows.length, most)))
    else:
        width = _width(rows, min(rows.length, most))
        runs = ceil_div(rows.length, width)
        fewest = min(next_power_of_two(runs), 8) if rows.length > 4 else 1  # fills memory's sectors
        team = min(max(next_power_of_two(ceil_div(runs, usual // width)), fewest), _LARGEST_TEAM)
    fits = rows.length <= team * most
    if len(rows.stages) > 1 and fits:
        loops = loops.attempt("keep", because="a row fits in the registers of its threads")
    elif len(rows.stages) > 1:
        loops = loops.decline("keep", f"A row of {rows.length:,} does not fit in registers")
    if rows.outer:
        each = min(max(1, BLOCK // team), next_power_of_two(rows.height))
        loops = loops.split("i", each, because=f"a block has room for {each} of the results")
        loops = loops.bind(*rows.outer[:-1], "i0", to="block", because="results are independent")
        if goes_down and each > spacing:
            loops = loops.split("i1", spacing).bind("i10", to="thread.z")
        across = "i11" if goes_down and each > spacing else "i1"
        to, why = ("thread.x", _COALESCED) if goes_down else ("thread.y", "")
        loops = loops.bind(across, to=to, because=why)
    for j, length in rows.lengths.items():
        passes = min(ceil_div(length, team * width), (most if fits else usual) // width)
        loops = loops.split(
            j, passes, team, width, because=f"a team of {counted(team, 'thread')} takes each result"
        )
        loops = loops.reorder(f"{j}2", f"{j}0", f"{j}1")
        if j in rows.reduced and team > 1:
            loops = loops.attempt(
                "split_reduction", f"{j}2", because="threads are joined only once"
            )
        to, why = ("thread.y", "") if goes_down else ("thread.x", _COALESCED)
        loops = loops.bind(f"{j}2", to=to, because=why) if team > 1 else loops
        loops = loops.vectorize(f"{j}1", f"{j}3", because=_in_flight(width))
    return loops


def _most_elements(nest: Nest, rows: Rows) -> int:
    """How much of a row one thread can hold, as a power of two."""
    lets = [item for item in nest.statements if isinstance(item, Let)]
    widest = max([x.dtype.itemsize for x in lets] + [x.dtype.itemsize for x in nest.parameters])
    arrays = len(rows.moving) + (len(rows.stages) - 1) // 2
    registers = _REGISTERS // (max(1, arrays) * ceil_div(widest, 4))
    code = sum(_LONG.get(let.op, 1) for let in lets) + 1
    most = min(2 * _ELEMENTS_IN_FLIGHT, registers, _MOST_UNROLLED_INSTRUCTIONS // code)
    return 1 << max(1, most).bit_length() - 1


def _width(rows: Rows, most: int) -> int:
    """The longest run that at least half of the arrays can move at once."""

    def moving_in_runs(width: int) -> int:
        count = 0
        for array, (step, _) in rows.moving.items():
            others = sorted(array.strides or (), key=abs)[1:]
            address = Affine((("j", step), *((f"i{n}", stride) for n, stride in enumerate(others))))
            count += printer.allows_runs(array, address, "j", width)
        return count

    width = VECTOR_BYTES // max((array.dtype.itemsize for array in rows.moving), default=16)
    while width > 1 and (width > most or 2 * moving_in_runs(width) < len(rows.moving)):
        width //= 2
    return width


def _product(loops: S) -> S:
    """A block of threads takes a tile of the result, and each thread a few of its sums."""
    nest = loops.nest
    *batch, _, _ = (loop.variable for loop in nest.outer_loops)
    rows, columns, depth = (nest.extents[variable] for variable in "ijk")
    tall, wide = (min(4, next_power_of_two(ceil_div(size, _SIDE))) for size in (rows, columns))

    def blocks() -> int:
        tiles = ceil_div(rows, _SIDE * tall) * ceil_div(columns, _SIDE * wide)
        return int(tiles * math.prod(nest.extents[variable] for variable in batch))

    while tall * wide > 1 and blocks() < _ENOUGH_BLOCKS:
        tall, wide = (tall // 2, wide) if tall >= wide else (tall, wide // 2)
    why = f"{tall} x {wide} sums for each thread leave {blocks():,} blocks to keep the GPU busy"
    loops = loops.split("i", _SIDE, tall).split("j", _SIDE, wide, because=why)
    why = "a slice of each factor fits in shared memory"
    loops = loops.split("k", min(_SLICE // 8, ceil_div(depth, 8)), min(8, depth), because=why)
    order = ["i0", "j0", "k0", "k1", "k2", "i1", "j1", "i2", "j2"]
    loops = loops.reorder(*order, because="a block's threads then work on one slice together")
    loops = loops.bind(*batch, "i0", "j0", to="block", because="tiles are independent")
    loops = loops.bind("i1", to="thread.y").bind("j1", to="thread.x", because=_COALESCED)
    loops = loops.unroll("k2", "i2", because="the sums can then stay in registers")
    loops = loops.vectorize("j2", because=_in_flight(wide)) if wide > 1 else loops
    for array in nest.parameters[:2]:
        loops = loops.cache(
            array.name, "k0", shared=True, because=f"{_SIDE} threads read each element"
        )
    return loops


def multiply(emitter: Emitter, product: lower.Product) -> None:
    """A kernel of our own where a product is small or thin, and cuBLAS elsewhere."""
    is_ours = _suits_tiles(product)
    (lower.multiply_in_a_kernel if is_ours else lower.multiply_by_library)(emitter, product)


def _suits_tiles(product: lower.Product) -> bool:
    shape, depth = product.out.shape, product.a.shape[-1]
    is_small = math.prod(shape) * depth <= _FEW_MULTIPLICATIONS
    is_thin = depth <= _SHALLOW or min(shape[-2:]) <= _SIDE
    return depth <= _DEEPEST and (is_small or is_thin)
