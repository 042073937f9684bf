"""Plans a matrix product: tile sizes, the split among threads, and packing constant weights."""

import math
import weakref
from dataclasses import dataclass

import numpy as np

from graphviz_opt.ir.spec import Array, DType
from graphviz_opt.kernel.emitter import Emitter
from graphviz_opt.kernel.form import Kernel, make_kernel
from graphviz_opt.kernel.layout import Buffer, Layout, Sizes, parts, row_major
from graphviz_opt.kernel.products import Product, multiply_by_library, widened
from graphviz_opt.kernel.steps import Launch

from . import memory, threads
from .host import host
from .schedule import SCRATCH_BYTES

_BLOCK_BYTES = 2**18  # of b, which a unit of work keeps in the second-level cache
_UNITS_PER_THREAD = 8


@dataclass(frozen=True)
class MatMulKernel:
    """The epilogue's domain is the result. Its arguments are followed by those for a and b.

    The innermost loop keeps a tile of the result in registers. It reads b in panels: strips as
    wide as a tile, with their rows one after another. A unit of work is a block of tiles.
    """

    epilogue: Kernel
    dtype: DType
    depth: int
    a_strides: Sizes
    b_strides: Sizes  # for packed weights, only those of the batch matter
    b_is_packed: bool
    lanes: int
    tile: tuple[int, int]
    block: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        return self.epilogue.outer[-1], self.epilogue.stores[0].length

    @property
    def unit_counts(self) -> Sizes:
        rows, columns = (
            parts(size, part) for size, part in zip(self.shape, self.block, strict=True)
        )
        return (*self.epilogue.outer[:-1], columns, rows)


def multiply(emitter: Emitter, product: Product) -> None:
    product = widened(emitter, product)
    a, b = product.a, product.b
    dtype, (*batch, rows, columns), depth = a.buffer.dtype, product.out.shape, a.shape[-1]
    lanes = host().vector_bytes // dtype.itemsize
    tile = _tile(rows, columns, lanes)
    panel_bytes = depth * tile[1] * dtype.itemsize
    if panel_bytes > SCRATCH_BYTES:
        return multiply_by_library(emitter, product)
    is_packed = b.buffer.kind == "constant" and not any(b.strides[:-2])
    b = _packed(b, tile[1]) if is_packed else b
    block = _block(math.prod(batch), rows, columns, tile, panel_bytes, is_packed)
    epilogue, arguments = make_kernel([(product.epilogue, product.out)], merge_axes=False)
    b_strides = (0,) * len(a.strides) if is_packed else b.strides
    kernel = MatMulKernel(
        epilogue, dtype, depth, a.strides, b_strides, is_packed, lanes, tile, block
    )
    arguments += [(a.buffer, a.offset), (b.buffer, b.offset)]
    return emitter.steps.append(Launch(emitter.node, kernel, arguments))


def _tile(rows: int, columns: int, lanes: int) -> tuple[int, int]:
    """As many sums as the registers hold, beside one row of b and one element of a."""
    vectors, most = parts(columns, lanes), host().registers // 8
    wide = parts(vectors, parts(vectors, most))
    tall = min(12, (host().registers - wide - 1) // wide)
    return parts(rows, parts(rows, tall)), wide * lanes


def _block(
    batch: int, rows: int, columns: int, tile: tuple[int, int], panel_bytes: int, is_packed: bool
) -> tuple[int, int]:
    """Split the columns first: blocks that share columns each pack the same part of b."""
    wanted = parts(_UNITS_PER_THREAD * threads.count(), batch)
    panels, tiles = parts(columns, tile[1]), parts(rows, tile[0])
    # Neighbouring panels write whole runs of cache lines, which matters if the depth is small.
    fewest = min(
        _BLOCK_BYTES // 4 // panel_bytes, panels // (2 * threads.count()) if batch == 1 else panels
    )
    per_block = min(panels, max(1, fewest, min(_BLOCK_BYTES // panel_bytes, panels // wanted)))
    blocks = parts(panels, per_block)
    shortest = 4 if is_packed or batch * blocks < threads.count() else 16
    bands = max(1, min(parts(wanted, blocks), tiles // shortest))
    return parts(tiles, bands) * tile[0], per_block * tile[1]


# Packed weights by their source, so that every input signature of a model shares one copy.
_PACKED: dict[tuple[int, int, Sizes, Sizes, int], Array] = {}


def _packed(b: Layout, width: int) -> Layout:
    source = b.buffer.array
    (depth, columns), strides = b.shape[-2:], b.strides[-2:]
    key = (id(source), b.offset, (depth, columns), strides, width)
    if key not in _PACKED:
        matrix = memory.view(source, 0, Layout(b.buffer, b.offset, (depth, columns), strides))
        panels = memory.aligned((parts(columns, width), depth, width), b.buffer.dtype)
        panels[-1] = 0
        for index, panel in enumerate(panels):
            strip = matrix[:, index * width : (index + 1) * width]
            np.copyto(panel[:, : strip.shape[1]], strip)
        _PACKED[key] = panels
        weakref.finalize(source, _PACKED.pop, key, None)
    shape = _PACKED[key].shape
    return Layout(
        Buffer("constant", b.buffer.dtype, shape, _PACKED[key]), 0, shape, row_major(shape)
    )
