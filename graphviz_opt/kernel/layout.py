"""Buffers, and strided views of them that exist only at planning time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphviz_opt.ir.spec import Array, DType

Sizes = tuple[int, ...]


class NotAView(Exception):
    """No strides give that shape, so the elements have to be copied first."""


@dataclass(eq=False)
class Buffer:
    """A block of memory. Temporaries share an arena; outputs are new on every call."""

    kind: Literal["input", "constant", "temporary", "output"]
    dtype: DType
    shape: Sizes
    array: Array | None = None  # a constant's contents, contiguous

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def whole(self) -> Layout:
        return Layout.of(self, 0, self.shape, row_major(self.shape))


def parts(size: int, each: int) -> int:
    """How many parts it takes to cover a size."""
    return -(-size // each)


def power_of_two_from(size: int) -> int:
    return 1 << (size - 1).bit_length()


def row_major(shape: Sequence[int]) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, slots=True)
class Layout:
    """Element (i, j) is at offset + i * strides[0] + j * strides[1], counted in elements."""

    buffer: Buffer
    offset: int
    shape: Sizes
    strides: Sizes

    @staticmethod
    def of(buffer: Buffer, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Layout:
        """An axis of size 1 gets stride 0, so that equal views compare equal."""
        pairs = zip(shape, strides, strict=True)
        return Layout(buffer, offset, tuple(shape), tuple(0 if n == 1 else s for n, s in pairs))

    def transpose(self, order: Sequence[int]) -> Layout:
        shape, strides = ([part[axis] for axis in order] for part in (self.shape, self.strides))
        return Layout.of(self.buffer, self.offset, shape, strides)

    def broadcast_to(self, shape: Sequence[int]) -> Layout:
        added = [0] * (len(shape) - len(self.shape))
        return Layout.of(self.buffer, self.offset, shape, (*added, *self.strides))

    def sliced(self, ranges: Sequence[range]) -> Layout:
        pairs = list(zip(ranges, self.strides, strict=True))
        offset = self.offset + sum(part.start * stride for part, stride in pairs if part)
        strides = [part.step * stride for part, stride in pairs]
        return Layout.of(self.buffer, offset, [len(part) for part in ranges], strides)

    def reshape(self, shape: Sequence[int]) -> Layout:
        """A view exactly when NumPy's would be: each new axis must lie within one even run."""
        if 0 in shape:
            return Layout.of(self.buffer, self.offset, shape, row_major(shape))
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride and size > 1:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size > 1:
                runs.append((size, stride))
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                raise NotAView
            strides.append(stride)
            left, stride = left // size, stride * size
        return Layout.of(self.buffer, self.offset, shape, strides[::-1])
