"""No default rewrite moves a result across a jump or out of a function's domain."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn, ops
from tests.passes.trials import optimized, same_bits
from tests.support import assert_same_bits, normal, ops_of

X = np.array([49.0, 49, 98, 147])
WEIGHTS = np.diag([1.0, 1, 2, 1])


def through_a_write(x):
    y = np.zeros_like(x)
    y[1:] = x[1:] / 49
    return np.floor(y)


def through_an_indexed_write_and_another_view(x):
    y = np.zeros((2, 4))
    column = y[:, 0]
    y[np.array([1, 0])] = np.stack([x / 49, x])
    return column.astype(int)


def through_a_long_chain(x):
    y = x / 49
    for _ in range(40):
        y = np.minimum(abs(-y), x)
    return y >= 1


@pytest.mark.parametrize(
    "function",
    [
        through_a_write,
        through_an_indexed_write_and_another_view,
        through_a_long_chain,
        lambda x: np.floor(np.sqrt(x / 49)),
        lambda x: np.floor(x / 49 * x + np.pad(x, 1)[:4]),
        lambda x: np.sign(x / 49 - 1),
        lambda x: np.sqrt(x / 49 - 1),
        lambda x: np.sqrt(np.log(x / 49)),
        lambda x: (x / 49 - 1) ** 1.5,
        lambda x: (-1.0) ** (x / 49),
        lambda x: 1 / (x / 49 - 1),
        lambda x: 1 / (abs(x / 49 - 1) + 1e-30),
        lambda x: 0.0 ** (x / 49 - 1),
        lambda x: np.cbrt(x / 49 - 1),
        lambda x: np.median(x / 49) >= 1.5,
        lambda x: np.arccosh(x / 49),
        lambda x: np.log1p(-(x / 49)),
        lambda x: np.copysign(x, x / 49 - 1),
        lambda x: (x / 49 - 1).astype(bool),
        lambda x: x / 49 - 1 >= 0,
        lambda x: x / 49 == np.ones_like(x),
        lambda x: np.argmax(np.stack([x / 49, np.ones_like(x)]), 0),
        lambda x: np.argsort(np.concatenate([np.ones(1), x / 49]), kind="stable"),
        lambda x: np.digitize(x / 49, [1, 2]),
        lambda x: np.floor(np.cumsum(x / 49)),
        lambda x: np.floor(x @ WEIGHTS * (np.arange(1, 5) / 49) * 49),
        gvo.grad(lambda x: nn.relu(1 - x / 49).sum()),
    ],
)
def test_results_stay_on_their_side(function):
    same_bits(function, X, level="default")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.round(x, 2),
        lambda x: np.clip(np.floor(x * 100), 0, 900) / 100,
        lambda x: (x * 100).astype(int) / 100,
    ],
)
def test_a_rounded_number_is_the_nearest_to_its_decimals(function):
    x = np.arange(10_000) / 1000
    assert_same_bits(gvo.jit(function)(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.maximum(x / 3 + 1, 0),
        lambda x: np.floor((x / 3) @ normal(4, 4)),
        lambda x: np.sqrt((x / 3 - 1).sum()),
        lambda x: np.log(x / 3),
        lambda x: x * (np.sqrt(x / 3) + 1e-8) ** -1,
        lambda x: (np.exp(x / 3 - 1) + 1) ** -1,
        lambda x: np.sqrt((x / 3 - 1) ** 2 + 1),
        lambda x: np.log(np.maximum(1 - x / 3, 0.01)),
        lambda x: np.where(np.floor(x) > 1, x / 3 + 1, 0),
        gvo.grad(lambda x: nn.relu(x / 3).sum()),
    ],
)
def test_a_safe_quotient_is_still_rewritten(function):
    assert "Div" not in ops_of(optimized(function, normal(4), passes=["reciprocal"]).graph)


def test_a_users_rule_gets_the_same_care():
    @gvo.rule(ops.Div)
    def invert(node):
        return node.needs("rounding") or node.inputs[0] * (1 / node.inputs[1].fill)

    graph = gvo.trace(lambda x: (np.floor(np.tanh(x / 49)), x / 7), X)
    result = gvo.optimize(graph, passes=[], rules=[invert])
    assert (len(result.steps), result.refusals[0].missing) == (1, ("reassociate",))
    assert "floor" in result.refusals[0].reason
