"""Draws come from the user's generator, on every call, in NumPy's order."""

import random

import numpy as np
import pytest
from numpy.random import rand

import graphviz_opt as gvo
from tests.frontend.twins import check_twins
from tests.support import normal

X = normal(4, 3, dtype="float64")


def shuffled(x, generator):
    order, rows = np.arange(len(x)), list(x)
    generator.shuffle(order)
    random.shuffle(rows)
    return x[order], rows


def reseeded(x, generator):
    np.random.seed(5)
    return x + np.random.rand(3)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, g: x * (np.random.rand(*x.shape) > 0.5) + np.random.randn(3),
        lambda x, g: x + rand(),
        lambda x, g: x * random.random() + random.gauss(0, 1) + random.choice([1.0, 2.0, 4.0]),
        lambda x, g: g.normal(x, 2.0) * g.binomial(1, 0.5, x.shape) + g.random(dtype="float32"),
        lambda x, g: (g.random(3), x + g.random(3))[1],  # a draw that nothing reads still counts
        lambda x, g: x[np.random.choice(4, 2, replace=False)] + x[g.integers(4)],
        lambda x, g: np.random.choice(range(3), p=np.exp(x[0]) / np.exp(x[0]).sum()),
        lambda x, g: x[np.random.permutation(4)],
        lambda x, g: x + np.random.default_rng(3).random(3),
        lambda x, g: gvo.nn.dropout(x, 0.5, seed=g.integers(99)),
        shuffled,
        reseeded,
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_draws(draw, seed):
    def story(wrap):
        call, generator = wrap(draw), np.random.default_rng(seed)
        for step in range(4):
            yield call(X + step, generator), generator
            yield np.random.rand()
            generator = np.random.default_rng(9) if step == 2 else generator

    assert check_twins(story) == [1]


def test_an_unseeded_generator_is_new_on_every_call():
    draw = gvo.jit(lambda x: x + np.random.default_rng().random(3))
    assert not np.array_equal(draw(X), draw(X))


def test_a_compiled_snapshot_draws_anew_from_a_copy():
    generator = np.random.default_rng(0)
    program = gvo.compile(gvo.trace(lambda x: x + generator.random(3), X))
    first, second = program(X), program(X)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(first, X + generator.random(3))
