"""Matrix products: one tiled kernel where they are small or thin, and cuBLAS elsewhere."""

import math
from dataclasses import dataclass

from graphviz_opt.kernel.emitter import Emitter
from graphviz_opt.kernel.form import Kernel, make_kernel
from graphviz_opt.kernel.layout import Sizes, parts, power_of_two_from
from graphviz_opt.kernel.products import Product, multiply_by_library
from graphviz_opt.kernel.steps import Launch

from .expressions import memory_type, register_type
from .schedule import Pointer, Schedule, index_type
from .stages import Body, offset

_SIDE = 16  # of a block of threads, as in tiles.cuh
_ENOUGH_BLOCKS = 128
# cuBLAS multiplies faster, but costs a call from Python and a second pass for the epilogue.
_SHALLOW, _DEEPEST, _FEW_MULTIPLICATIONS = 64, 1024, 2**27


@dataclass(frozen=True)
class MatMulKernel:
    """The epilogue's domain is the result. Its arguments are followed by those for a and b."""

    form: Kernel
    depth: int
    a_strides: Sizes
    b_strides: Sizes
    pointers: tuple[Pointer, ...] = ()
    threads = _SIDE * _SIDE

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.outer[-1], self.form.stores[0].length

    @property
    def each(self) -> tuple[int, int]:
        """The rows and columns that a thread computes: as many as leave the device busy."""
        rows, columns = (min(4, power_of_two_from(parts(size, _SIDE))) for size in self.shape)
        while rows * columns > 1 and self._blocks(rows, columns) < _ENOUGH_BLOCKS:
            rows, columns = (rows // 2, columns) if rows >= columns else (rows, columns // 2)
        return rows, columns

    @property
    def blocks(self) -> int:
        return self._blocks(*self.each)

    def _blocks(self, rows: int, columns: int) -> int:
        tiles = parts(self.shape[0], _SIDE * rows) * parts(self.shape[1], _SIDE * columns)
        return math.prod(self.form.outer[:-1]) * tiles


def multiply(emitter: Emitter, product: Product) -> None:
    if not _suits_tiles(product):
        return multiply_by_library(emitter, product)
    a, b = product.a, product.b
    epilogue, arguments = make_kernel([(product.epilogue, product.out)], merge_axes=False)
    arguments += [(a.buffer, a.offset), (b.buffer, b.offset)]
    kernel = MatMulKernel(epilogue, a.shape[-1], a.strides, b.strides)
    return emitter.steps.append(Launch(emitter.node, kernel, arguments))


def _suits_tiles(product: Product) -> bool:
    shape, depth = product.out.shape, product.a.shape[-1]
    is_small = math.prod(shape) * depth <= _FEW_MULTIPLICATIONS
    is_thin = depth <= _SHALLOW or min(shape[-2:]) <= _SIDE
    return depth <= _DEEPEST and (is_small or is_thin)


def print_matmul(kernel: MatMulKernel, name: str) -> str:
    form, depth, (rows, columns), each = kernel.form, kernel.depth, kernel.shape, kernel.each
    batch, (tall, wide) = form.outer[:-1], (_SIDE * count for count in each)
    operands = [
        ("a", "top", tall, rows, kernel.a_strides),
        ("b", "left", wide, columns, (*kernel.b_strides[:-2], *kernel.b_strides[:-3:-1])),
    ]
    reaches = [
        sum(abs(stride) * n for stride, n in zip(strides, (*batch, size, depth), strict=True))
        for *_, size, strides in operands
    ]
    index, dtype = index_type(form, *reaches), kernel.pointers[-1].dtype
    kind = register_type(dtype)
    body = Body(form, kernel.pointers, index)
    down, across = parts(rows, tall), parts(columns, wide)
    body.add(f"// {rows} x {depth} times {depth} x {columns}, in tiles of {tall} x {wide}.")
    body.add(f"const {index} tile = blockIdx.x;")
    body.add(f"const {index} top = tile / {across} % {down} * {tall};")
    body.add(f"const {index} left = tile % {across} * {wide};")
    used = [*body.strides, kernel.a_strides, kernel.b_strides]
    body.split_index(f"tile / {down * across}", batch, used)
    for parameter, (label, first, tile, size, strides) in enumerate(operands, len(form.parameters)):
        sizes = ", ".join(map(str, (tile, size, depth, *strides[-2:])))
        matrix = f"p{parameter}{offset(strides[:-2])}"
        types = f"{memory_type(dtype)}, {kind}, {index}"
        body.add(f"Operand<{types}, {sizes}> {label}{{{matrix}, {first}}};")
    body.add(f"{kind} sums[{each[0]}][{each[1]}] = {{}};")
    body.add(f"multiply_tiles<{depth}>(sums, a, b);")
    body.add("")
    body.add(f"const {index} column = left + threadIdx.x % {_SIDE} * {each[1]};")
    with body.block(f"for (int i = 0; i < {each[0]}; i++)", "unroll"):
        row = f"i{len(batch)}"
        body.add(f"const {index} {row} = top + threadIdx.x / {_SIDE} * {each[0]} + i;")
        body.add(f"if ({row} >= {rows}) return;")
        body.stage(form.stages[0], Schedule(_SIDE * across, each[1], passes=1), "column")
    return body.definition(name, kernel.threads)
