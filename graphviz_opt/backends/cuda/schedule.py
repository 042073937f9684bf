"""How a kernel's domain is shared among threads."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from graphviz_opt.ir.spec import DType
from graphviz_opt.kernel.form import Access, Kernel
from graphviz_opt.kernel.layout import parts, power_of_two_from

WARP, VECTOR_BYTES = 32, 16
_BLOCK, _LARGEST_TEAM = 256, 512
# A thread of the largest block has 128 registers. This many are for its share of a row.
_REGISTERS = 96
_ELEMENTS_IN_FLIGHT, _MOST_UNROLLED_INSTRUCTIONS = 16, 2048
_LONG = dict.fromkeys(("Sin", "Cos", "Pow", "FMod"), 200)  # in instructions, roughly


class Pointer(NamedTuple):
    dtype: DType
    alignment: int  # in bytes, up to VECTOR_BYTES
    read_only: bool  # nothing in the kernel writes to the buffer that it points into

    def allows_runs(self, access: Access, width: int) -> bool:
        """Whether `width` neighbours can be moved at once. A misaligned access would fault."""
        return (
            access.step == 1
            and self.alignment % (width * self.dtype.itemsize) == 0
            and all(stride % width == 0 for stride in access.strides)
        )


@dataclass(frozen=True)
class Schedule:
    """A team of threads takes a row. Each thread holds `passes` runs of `width` elements at a time.

    Threads are numbered so: `lanes` members of a team, the same of `spacing` neighbouring rows,
    the team's further members, and then further rows.
    """

    team: int
    width: int
    passes: int
    spacing: int = 1
    lanes: int = 1


@dataclass(frozen=True)
class RowKernel:
    """A kernel, and what is known of the addresses that it will be given."""

    form: Kernel
    pointers: tuple[Pointer, ...]

    @cached_property
    def reduces(self) -> bool:
        return any(stage.reductions for stage in self.form.stages)

    @cached_property
    def schedule(self) -> Schedule:
        return _choose(self)

    @property
    def threads(self) -> int:
        return max(_BLOCK, self.schedule.team) if self.reduces else _BLOCK

    @property
    def blocks(self) -> int:
        team, spacing = self.schedule.team, self.schedule.spacing
        return parts(parts(math.prod(self.form.outer), spacing) * spacing * team, self.threads)


def index_type(form: Kernel, *others: int) -> str:
    """32 bits, which is quicker, unless an offset or one of the other numbers may not fit."""
    length = max(stage.length for stage in form.stages)
    counters = [item.payload for item in form.instructions if item.op == "Index"]
    reaches = [
        abs(access.step) * length
        + sum(abs(stride) * size for stride, size in zip(access.strides, form.outer, strict=True))
        for access in (*form.accesses, *counters)
    ]
    # The margin is for threads past the end of a row, which compute a position and no more.
    return "int" if max(*reaches, *others, length) < 2**30 else "long long"


def _choose(kernel: RowKernel) -> Schedule:
    form = kernel.form
    length = max(stage.length for stage in form.stages)
    moving = [access for access in form.accesses if access.step]
    along = sum(abs(access.step) == 1 for access in moving)
    across = sum(abs(access.step) > 1 and abs(access.strides[-1]) == 1 for access in moving)
    most = _most_elements(kernel, moving)
    usual = min(most, _ELEMENTS_IN_FLIGHT)
    if (
        kernel.reduces and across > along
    ):  # down columns: neighbouring threads take neighbouring rows
        spacing = min(WARP, power_of_two_from(form.outer[-1]))
        team = min(_BLOCK // spacing, power_of_two_from(parts(length, most)))
        return Schedule(team, 1, most if length <= team * most else usual, spacing)
    width = _width(kernel, moving, min(length, most))
    runs = parts(length, width)
    if kernel.reduces:
        team = power_of_two_from(parts(runs, usual // width))
        fewest = min(power_of_two_from(runs), 8) if length > 4 else 1  # to fill memory's sectors
        team = min(max(team, fewest), _LARGEST_TEAM)
        return Schedule(team, width, (most if runs * width <= team * most else usual) // width)
    # About 32 bytes of loads in flight for each thread hide the latency of memory.
    wanted = 4 if width == 1 else 2 if len(moving) <= 2 else 1
    passes = max(1, min(wanted, most // width, runs // WARP))
    team = parts(runs, passes)
    if across and min(team, form.outer[-1]) >= 8:  # a transpose: a block takes a patch of 32 rows
        return Schedule(parts(team, 8) * 8, width, passes, spacing=WARP, lanes=8)
    return Schedule(team, width, passes)


def _most_elements(kernel: RowKernel, moving: list[Access]) -> int:
    """How much of a row one thread can hold, as a power of two."""
    form = kernel.form
    widest = max(item.dtype.itemsize for item in form.instructions)
    arrays = len(moving) + sum(bool(stage.reductions) for stage in form.stages) // 2
    registers = _REGISTERS // (max(1, arrays) * parts(widest, 4))
    code = sum(_LONG.get(item.op, 1) for item in form.instructions)
    most = min(2 * _ELEMENTS_IN_FLIGHT, registers, _MOST_UNROLLED_INSTRUCTIONS // code)
    return 1 << max(1, most).bit_length() - 1


def _width(kernel: RowKernel, moving: list[Access], most: int) -> int:
    """The longest run that at least half of the accesses can move at once."""
    pairs = [(kernel.pointers[access.parameter], access) for access in moving]
    width = VECTOR_BYTES // max((pointer.dtype.itemsize for pointer, _ in pairs), default=16)
    while width > 1 and (
        width > most or 2 * sum(at.allows_runs(access, width) for at, access in pairs) < len(pairs)
    ):
        width //= 2
    return width
