"""gvo.nn, on arrays and traced."""

import numpy as np
import pytest
import scipy.special

import graphviz_opt as gvo
from graphviz_opt import nn
from tests.support import MODES, assert_close, assert_same_bits, normal, ops_of

X, SCALE, BIAS = normal(5, 33) * 3, normal(33), normal(33, seed=1)
CENTRED = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (nn.relu, np.maximum(X, 0)),
        (nn.sigmoid, scipy.special.expit(X)),
        (nn.erf, scipy.special.erf(X)),
        (nn.gelu, X * scipy.special.ndtr(X)),
        (lambda x: nn.gelu(x, True), X / 2 * (1 + np.tanh(0.7978845608 * (X + 0.044715 * X**3)))),
        (nn.softmax, scipy.special.softmax(X, -1)),
        (lambda x: nn.softmax(x, axis=0), scipy.special.softmax(X, 0)),
        (nn.layer_norm, CENTRED),
        (lambda x: nn.layer_norm(x, SCALE, BIAS), CENTRED * SCALE + BIAS),
        (lambda x: nn.layer_norm(x, bias=BIAS), CENTRED + BIAS),
        (lambda x: nn.fused_matmul(x, x, False, True, 1.0, "tanh"), np.tanh(X @ X.T + 1)),
    ],
)
def test_against_scipy(function, expected):
    assert_close(function(X), expected)
    assert_close(gvo.jit(function)(X), expected)


def test_fused_matmul_reference_case_and_errors():
    a, b = np.array([[1.0, 2, 3], [4, 5, 6]]), np.array([[0.0, 1], [-3, 2], [2, 1]])
    assert nn.fused_matmul(a, b, bias=np.ones(2), activation="relu").tolist() == [[1, 9], [0, 21]]
    with pytest.raises(gvo.Error, match="does not broadcast to the product"):
        nn.fused_matmul(a, b[:, :1], bias=np.ones((1, 4)))
    with pytest.raises(gvo.Error, match="Did you mean 'relu'"):
        nn.fused_matmul(a, b, activation="reul")


def test_dropout_keeps_the_right_share_and_scales_it():
    first, second = (nn.dropout(np.ones((300, 300), "float32"), 0.25, seed) for seed in (1, 2))
    assert set(np.unique(first)) == {0, 4}
    kept = first > 0
    assert kept.mean() == pytest.approx(0.25, abs=0.01)
    for other in (second > 0, np.roll(kept, 1), np.roll(kept, 1, 0), np.roll(second > 0, 1)):
        assert (kept & other).mean() == pytest.approx(0.25**2, abs=0.005)


@pytest.mark.parametrize("mode", MODES)
def test_dropout_draws_the_same_mask_however_it_runs(mode):
    def function(x, keep_prob, seed):
        return nn.dropout(x.T * 2, keep_prob, seed) + nn.dropout(x.T * 2, 0.5, 7)

    graph = gvo.optimize(gvo.trace(function, X, 0.5, np.int64(0))).graph
    program = gvo.compile(graph, mode)
    for seed in (np.int64(3), np.int64(4)):
        assert_same_bits(program(X, 0.8, seed), function(X, 0.8, seed))
    assert not np.array_equal(function(X, 0.8, 3), function(X, 0.8, 4))
    with pytest.raises(gvo.Error, match="at most 1"):
        program(X, 1.5, np.int64(0))


def test_dropout_with_probability_one_is_its_input():
    assert nn.dropout(X, 1.0) is X
    assert ops_of(gvo.trace(lambda x: nn.dropout(x, 1), X)) == []


@pytest.mark.parametrize("keep_prob", [0, -0.5, 1.01, np.nan, np.ones(2)])
def test_dropout_refuses_other_probabilities(keep_prob):
    with pytest.raises(gvo.Error, match="keep_prob"):
        nn.dropout(X, keep_prob)


def test_the_zero_state_is_built_once_and_is_read_only():
    state = nn.zero_state(X, 4)
    assert state is nn.zero_state(X + 1, 4)
    assert not state.flags.writeable
    assert_same_bits(gvo.jit(lambda x: nn.zero_state(x, 4))(X), np.zeros((5, 4), "float32"))
