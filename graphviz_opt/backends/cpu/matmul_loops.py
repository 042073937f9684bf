"""Prints a matrix product as an LLVM function, with its epilogue applied in registers."""

import functools
import math
from collections.abc import Callable, Sequence

from . import access
from .function import Function, memory_type
from .matmul import MatMulKernel
from .schedule import CACHE_LINE
from .tile import Rows, Tile
from .vector import Vector, accumulate, joined

_ROWS_AHEAD = 16
_LONGEST_SUM = 256  # longer ones are added up in parts, to keep rounding errors small
_LONGEST_UNROLLED_EPILOGUE = 12  # instructions


def print_matmul(kernel: MatMulKernel) -> Function:
    printer = _Printer(kernel)
    printer.print()
    return printer.function


class _Printer:
    def __init__(self, kernel: MatMulKernel) -> None:
        self.kernel, self.function = kernel, Function()
        self.element = memory_type(kernel.dtype)
        self.function.comment(
            f"{kernel.shape[0]} x {kernel.depth} times {kernel.depth} x {kernel.shape[1]},"
            f" in tiles of {kernel.tile[0]} x {kernel.tile[1]}"
        )
        count = len(kernel.epilogue.parameters) + 2
        *self.pointers, self.a, self.b = map(self.function.argument, range(count))
        tile_bytes = math.prod(kernel.tile) * kernel.dtype.itemsize
        self.spill = self.function.let(f"alloca [{tile_bytes} x i8], align 64")

    def print(self) -> None:
        kernel, function = self.kernel, self.function
        with function.loop("%begin", "%end") as unit:
            *batch, column_block, row_block = function.unravel(unit, kernel.unit_counts)
            a = self._at(self.a, batch, kernel.a_strides[:-2])
            b = self._at(self.b, batch, kernel.b_strides[:-2])
            left = function.dot([column_block], [kernel.block[1]])
            if kernel.b_is_packed:
                panels = b
            else:
                function.scratch_bytes = kernel.block[1] * kernel.depth * kernel.dtype.itemsize
                panels = self._at("%scratch", [left], [-kernel.depth])
                self._over_tiles(
                    1, column_block, lambda column, width: self._pack(b, panels, column, width)
                )

            def row_of_tiles(row: str | int, height: int) -> None:
                self._over_tiles(
                    1,
                    column_block,
                    lambda column, width: self._tile(
                        a, panels, [*batch, row], column, height, width
                    ),
                )

            self._over_tiles(0, row_block, row_of_tiles)

    def _at(self, pointer: str, index: Sequence[str | int], strides: Sequence[int]) -> str:
        return self.function.advance(pointer, self.element, self.function.dot(index, strides))

    def _over_tiles(
        self, axis: int, block: str | int, body: Callable[[str | int, int], None]
    ) -> None:
        """Call `body(start, size)` for the tiles of a block. The last of all may be smaller."""
        kernel, function = self.kernel, self.function
        size, step = kernel.shape[axis], kernel.tile[axis]
        whole = size - size % step
        start = function.dot([block], [kernel.block[axis]])
        stop = function.let(f"add i64 {start}, {kernel.block[axis]}")
        if whole:
            end = function.least(stop, whole)
            with function.when("slt", start, whole), function.loop(start, end, step) as position:
                body(position, step)
        if whole < size:
            with function.when("sgt", stop, whole):
                body(whole, size - whole)

    def _pack(self, b: str, panels: str, column: str | int, width: int) -> None:
        kernel, function = self.kernel, self.function
        function.comment("copy a panel of b to scratch")
        down, across = kernel.b_strides[-2:]
        source, target = self._at(b, [column], [across]), self._at(panels, [column], [kernel.depth])
        side = min(8, kernel.lanes)
        rows = side if abs(down) == 1 and abs(across) > 1 else 1  # transposed: go by square tiles
        columns = side if rows > 1 else kernel.lanes

        def copy(row: str | int, rows_used: int) -> None:
            if rows == 1:  # rows this far apart defeat the processor's own prefetcher
                here, size = self._at(source, [row], [down]), kernel.dtype.itemsize
                for line in range(0, width * size, CACHE_LINE):
                    access.prefetch(function, here, _ROWS_AHEAD * down * size + line)
            for first in range(0, math.ceil(width / kernel.lanes) * kernel.lanes, columns):
                used = max(0, min(columns, width - first))
                if used:
                    offsets = Tile(rows, columns, rows_used, used).offsets(down, across)
                    part = access.load(
                        function,
                        self._at(source, [row, first], [down, across]),
                        kernel.dtype,
                        offsets,
                    )
                else:
                    part = Vector.full(function, 0, kernel.dtype, rows * columns)
                offsets = Tile(rows, columns, rows_used, columns).offsets(kernel.tile[1], 1)
                access.store(part, self._at(target, [row, first], [kernel.tile[1], 1]), offsets)

        whole = kernel.depth - kernel.depth % rows
        if whole:
            with function.loop(0, whole, rows) as row:
                copy(row, rows)
        if whole < kernel.depth:
            copy(whole, kernel.depth - whole)

    def _tile(
        self,
        a: str,
        panels: str,
        index: Sequence[str | int],
        column: str | int,
        height: int,
        width: int,
    ) -> None:
        kernel, function = self.kernel, self.function
        a = self._at(a, index[-1:], kernel.a_strides[-2:-1])
        panel = self._at(panels, [column], [kernel.depth])
        vectors = math.ceil(width / kernel.lanes)
        zeros = [Vector.full(function, 0, kernel.dtype, kernel.lanes)] * (height * vectors)
        function.comment(f"a tile of {height} x {width}, in {len(zeros)} registers")

        step = functools.partial(self._step, a, panel, vectors)

        def add_part(start: str, totals: Sequence[Vector]) -> list[Vector]:
            stop = function.least(function.dot([start], [1], _LONGEST_SUM), kernel.depth)
            return [
                total + part
                for total, part in zip(totals, accumulate(zeros, start, stop, 1, step), strict=True)
            ]

        if kernel.depth <= 2 * _LONGEST_SUM:
            totals = accumulate(zeros, 0, kernel.depth, 1, step)
        else:
            totals = accumulate(zeros, 0, kernel.depth, _LONGEST_SUM, add_part)
        rows = [totals[row * vectors : (row + 1) * vectors] for row in range(height)]
        self._finish(rows, index, column, width)

    def _step(
        self, a: str, panel: str, vectors: int, k: str, sums: Sequence[Vector]
    ) -> list[Vector]:
        """Add the outer product of a column of a and a row of b to a tile."""
        kernel, function = self.kernel, self.function
        dtype, lanes, (down, across) = kernel.dtype, kernel.lanes, kernel.a_strides[-2:]
        of_a, of_b = self._at(a, [k], [across]), self._at(panel, [k], [kernel.tile[1]])
        starts = range(0, vectors * lanes, lanes)
        row_of_b = [access.load(function, of_b, dtype, range(s, s + lanes)) for s in starts]
        new: list[Vector] = []
        for row in range(len(sums) // vectors):
            factor = access.load(function, of_a, dtype, [row * down] * lanes)
            new += [
                factor.mul_add(b, total)
                for b, total in zip(row_of_b, sums[row * vectors :], strict=False)
            ]
        return new

    def _finish(
        self,
        rows: Sequence[Sequence[Vector]],
        index: Sequence[str | int],
        column: str | int,
        width: int,
    ) -> None:
        function, epilogue = self.function, self.kernel.epilogue
        function.comment("the epilogue")
        ops = [item.op for item in epilogue.instructions]
        if len(ops) <= _LONGEST_UNROLLED_EPILOGUE and not {"Exp", "Tanh", "Erf"}.intersection(ops):
            for row, parts in enumerate(rows):
                for number, part in enumerate(parts):
                    start = number * part.lanes
                    at = function.dot([column], [1], start)
                    self._epilogue(part, index, row, at, min(part.lanes, width - start))
            return
        # A long epilogue would evict the sums anyway, and is printed once rather than for each row.
        lanes = sum(part.lanes for part in rows[0])
        for row, parts in enumerate(rows):
            access.store(
                joined(parts).shuffled(range(lanes)),
                self._at(self.spill, [row], [lanes]),
                range(lanes),
            )
        with function.loop(0, len(rows)) as counter:
            product = access.load(
                function, self._at(self.spill, [counter], [lanes]), self.kernel.dtype, range(lanes)
            )
            self._epilogue(product, index, counter, column, width)

    def _epilogue(
        self,
        product: Vector,
        index: Sequence[str | int],
        row: str | int,
        column: str | int,
        used: int,
    ) -> None:
        function, epilogue = self.function, self.kernel.epilogue
        rows = Rows(
            function, epilogue, self.pointers, [*index[:-1], function.dot([row], [1], index[-1])]
        )
        tile = Tile(1, product.lanes, 1, used)
        values = {
            n: product for n, item in enumerate(epilogue.instructions) if item.op == "Product"
        }
        rows.compute(epilogue.needed_by(epilogue.stages[0], values), values, tile, column)
        rows.store(epilogue.stores[0], values[epilogue.stores[0].value], tile, column)
