"""Computes a kernel's instructions for one tile of its domain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphviz_opt.ir.spec import INT64
from graphviz_opt.kernel.form import Access, Kernel, Store

from . import access
from .function import Function, memory_type
from .transcendentals import compute
from .vector import Vector, lane_mask


@dataclass(frozen=True)
class Tile:
    """Lanes are in row-major order. At an edge of the domain only some are in use."""

    rows: int
    columns: int
    rows_used: int
    columns_used: int

    def offsets(self, stride: int, step: int) -> list[int | None]:
        return [
            row * stride + column * step
            if row < self.rows_used and column < self.columns_used
            else None
            for row in range(self.rows)
            for column in range(self.columns)
        ]

    def one_per_row(self) -> "Tile":
        return Tile(self.rows, 1, self.rows_used, 1)

    def spread(self, per_row: Vector) -> Vector:
        return per_row.shuffled([row for row in range(self.rows) for _ in range(self.columns)])

    def in_use(self, function: Function) -> Vector:
        return lane_mask(function, [offset is not None for offset in self.offsets(0, 0)])


class Rows:
    """The rows of a kernel's domain that start at one outer index."""

    def __init__(
        self,
        function: Function,
        kernel: Kernel,
        pointers: Sequence[str],
        index: Sequence[str | int],
    ) -> None:
        self.function, self.kernel, self.pointers, self.index = function, kernel, pointers, index
        self._starts = {item: self._start(item) for item in dict.fromkeys(kernel.accesses)}

    def _start(self, item: Access) -> str:
        offset = self.function.dot(self.index, item.strides)
        return self.function.advance(self.pointers[item.parameter], self._element(item), offset)

    def _element(self, item: Access) -> str:
        return memory_type(self.kernel.parameters[item.parameter])

    def address(self, item: Access, position: str | int) -> str:
        offset = self.function.dot([position], [item.step])
        return self.function.advance(self._starts[item], self._element(item), offset)

    def compute(
        self, numbers: Iterable[int], values: dict[int, Vector], tile: Tile, position: str | int
    ) -> None:
        """Add instructions' values to `values`, which holds what they need besides."""
        function = self.function
        for number in numbers:
            instruction = self.kernel.instructions[number]
            op, dtype, args, payload = instruction
            if op == "Literal":
                value = Vector.full(function, instruction.literal, dtype, tile.rows * tile.columns)
            elif op == "Load":
                offsets = tile.offsets(payload.strides[-1], payload.step)
                value = access.load(function, self.address(payload, position), dtype, offsets)
            elif op == "Index":
                value = self._positions(payload, tile, position)
            else:
                op = "ExpUpToZero" if op == "Exp" and self._is_less_its_maximum(args[0]) else op
                value = compute(op, dtype, *(values[arg] for arg in args))
            values[number] = value

    def _is_less_its_maximum(self, number: int) -> bool:
        """Whether an instruction is x - max(x), where the maximum covers every position."""
        instructions = self.kernel.instructions
        if instructions[number].op != "Sub":
            return False
        x, subtracted = instructions[number].args
        op, _, args, reduction = instructions[subtracted]
        if op != "Reduce" or args != (x,) or reduction.combiner != "Maximum":
            return False
        return all(stage.length <= reduction.length for stage in self.kernel.stages)

    def _positions(self, item: Access, tile: Tile, position: str | int) -> Vector:
        function = self.function
        first = function.dot([*self.index, position], [*item.strides, item.step], item.parameter)
        one = Vector(function, function.let(f"bitcast i64 {first} to <1 x i64>"), INT64, 1)
        offsets = tile.offsets(item.strides[-1], item.step)
        steps = Vector(
            function, f"<{', '.join(f'i64 {n or 0}' for n in offsets)}>", INT64, len(offsets)
        )
        return one.shuffled([0] * len(offsets)) + steps

    def store(self, item: Store, value: Vector, tile: Tile, position: str | int) -> None:
        offsets = tile.offsets(item.access.strides[-1], item.access.step)
        access.store(value, self.address(item.access, position), offsets)
