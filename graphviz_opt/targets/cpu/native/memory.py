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
_MOST_KEPT_BYTES, _MOST_SIZES, _MOST_OF_A_SIZE = 2**29, 32, 256
_ALIGNMENT = 64

# New pages cost as much to fault in as a kernel costs to run, so blocks are used again once no
# array refers to them. Each entry is a block and its first aligned byte. They are kept by size,
# the size that was asked for last at the end.
_blocks: dict[int, list[tuple[Array, int]]] = {}
_kept_bytes = 0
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
    global _kept_bytes
    size += -size % 2 ** max(0, size.bit_length() - 4)  # so that a size that creeps up finds one
    with _lock:
        entries = _blocks[size] = _blocks.pop(size, [])
        for index in range(len(entries)):
            if _references(entries[index]) == _UNUSED:
                entries.append(entry := entries.pop(index))
                return np.ndarray(shape, dtype, *entry)
        entry = _new_block(size)
        if size <= _MOST_KEPT_BYTES:
            entries.append(entry)
            _kept_bytes += size
        for oldest, own in list(_blocks.items()):
            while own and (
                _kept_bytes > _MOST_KEPT_BYTES
                or len(own) > _MOST_OF_A_SIZE
                or len(_blocks) > _MOST_SIZES
            ):
                del own[0]
                _kept_bytes -= oldest
            if not own:
                del _blocks[oldest]
        return np.ndarray(shape, dtype, *entry)


def release() -> None:
    """Let go of every kept block. Those that arrays still refer to live on with them."""
    global _kept_bytes
    with _lock:
        _blocks.clear()
        _kept_bytes = 0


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
