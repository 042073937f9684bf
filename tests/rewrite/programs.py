"""Seeded random NumPy programs, with views and in-place writes, for property tests."""

import random

import numpy as np

from graphviz_opt import nn

EXACT = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a * 1,
    lambda a, b: a * 2,
    lambda a, b: a + 0,
    lambda a, b: a / 4,
    lambda a, b: -a,
    lambda a, b: np.negative(-a),
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a.copy(),
    lambda a, b: np.ones_like(a),
    lambda a, b: np.abs(a),
]
ROUNDING = [
    lambda a, b: a / 3,
    lambda a, b: a / 41,
    lambda a, b: a / (b * b + 1),
    lambda a, b: a @ b,
    lambda a, b: a @ b + a[0],
    lambda a, b: np.tanh(a),
    lambda a, b: np.exp(-np.abs(a)),
    lambda a, b: np.log(np.abs(a) + 1e-8),
    lambda a, b: np.maximum(a, 0),
    lambda a, b: np.where(a > 0, b, a),
    lambda a, b: a - a.mean(-1, keepdims=True),
    lambda a, b: a * b.sum(0),
    lambda a, b: nn.softmax(a),
    lambda a, b: nn.gelu(a),
    lambda a, b: nn.sigmoid(a),
]


def random_program(seed, steps=EXACT, length=10, writes=0.2, altered=None):
    """A function of two square matrices. Line number `altered` takes another of the steps."""
    chooser = random.Random(seed)
    lines = [
        (
            None if chooser.random() < writes else chooser.randrange(len(steps)),
            chooser.randrange(max(0, count - 4), count),
            chooser.randrange(count),
        )
        for count in range(2, length + 2)
    ]
    if altered is not None:
        step, *operands = lines[altered]
        lines[altered] = (((step or 0) + chooser.randrange(1, len(steps))) % len(steps), *operands)
    returned = chooser.randrange(length)

    def program(x, y):
        values = [x, y]
        for step, first, second in lines:
            a, b = values[first], values[second]
            if step is None:
                a += b * 0.5
            values.append(a if step is None else steps[step](a, b))
        return values[-1], values[-2] + values[returned]

    return program
