"""Brings every matrix product to one shape, (*batch, M, K) @ (*batch, K, N), for a back end."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphviz_opt.ir import Node
from graphviz_opt.ir.scalar import Expr
from graphviz_opt.ir.spec import FLOAT16, FLOAT32, FLOATS, Array, accumulator_dtype

from .emitter import Emitter
from .layout import Layout, NotAView
from .lazy import Lazy, load
from .steps import Call

_FEW_MULTIPLICATIONS = 512


@dataclass(frozen=True)
class Product:
    """`out = epilogue`, an expression in which the leaf Product stands for `a @ b`.

    `a` and `b` are floats with any strides, and `out` is row-major. Products of float16 are added
    up in float32, which is then the leaf's type.
    """

    a: Layout
    b: Layout
    epilogue: Lazy
    out: Layout


# A back end adds the steps for a product to the emitter.
Multiply = Callable[[Emitter, Product], None]


def lower_product(
    emitter: Emitter,
    node: Node,
    a: Lazy,
    b: Lazy,
    finish: Callable[[Lazy], Lazy],
    multiply: Multiply,
) -> Lazy:
    """`finish` applies the bias and the activation."""
    shape, dtype, working = node.outputs[0].spec.sizes, a.dtype, accumulator_dtype(a.dtype)
    a = (
        a.reshape((1, -1) if a.size else (1, 0))
        if a.ndim == 1
        else _swapped(a, node.attrs.get("transpose_a"))
    )
    b = b.reshape((b.size, 1)) if b.ndim == 1 else _swapped(b, node.attrs.get("transpose_b"))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    full = (*batch, rows, columns)
    if depth == 0 or 0 in full:
        zero = Expr("Literal", dtype, payload=dtype.type(0))
        return finish(Lazy(emitter.pool, zero, shape))
    a, b = (emitter.lazy(emitter.in_memory(x)) for x in (a, b))
    if (
        dtype not in FLOATS
        or 1 in (columns, depth)
        or rows * depth * columns <= _FEW_MULTIPLICATIONS
    ):
        total = _as_reduction(emitter, a, b, full)
        return finish(total.with_expr(total.expr.cast(dtype)).reshape(shape))
    left, right = (emitter.in_memory(x).broadcast_to((*batch, *x.shape[-2:])) for x in (a, b))
    leaf = Lazy(emitter.pool, Expr("Product", working).cast(dtype), shape)
    out = emitter.temporary(dtype, shape)
    multiply(
        emitter, _without_batch(Product(left, right, finish(leaf).reshape(full), out.reshape(full)))
    )
    return emitter.lazy(out)


def _swapped(x: Lazy, transpose: bool | None) -> Lazy:
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if transpose else x


def _as_reduction(emitter: Emitter, a: Lazy, b: Lazy, full: tuple[int, ...]) -> Lazy:
    """For integers, vectors and tiny matrices, an ordinary kernel is as good as any."""
    space = (*full, a.shape[-1])
    b = _swapped(b, True)
    left = a.reshape((*a.shape[:-1], 1, a.shape[-1])).broadcast_to(space)
    right = b.reshape((*b.shape[:-2], 1, *b.shape[-2:])).broadcast_to(space)
    terms = left.with_expr(
        left.expr.cast(accumulator_dtype(a.dtype)) * right.expr.cast(accumulator_dtype(a.dtype))
    )
    if space[-1] == 1:
        return terms.with_expr(terms.expr + 0).reshape(full)
    return emitter.reduce(terms, [len(full)], "Add")


def _without_batch(product: Product) -> Product:
    """A batch that shares one `b` is a single taller product, if the strides allow."""
    a, b, out = product.a, product.b, product.out
    if not any(b.strides[:-2]):
        tall = (math.prod(out.shape[:-1]), out.shape[-1])
        with contextlib.suppress(NotAView):
            shared = Layout(b.buffer, b.offset, b.shape[-2:], b.strides[-2:])
            return Product(
                a.reshape((tall[0], a.shape[-1])),
                shared,
                product.epilogue.reshape(tall),
                out.reshape(tall),
            )
    return product


def widened(emitter: Emitter, product: Product) -> Product:
    """The product with float32 copies of float16 operands."""
    if product.a.buffer.dtype != FLOAT16:
        return product

    def copied(x: Layout) -> Layout:
        """A matrix that the batch repeats is copied once."""
        repeats = [stride == 0 for stride in x.strides[:-2]] + [False, False]
        ranges = [range(1 if same else n) for n, same in zip(x.shape, repeats, strict=True)]
        once = emitter.lazy(x.sliced(ranges))
        return emitter.copied(once.with_expr(once.expr.cast(FLOAT32))).broadcast_to(x.shape)

    return _without_batch(replace(product, a=copied(product.a), b=copied(product.b)))


def multiply_by_library(emitter: Emitter, product: Product) -> None:
    """BLAS or cuBLAS, and then one kernel for the epilogue."""
    product = widened(emitter, product)
    epilogue, out, dtype = product.epilogue, product.out, product.a.buffer.dtype
    raw = out if out.buffer.dtype == dtype else emitter.temporary(dtype, out.shape)
    emitter.steps.append(Call(emitter.node, _matmul, [product.a, product.b], [raw]))
    if epilogue.expr.op != "Product":
        expr = emitter.pool.rebuild(
            epilogue.expr, lambda e: load(raw) if e.op == "Product" else None
        )
        emitter.store([(epilogue.with_expr(expr), out)])


def _matmul(xp: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    xp.matmul(*inputs, out=outputs[0])
