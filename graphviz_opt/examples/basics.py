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
