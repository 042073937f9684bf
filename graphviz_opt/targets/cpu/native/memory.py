"""Memory for arenas and large results, and NumPy views of a plan's layouts."""

import math
import os
import sys
import threading
from collections.abc import Sequence

import numpy as np

from graphviz_opt.ir.spec import Array, DType
from graphviz_opt.loops.lazy import Layout

LARGE = 2**16  # bytes, from which a block is worth aligning and keeping
_MOST_KEPT_BYTES, _MOST_KEPT_BLOCKS = 2**29, 64
_ALIGNMENT = 64

# New pages cost as much to fault in as a kernel costs to run, so blocks are used again once no
# array refers to them. Each entry is a block and its first aligned byte, oldest first.
_blocks: list[tuple[Array, int]] = []
_lock = threading.Lock()


def _new_block(size: int) -> tuple[Array, int]:
    if size >= 2**62:
        raise MemoryError
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block, -block.ctypes.data % _ALIGNMENT


def aligned(shape: Sequence[int], dtype: DType) -> Array:
    return np.ndarray(shape, dtype, *_new_block(math.prod(shape) * dtype.itemsize))


def _references(entry: tuple[Array, int]) -> int:
    return sys.getrefcount(entry[0])


_UNUSED = _references(_new_block(0))


def recycled(shape: Sequence[int], dtype: DType, size: int) -> Array:
    """An array of `size` bytes that shares memory with no array that is still alive."""
    with _lock:
        for index in range(len(_blocks) - 1, -1, -1):
            entry = _blocks[index]
            if len(entry[0]) == size + _ALIGNMENT and _references(entry) == _UNUSED:
                del _blocks[index]
                break
        else:
            entry = _new_block(size)
            while _blocks and (
                len(_blocks) >= _MOST_KEPT_BLOCKS
                or size + sum(len(block) for block, _ in _blocks) > _MOST_KEPT_BYTES
            ):
                del _blocks[0]
        if size <= _MOST_KEPT_BYTES:
            _blocks.append(entry)
        return np.ndarray(shape, dtype, *entry)


def release() -> None:
    """Let go of every kept block. Those that arrays still refer to live on with them."""
    with _lock:
        _blocks.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def view(array: Array, start: int, layout: Layout) -> Array:
    """The layout as an array. Its buffer starts `start` bytes after `array`'s first element."""
    dtype = layout.buffer.dtype
    if 0 in layout.shape:
        return np.empty(layout.shape, dtype)
    if not array.flags.c_contiguous:
        reach = [
            (size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)
        ]
        lowest = array[tuple(slice(None, None, -1 if span < 0 else 1) for span in reach)]
        count = sum(map(abs, reach)) // array.itemsize + 1
        array = np.lib.stride_tricks.as_strided(lowest, (count,), (array.itemsize,))
        start -= sum(span for span in reach if span < 0)
    strides = [stride * dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, dtype, array, start + layout.offset * dtype.itemsize, strides)
