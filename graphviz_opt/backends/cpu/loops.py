"""Prints a kernel as an LLVM function."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from graphviz_opt.kernel.form import Kernel, Stage
from graphviz_opt.kernel.layout import parts, power_of_two_from
from graphviz_opt.kernel.lowering import identity

from . import access
from .function import Function
from .schedule import (
    CACHE_LINE,
    SCRATCH_BYTES,
    Schedule,
    choose,
    instruction_cost,
    stage_to_prefetch_in,
    unit_counts,
)
from .tile import Rows, Tile
from .vector import Vector, accumulate, primitive, where


def print_kernel(kernel: Kernel) -> Function:
    function, schedule = Function(), choose(kernel)
    function.comment(f"rows {kernel.outer}, in tiles of {schedule.rows} x {schedule.columns}")
    pointers = [function.argument(index) for index in range(len(kernel.parameters))]
    whole_tiles, rows_left = divmod(kernel.outer[-1], schedule.rows)
    with function.loop("%begin", "%end") as unit:
        *index, tile, block = function.unravel(unit, unit_counts(kernel, schedule))
        rows = Rows(function, kernel, pointers, [*index, function.dot([tile], [schedule.rows])])
        if not whole_tiles or not rows_left:
            _RowPrinter(rows, schedule, rows_left or schedule.rows, block).print()
        else:
            with function.when("slt", tile, whole_tiles):
                _RowPrinter(rows, schedule, schedule.rows, block).print()
            with function.when("eq", tile, whole_tiles):
                _RowPrinter(rows, schedule, rows_left, block).print()
    return function


class _RowPrinter:
    """Prints the stages for one tile's rows."""

    def __init__(self, rows: Rows, schedule: Schedule, rows_used: int, block: str | int) -> None:
        self.rows, self.function, self.kernel = rows, rows.function, rows.kernel
        self.schedule, self.block = schedule, block
        self.tile = Tile(schedule.rows, schedule.columns, rows_used, schedule.columns)
        self.per_row: dict[int, Vector] = {}
        self.saved: dict[tuple[int, int], int] = {}  # by instruction and length: where in scratch
        self.scratch_used = 0
        self.slowest = stage_to_prefetch_in(self.kernel)

    def print(self) -> None:
        for number, stage in enumerate(self.kernel.stages):
            self.function.comment(
                f"{'reduce' if stage.reductions else 'store'} along {stage.length}"
            )
            self._stage(stage, self.kernel.stages[number + 1 :])

    def _stage(self, stage: Stage, later: Sequence[Stage]) -> None:
        kernel, function = self.kernel, self.function
        columns = min(self.tile.columns, power_of_two_from(stage.length))
        tile = replace(self.tile, columns=columns, columns_used=columns)
        restored = {
            number: at for (number, length), at in self.saved.items() if length == stage.length
        }
        needed = kernel.needed_by(stage, restored)
        once = [n for n in needed if not kernel.varies[n] and n not in self.per_row]
        self.rows.compute(once, self.per_row, tile.one_per_row(), 0)
        varying = [number for number in needed if kernel.varies[number]]
        results = [kernel.instructions[number].args[0] for number in stage.reductions]
        results += [store.value for store in stage.stores]
        read = {*results, *(arg for number in varying for arg in kernel.instructions[number].args)}
        fixed = {n: tile.spread(self.per_row[n]) for n in sorted(read) if not kernel.varies[n]}
        saving = self._worth_saving(stage, later, varying, tile)
        looks_ahead = stage is self.slowest and tile.rows == 1
        totals = [self._initial(number, tile) for number in stage.reductions]

        def step(part: Tile, position: str | int, totals: Sequence[Vector]) -> list[Vector]:
            values = dict(fixed)
            for number in sorted(read.intersection(restored)):
                dtype = kernel.instructions[number].dtype
                slot = self._slot(restored[number], position, dtype.itemsize)
                values[number] = access.load(function, slot, dtype, range(tile.rows * columns))
            if looks_ahead:
                self._prefetch_next_row(position, columns)
            self.rows.compute(varying, values, part, position)
            for number, at in saving.items():
                slot = self._slot(at, position, values[number].dtype.itemsize)
                access.store(values[number], slot, range(tile.rows * columns))
            for store in stage.stores:
                self.rows.store(store, values[store.value], part, position)
            return [
                self._accumulated(number, total, values[result], part)
                for number, total, result in zip(stage.reductions, totals, results, strict=False)
            ]

        whole = stage.length - stage.length % columns
        tail = replace(tile, columns_used=stage.length - whole)
        if stage.length > self.schedule.block:
            start = function.dot([self.block], [self.schedule.block])
            stop = function.let(f"add i64 {start}, {self.schedule.block}")
            with (
                function.when("slt", start, whole),
                function.loop(start, function.least(stop, whole), columns) as position,
            ):
                step(tile, position, ())
            if tail.columns_used:
                with function.when("sgt", stop, whole):
                    step(tail, whole, ())
            return
        if whole == columns:
            totals = step(tile, 0, totals)
        elif whole and totals:
            totals = accumulate(totals, 0, whole, columns, functools.partial(step, tile))
        elif whole:
            with function.loop(0, whole, columns) as position:
                step(tile, position, ())
        if tail.columns_used:
            totals = step(tail, whole, totals)
        for number, total in zip(stage.reductions, totals, strict=True):
            self.per_row[number] = _across_columns(
                total, tile, kernel.instructions[number].payload.combiner
            )
        self.saved |= {(number, stage.length): at for number, at in saving.items()}

    def _prefetch_next_row(self, position: str | int, columns: int) -> None:
        for item in dict.fromkeys(self.kernel.accesses):
            if item.step == 1 and item.strides[-1]:
                size = self.kernel.parameters[item.parameter].itemsize
                here = self.rows.address(item, position)
                for ahead in range(0, columns * size, CACHE_LINE):
                    access.prefetch(self.function, here, item.strides[-1] * size + ahead, level=2)

    def _initial(self, number: int, tile: Tile) -> Vector:
        _, dtype, _, reduction = self.kernel.instructions[number]
        start = identity(reduction.combiner, dtype).literal
        return Vector.full(self.function, start, dtype, tile.rows * tile.columns)

    def _accumulated(self, number: int, total: Vector, value: Vector, tile: Tile) -> Vector:
        combined = primitive(self.kernel.instructions[number].payload.combiner, value, total)
        if tile.columns_used == tile.columns:
            return combined
        return where(tile.in_use(self.function), combined, total)

    def _worth_saving(
        self, stage: Stage, later: Sequence[Stage], varying: Sequence[int], tile: Tile
    ) -> dict[int, int]:
        """Slow values that a later stage needs again, as softmax's exp, go through scratch."""
        kernel = self.kernel
        saving: dict[int, int] = {}
        slow = [
            number for number in varying if instruction_cost(kernel.instructions[number].op) > 1
        ]
        for number in reversed(slow):
            size = (
                (stage.length + tile.columns)
                * tile.rows
                * kernel.instructions[number].dtype.itemsize
            )
            again = any(
                number in kernel.needed_by(other, saving)
                for other in later
                if other.length == stage.length
            )
            if again and self.scratch_used + size <= SCRATCH_BYTES // 4:
                saving[number] = self.scratch_used
                self.scratch_used += parts(size, CACHE_LINE) * CACHE_LINE
        self.function.scratch_bytes = max(self.function.scratch_bytes, self.scratch_used)
        return saving

    def _slot(self, start: int, position: str | int, itemsize: int) -> str:
        offset = self.function.dot([position], [self.tile.rows * itemsize], start)
        return self.function.advance("%scratch", "i8", offset)


def _across_columns(total: Vector, tile: Tile, combiner: str) -> Vector:
    """Join each row's lanes, by halves."""

    def part(whole: Vector, width: int, start: int, count: int) -> Vector:
        return whole.shuffled(
            [r * width + start + c for r in range(tile.rows) for c in range(count)]
        )

    width, odd_ones = tile.columns, []
    while width > 1:
        half = width // 2
        if width % 2:
            odd_ones.append(part(total, width, width - 1, 1))
        total = primitive(combiner, part(total, width, 0, half), part(total, width, half, half))
        width = half
    for odd in odd_ones:
        total = primitive(combiner, total, odd)
    return total
