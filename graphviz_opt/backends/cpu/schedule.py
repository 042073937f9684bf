"""How a kernel's domain is cut into vectors and shared among threads."""

from dataclasses import dataclass

from graphviz_opt.kernel.form import Kernel, Stage
from graphviz_opt.kernel.layout import parts, power_of_two_from

from .host import host
from .transcendentals import FUNCTIONS

CACHE_LINE, SCRATCH_BYTES = 64, 2**21
_STAYS_IN_CACHE = 2**18  # elements
_SLOW = {"Div": 6, "Sqrt": 8, "TruncDiv": 30, "FMod": 60} | dict.fromkeys(FUNCTIONS, 18)
_BLOCK = 4096  # of a long row that has no reduction, for threads to share


@dataclass(frozen=True)
class Schedule:
    """A vector holds a tile: `columns` positions from each of `rows` neighbouring rows.

    A unit of work is `block` positions of one tile's rows.
    """

    rows: int
    columns: int
    block: int


def instruction_cost(op: str) -> int:
    return 0 if op == "Literal" else _SLOW.get(op, 1)


def cost_per_element(kernel: Kernel) -> int:
    """Roughly, in vector instructions."""
    varying = (
        item for item, varies in zip(kernel.instructions, kernel.varies, strict=True) if varies
    )
    return sum(instruction_cost(item.op) for item in varying) + 2 * len(kernel.accesses)


def choose(kernel: Kernel) -> Schedule:
    length = max(stage.length for stage in kernel.stages)
    reduces = any(stage.reductions for stage in kernel.stages)
    cost, height = cost_per_element(kernel), kernel.outer[-1]
    widest = max(4, *(item.dtype.itemsize for item in kernel.instructions))
    # Several registers to a vector give independent chains of work, until registers run out.
    registers = 4 if cost <= 24 else 2 if cost <= 160 else 1
    if kernel.elements <= 256:
        registers = 1
    lanes = registers * host().vector_bytes // widest
    moving = [access for access in kernel.accesses if access.step and access.strides[-1]]
    across = sum(abs(a.step) > 1 and abs(a.strides[-1]) == 1 for a in moving)
    along = sum(abs(access.step) == 1 for access in moving)
    if height > 1 and (length == 1 or (across and not along)):
        return Schedule(min(lanes, power_of_two_from(height)), 1, length)
    if height >= 8 and across and length >= 8 and not reduces:  # a transpose
        return Schedule(8 if registers == 4 else 4, 8, min(length, 512))
    if height >= 16 and length < 8:
        return Schedule(
            max(2, power_of_two_from(max(16, lanes) // length + 1) // 2), length, length
        )
    return Schedule(
        1, min(lanes, power_of_two_from(length)), length if reduces else min(length, _BLOCK)
    )


def stage_to_prefetch_in(kernel: Kernel) -> Stage | None:
    """Only a row's first stage reads memory, so the bus would idle while the others compute."""
    stages = [stage for stage in kernel.stages if stage.length > 1]
    if len(stages) < 2 or kernel.elements <= _STAYS_IN_CACHE:
        return None
    return stages[1]


def unit_counts(kernel: Kernel, schedule: Schedule) -> tuple[int, ...]:
    """The units of work, as a grid: the outer axes, the last in tiles, and the blocks of a row."""
    length = max(stage.length for stage in kernel.stages)
    tiles, blocks = parts(kernel.outer[-1], schedule.rows), parts(length, schedule.block)
    return (*kernel.outer[:-1], tiles, blocks)
