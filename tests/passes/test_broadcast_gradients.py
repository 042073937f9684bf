from collections import Counter

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import Spec, nn
from tests.passes.trials import optimized, rules_of
from tests.support import MODES, assert_close, assert_same_bits, normal, ops_of

ALONE = ["broadcast_gradients"]
MACHINERY = {"Shape": 2, "BroadcastGradientArgs": 1, "Sum": 2, "Reshape": 2}


def gradients(op):
    return lambda x, y, g: gvo.grad(lambda x, y: (op(x, y) * g).sum(), (0, 1))(x, y)


def summed_to(array, shape):
    total = array.sum(tuple(range(array.ndim - len(shape))))
    return total.sum(tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


@pytest.mark.parametrize("op", [np.add, np.multiply])
def test_seven_nodes_go_where_the_shapes_are_equal(op):
    spec = Spec((2, 3))
    result = optimized(
        gvo.grad(lambda x, y: op(x, y).sum(), (0, 1)), spec, spec, level="exact", passes=ALONE
    )
    assert Counter(ops_of(result.original)) - Counter(ops_of(result.graph)) == MACHINERY


@pytest.mark.parametrize("op", [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.power])
@pytest.mark.parametrize("other", [("batch", 3), (3,), ("batch", 1), ()])
def test_symbols_and_every_broadcasting_op(op, other):
    spec = Spec(("batch", 3))
    result = optimized(gradients(op), spec, Spec(other), spec, level="exact", passes=ALONE)
    assert "BroadcastGradientArgs" not in ops_of(result.graph) and not result.refusals
    args = (
        abs(normal(4, 3)),
        normal(*[4 if size == "batch" else size for size in other]),
        normal(4, 3),
    )
    before, after = (gvo.compile(g, "eager")(*args) for g in (result.original, result.graph))
    for got, wanted in zip(after, before, strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize("shape", [(), (4,), (3, 1), (1, 3, 4), (2, 1, 4), (1, 1)])
def test_a_fixed_sum_where_the_axes_are_known(shape):
    x, y, g = normal(2, 3, 4), normal(*shape), normal(2, 3, 4, seed=1)
    graph = optimized(gradients(np.multiply), x, y, g, level="exact", passes=ALONE).graph
    assert not any(node.dynamic for node in graph.nodes)
    dx, dy = gvo.compile(graph, "eager")(x, y, g)
    assert_close(dx, g * y)
    assert_close(dy, summed_to(g * x, shape))


@pytest.mark.parametrize("shape", [(1, 2), (2,)])
def test_negative_zero_passes_through(shape):
    args = normal(1, 2), normal(*shape), np.float32([[-0.0, 1]])
    graph = optimized(gradients(np.add), *args, level="exact").graph
    assert_same_bits(gvo.compile(graph, "eager")(*args)[1], args[2].reshape(shape))


def test_two_symbols_are_not_equal():
    result = optimized(gvo.grad(lambda x, y: (x * y).sum(), (0, 1)), Spec(("n",)), Spec(("m",)))
    assert "undo_known_broadcast" not in rules_of(result)
    assert "may be 1 at run time" in result.refusals[0].reason
    dx, dy = gvo.compile(result.graph, "eager")(np.float32([2]), np.float32([1, 2, 3]))
    assert (dx.tolist(), dy.tolist()) == ([6], [2, 2, 2])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("loss", "x", "expected"),
    [
        (lambda x: ((x @ x) @ (x @ x)).sum(), 3, 108),
        (lambda x: np.maximum(x @ x, 0).sum() + np.maximum(x, 0).sum(), 0, 0.5),
        (lambda x: nn.relu(x @ np.float32([[1]])).sum(), 0, 0),
    ],
)
def test_reference_cases(loss, x, expected, mode):
    x = np.float32([[x]])
    graph = optimized(gvo.grad(loss), x, passes=None).graph
    assert gvo.compile(graph, mode)(x).tolist() == [[expected]]
