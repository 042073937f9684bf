"""Gradients, against finite differences in float64 and against JAX."""

import importlib.util
import itertools

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn, ops
from tests.support import MODES, assert_close, normal, ops_of, require

ROWS = np.array([2, 0, 2])


def arrays(*shapes):
    return [normal(*shape, dtype="float64", seed=seed) for seed, shape in enumerate(shapes)]


def weighted(function):
    """A scalar that depends on each element of each result differently."""

    def loss(parameters):
        results = function(*parameters)
        results = results if isinstance(results, list | tuple) else [results]
        return sum((item * normal(*item.shape, dtype="float64", seed=9)).sum() for item in results)

    return loss


def check_gradient(loss, parameters):
    gradients = gvo.grad(loss)(parameters)
    directions = [normal(*p.shape, dtype="float64", seed=7) for p in parameters]
    for index, (gradient, direction) in enumerate(zip(gradients, directions, strict=True)):
        moved = [
            [
                p + step * direction * (i == index) if i == index else p.copy()
                for i, p in enumerate(parameters)
            ]
            for step in (1e-6, -1e-6)
        ]
        slope = (loss(moved[0]) - loss(moved[1])) / 2e-6
        assert gradient.shape == direction.shape
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-7)
    for fused, eager in zip(gvo.jit(gvo.grad(loss))(parameters), gradients, strict=True):
        assert_close(fused, eager, scale=100)


def in_place(x, y):
    h = x * y
    view = h[1:]
    h += y
    h[0] = x[1] * 3
    h.T[1:3] *= h[:, 0]
    h[ROWS, ROWS] = y[:3] * y[1:]
    return view * h[:2], h


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: (x + y, x * y, x / y, x - y), [(3, 1, 4), (2, 1)]),
        (lambda x, y: np.where(x > 0, x, y) * np.maximum(x, y), [(3, 4), ()]),
        (
            lambda x: (x.sum(0), x.mean((0, 2), keepdims=True), x.max(1), x.min(), x.prod(2)),
            [(2, 3, 4)],
        ),
        (
            lambda x: (
                x.var(0),
                x.std(),
                x.cumsum(1),
                np.linalg.norm(x),
                x**3,
                2**x,
                x.clip(-1, 1),
            ),
            [(3, 4)],
        ),
        (
            lambda x: (x[1:, ::-2], x[0], x[ROWS], x[ROWS, ROWS], x[:, ROWS], x[None, 1, 2]),
            [(3, 4)],
        ),
        (
            lambda x: (x.T.reshape(2, 6), *np.split(x, 2, 1)[:1], np.tile(x, 2), np.pad(x, 1)),
            [(3, 4)],
        ),
        (
            lambda x, y: (np.concatenate([x, y]), np.stack([x[0], y[1]]), np.roll(x, 1)),
            [(3, 4), (2, 4)],
        ),
        (lambda x, y: x @ y, [(2, 3, 4), (4, 5)]),
        (lambda x, y: x @ y, [(3, 4), (2, 4, 5)]),
        (lambda x, y: x @ y, [(2, 1, 3, 4), (3, 4, 2)]),
        (lambda x, y: (x @ y, y @ x.mT, y @ y), [(2, 3, 4), (4,)]),
        (lambda x, y: np.einsum("abc,cd->da", x, y), [(2, 3, 4), (4, 5)]),
        (
            lambda x: (nn.softmax(x), nn.softmax(x, 0), nn.gelu(x), nn.sigmoid(x), nn.erf(x)),
            [(3, 4)],
        ),
        (lambda x, g, b: nn.layer_norm(x, g, b), [(3, 4), (4,), (4,)]),
        (lambda x: nn.dropout(x, 0.6, seed=3), [(5, 4)]),
        (lambda x, y: x * 2, [(3,), (2,)]),
        (in_place, [(3, 4), (4,)]),
    ],
)
def test_against_finite_differences(function, shapes):
    check_gradient(weighted(function), arrays(*shapes))


@pytest.mark.parametrize(
    ("transpose_a", "transpose_b"), list(itertools.product([False, True], repeat=2))
)
def test_fused_matmul(transpose_a, transpose_b):
    biases = [(), (5,), (1, 5), (3, 1), (3, 5), (2, 1, 5), (2, 3, 5), (1, 1), (1,)]

    def function(a, b, *biases):
        return [
            nn.fused_matmul(a, b, transpose_a, transpose_b, bias, activation)
            for bias, activation in zip(biases, ops.ACTIVATIONS, strict=True)
        ]

    shapes = [(2, 4, 3) if transpose_a else (2, 3, 4), (5, 4) if transpose_b else (4, 5)]
    check_gradient(weighted(function), arrays(*shapes, *biases))


def test_second_derivatives():
    assert gvo.grad(gvo.grad(lambda x: np.sin(x) * x**3))(2.0) == pytest.approx(
        (12 - 8) * np.sin(2) + 24 * np.cos(2)
    )

    def loss(parameters):
        w, b = parameters
        return nn.softmax(np.tanh(normal(3, 4) @ w + b)[ROWS, 1:]).prod(0).sum()

    check_gradient(lambda p: sum((g * g).sum() for g in gvo.grad(loss)(p)), arrays((4, 5), (5,)))


def test_reference_cases():
    assert gvo.grad(lambda x: ((x @ x) @ (x @ x)).sum())(np.array([[3.0]])).tolist() == [[108]]
    zeros, ones = np.zeros((1, 2)), np.ones((2, 2))
    for run in (lambda f: f, gvo.jit):
        assert run(gvo.grad(lambda x: np.maximum(x @ ones, 0).sum()))(zeros).tolist() == [[1, 1]]
        assert run(gvo.grad(lambda x: nn.relu(x @ ones).sum()))(zeros).tolist() == [[0, 0]]
        assert run(gvo.grad(np.prod))(np.array([2.0, 0, 3])).tolist() == [0, 6, 0]


@pytest.mark.parametrize("mode", MODES)
def test_two_symbols_may_broadcast_at_run_time(mode):
    both = gvo.grad(lambda x, y: (x * y).mean(), (0, 1))
    result = gvo.optimize(gvo.trace(both, gvo.Spec(("a", 2)), gvo.Spec(("b", 2))))
    assert "BroadcastGradientArgs" in ops_of(result.graph)
    program = gvo.compile(result.graph, mode)
    for a, b in [(3, 3), (1, 3), (3, 1)]:
        x, y = normal(a, 2), normal(b, 2, seed=1)
        for actual, expected in zip(program(x, y), both(x, y), strict=True):
            assert_close(actual, expected)


def test_a_whole_model_matches_jax():
    require(importlib.util.find_spec("jax"), "JAX is not installed")
    import jax

    x, labels = normal(3, 8, 6), np.array([1, 0, 3, 2, 2, 1, 0, 3])

    def loss(p, xp):
        h = c = xp.zeros_like(x[0] @ p["w"][:, :5])
        for step in x:
            i, f, g, o = xp.split(step @ p["w"] + h @ p["u"] + p["b"], 4, axis=1)
            c = c / (1 + xp.exp(-f)) + xp.tanh(g) / (1 + xp.exp(-i))
            h = xp.tanh(c) / (1 + xp.exp(-o))
        logits = xp.maximum(h @ p["out"][0] + p["out"][1], 0)
        logits = logits - logits.max(1, keepdims=True)
        return (xp.log(xp.exp(logits).sum(1)) - logits[np.arange(8), labels]).mean()

    p = {"w": normal(6, 20), "u": normal(5, 20), "b": normal(20), "out": (normal(5, 4), normal(4))}
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.leaves(jax.jit(jax.value_and_grad(lambda p: loss(p, jax.numpy)))(p))
    both = gvo.value_and_grad(lambda p: loss(p, np))
    for run in (both, gvo.jit(both)):
        for actual, wanted in zip(jax.tree.leaves(run(p)), expected, strict=True):
            assert_close(actual, wanted)


def test_gradients_are_arrays_of_their_own():
    first, second = gvo.jit(gvo.grad(lambda x, y: (x + y).sum(), (0, 1)))(np.ones(3), np.ones(3))
    first += 1
    assert second.tolist() == [1, 1, 1]


def test_auxiliary_results_and_closures():
    def outer(x):
        gradient, extra = gvo.grad(lambda scale: ((x * scale).sum(), x + 1), has_aux=True)(2.0)
        return gradient, extra

    gradient, extra = gvo.jit(outer)(np.arange(3.0))
    assert (gradient, extra.tolist()) == (3, [1, 2, 3])


def write_to_parameter(x):
    x += 1
    return x.sum()


@pytest.mark.parametrize(
    ("function", "argument", "cause"),
    [
        (lambda x: x * 2, np.ones(3), r"scalar.*\(3,\)"),
        (lambda x: (x.sum(), x), np.ones(3), "not a tuple"),
        (lambda x: x.sum(), np.arange(3), "argument 0 is int64"),
        (lambda x: x * 2.0, 3, "argument 0 is int64"),
        (lambda x: nn.dropout(np.ones(3), x, 0).sum(), 0.5, "CheckProbability .* has no gradient"),
        (write_to_parameter, np.ones(3), "only write to arrays that it made"),
    ],
)
def test_errors(function, argument, cause):
    with pytest.raises(gvo.Error, match=cause):
        gvo.grad(function)(argument)


def test_a_gradient_may_be_written_to_inside_a_trace():
    def function(x, y):
        first, second = gvo.grad(lambda x, y: ((x + y) ** 2).sum(), (0, 1))(x, y)
        first *= 0
        return first, second

    first, second = gvo.jit(function)(np.ones(2), np.ones(2))
    assert (first.tolist(), second.tolist()) == ([0, 0], [4, 4])


def test_other_arguments_may_be_used_as_concrete_values():
    def loss(w, labels, decay):
        return (w * np.eye(3)[labels]).sum() + (decay * (w * w).sum() if decay > 0 else 0)

    assert gvo.grad(loss)(np.ones(3), ROWS, 0.5).tolist() == [2, 1, 3]


def test_a_masked_update_keeps_nan_from_the_other_elements_out():
    def loss(x):
        y = x.copy()
        y[y > 0] **= 0.5
        return y.sum()

    assert gvo.grad(loss)(np.array([4.0, -9.0, 0.0])).tolist() == [0.25, 1, 1]


def test_a_masked_update_keeps_nan_out_of_the_gradients_of_its_operands():
    def normalized(x):
        y = x.copy()
        y[x > 0] /= np.maximum(x, 0).sum()  # by 0, if nothing is selected
        return y.sum()

    def rooted(x, shift):
        y, mask = x.copy(), x > shift
        part = y[mask]
        part -= shift
        part **= 0.5
        y[mask] = part
        return y.sum()

    assert gvo.grad(normalized)(np.array([-1.0, -2.0])).tolist() == [1, 1]
    by_x, by_shift = gvo.grad(rooted, (0, 1))(np.array([6.0, -9.0]), 2.0)
    assert (by_x.tolist(), by_shift) == ([0.25, 1], -0.25)
