"""A 3 x 3 convolution with fewer multiplications, by Winograd's minimal filtering.

A filter and a patch of the image are read as polynomials, and evaluated at a few points. There the
convolution is one product for each point. A tile of the result is then interpolated from those.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphviz_opt.ir import Op, Spec, Value
from graphviz_opt.ir.sizes import ceil_div
from graphviz_opt.ir.spec import Array

from .indexing import Concat, Slice
from .linalg import MatMul, activate
from .padding import Pad
from .shape import Reshape, Transpose
from .spatial import Conv, explicit_pads

# By the side of a tile. Infinity is one point more.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}


class Transforms(NamedTuple):
    """Along one axis, `of_products @ ((of_filter @ w) * (of_patch @ x))` is the convolution."""

    of_patch: Array
    of_filter: Array
    of_products: Array


@functools.cache
def winograd_transforms(tile: int) -> Transforms:
    points = np.array(_POINTS[tile], float)

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    # Lagrange's polynomials, whose divisors go to the filter, which is transformed only once.
    others = [np.delete(points, at) for at in range(len(points))]
    divisors = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    rows = [np.append(np.poly(rest)[::-1], 0) for rest in others]
    of_patch = np.array([*rows, np.poly(points)[::-1]])
    return Transforms(of_patch, powers(3) / np.append(divisors, 1)[:, None], powers(tile).T)


def transformed_filters(filters: Array, tile: int) -> Array:
    """For each pair of points, a matrix from channels to filters."""
    along = winograd_transforms(tile).of_filter
    count, depth = filters.shape[:2]
    matrices = np.kron(along, along) @ filters.reshape(count, depth, 9).T.reshape(9, -1)
    return matrices.reshape(-1, depth, count).astype(filters.dtype)


def _on_both_axes(matrix: Array, grid: Sequence[Sequence[Value]]) -> list[list[Value]]:
    """`matrix @ grid @ matrix.T`, with no multiplication by 0 or 1."""

    def combined(weights: Array, values: Sequence[Value]) -> Value:
        terms = sorted(zip(weights.tolist(), values, strict=True), key=lambda term: term[0] <= 0)
        total, *rest = (x if abs(n) == 1 else x * abs(n) for n, x in terms if n)
        for n, x in zip([n for n, _ in terms if n][1:], rest, strict=True):
            total = total + x if n > 0 else total - x
        return total

    for _ in range(2):
        grid = [[combined(weights, row) for row in grid] for weights in matrix]
    return list(map(list, grid))


def _winograd(
    x: Value, filters: Value, matrices: Value, *terms: Value, tile: int, pads: Any = (), **last: Any
) -> Value:
    (batch, depth, *space), count, side = x.spec.sizes, filters.spec.sizes[0], tile + 2
    top, left, bottom, right = explicit_pads(space, (3, 3), pads=pads)
    height, width = space[0] + top + bottom - 2, space[1] + left + right - 2
    down, across = ceil_div(height, tile), ceil_div(width, tile)
    bottom, right = bottom + down * tile - height, right + across * tile - width
    image = Pad(Transpose(x, perm=(0, 2, 3, 1)), pads=(top, left, bottom, right), axes=(1, 2))

    def of_each_patch(i: int, j: int) -> Value:
        stops = i + (down - 1) * tile + 1, j + (across - 1) * tile + 1
        return Slice(image, starts=(i, j), stops=stops, steps=(tile, tile), axes=(1, 2))

    def at_points(n: int) -> Value:
        return Slice(products, starts=(n,), stops=(n + 1,), steps=(1,), axes=(0,))

    of_patch, _, of_products = winograd_transforms(tile)
    patches = [[of_each_patch(i, j) for j in range(side)] for i in range(side)]
    values = Concat(*(x for row in _on_both_axes(of_patch, patches) for x in row), axis=0)
    products = MatMul(Reshape(values, shape=(side**2, batch * down * across, depth)), matrices)
    grid = [[at_points(i * side + j) for j in range(side)] for i in range(side)]
    pixels = (x for row in _on_both_axes(of_products, grid) for x in row)
    tiles = Reshape(Concat(*pixels, axis=0), shape=(tile, tile, batch, down, across, count))
    whole = Reshape(
        Transpose(tiles, perm=(2, 3, 0, 4, 1, 5)), shape=(batch, down * tile, -1, count)
    )
    result = Slice(whole, starts=(0, 0), stops=(height, width), steps=(1, 1), axes=(1, 2))
    terms = (*(Reshape(bias, shape=(count, 1, 1)) for bias in terms[:1]), *terms[1:])
    total = functools.reduce(operator.add, terms, Transpose(result, perm=(0, 3, 1, 2)))
    return activate(total, **last)


def _infer(x: Spec, filters: Spec, matrices: Spec, *terms: Spec, tile: int, **attrs: Any) -> Any:
    return Conv.infer(x, filters, *terms, **attrs)


def _flops(inputs: Sequence[Sequence[int]], output: Sequence[int], tile: int, **attrs: Any) -> int:
    (points, depth, count), (batch, _, height, width) = inputs[2], output
    return 2 * points * depth * count * batch * ceil_div(height, tile) * ceil_div(width, tile)


# A Conv with a stride of 1 and one group, and after its filters their `transformed_filters`. The
# filters themselves are only there to be saved.
Winograd = Op(
    "Winograd",
    _infer,
    expand=_winograd,
    flops=_flops,
    contracts=True,
    spatial=True,
    needs_sizes=True,
)
