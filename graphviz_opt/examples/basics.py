"""Small programs that each show a few rewrites."""

import numpy as np

from graphviz_opt.ir.spec import Array

from .example import example, normal


@example(lambda: (normal(2048, 64), normal(64, 512, scale=0.1), normal(512), normal(2048, 512)))
def tour(x: Array, w: Array, b: Array, state: Array) -> Array:
    """A layer that updates its state: Snapshot, Identity, a reciprocal and two fusions."""
    previous = state * 1  # must be a copy, because state is overwritten below
    hidden = np.maximum(x @ w + b, 0) * 1  # need not be
    state += hidden / 4
    return np.tanh(state - previous) * hidden + previous


@example(lambda: (normal(1024, 1024), normal(1024, 1024, seed=1)))
def snapshot(x: Array, y: Array) -> Array:
    """Two multiplications by one: one must stay a copy, and the other need not."""
    old_x = x * 1
    same_y = y * 1
    x += same_y
    return x - old_x


@example(lambda: (normal(1024, 1024), np.arange(1024, dtype="int32")))
def reciprocal(x: Array, counts: Array) -> tuple[Array, Array, Array, Array]:
    """Four divisions: an exact reciprocal, a rounded one, and two that must stay divisions."""
    return x / 4, x / 3, np.floor(x / 41), counts // 3


@example(lambda: (normal(2048, 2048), normal(2048, 2048, seed=1)))
def chain(x: Array, y: Array) -> Array:
    """Eight elementwise ops, each a trip through memory until they are fused."""
    return (x * 1 + 0) / 3 * y + np.maximum(x - y, 0) / 7
