import itertools

import numpy as np
import pytest
from scipy.special import erf

import graphviz_opt as gvo
from graphviz_opt import nn
from tests.passes.trials import FLOATS, agrees, optimized, producer, refusal_of, same_bits
from tests.support import MODES, assert_close, check_against_numpy, normal, ops_of

ALONE = ["matmul_fusion"]
TRANSPOSES = list(itertools.product([False, True], repeat=2))
SPELT_OUT = [
    ("relu", lambda y: np.maximum(y, 0)),
    ("relu", lambda y: np.maximum(0, y)),
    ("relu6", lambda y: np.clip(y, 0, 6)),
    ("leaky_relu", lambda y: np.where(y > 0, y, y * 0.1)),
    ("leaky_relu", lambda y: np.maximum(0.1 * y, y)),
    ("sigmoid", lambda y: 1 / (1 + np.exp(-y))),
    ("tanh", np.tanh),
    ("gelu", lambda y: 0.5 * y * (1 + erf(y / 2**0.5).astype(y.dtype, copy=False))),
    ("gelu_tanh", lambda y: y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3)))),
]


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
def test_reference_case(dtype):
    a, b = np.array([[1, 2, 3], [4, 5, 6]], dtype), np.array([[0, 1], [-3, 2], [2, 1]], dtype)
    bias = np.ones(2, dtype)
    for passes in (ALONE, None):
        result = optimized(
            lambda a, b, c: np.maximum(a @ b + c, 0), a, b, bias, level="exact", passes=passes
        )
        assert ops_of(result.graph) == ["FusedMatMul"]
        for mode in MODES:
            assert gvo.compile(result.graph, mode)(a, b, bias).tolist() == [[1, 9], [0, 21]]
    assert nn.fused_matmul(a, b, bias=bias, activation="relu").tolist() == [[1, 9], [0, 21]]


@pytest.mark.parametrize(("name", "activation"), SPELT_OUT)
def test_activations_as_numpy_spells_them(name, activation):
    args = normal(5, 4) * 3, normal(4, 3), normal(3)
    result = check_against_numpy(lambda x, w, b: activation(x @ w + b), *args)
    assert ops_of(result.graph) == ["FusedMatMul"]
    assert producer(result.graph).attrs["activation"] == name


@pytest.mark.parametrize("activation", [nn.relu, nn.sigmoid, nn.gelu])
def test_an_activation_needs_no_bias(activation):
    result = same_bits(lambda x, w: activation(x @ w), normal(5, 4), normal(4, 3), passes=ALONE)
    assert ops_of(result.graph) == ["FusedMatMul"]


@pytest.mark.parametrize(("left", "right"), TRANSPOSES)
def test_transposes_and_batches(left, right):
    def layer(a, b, c):
        return (a.mT if left else a) @ (b.mT if right else b) + c

    a, b = normal(2, *(4, 3) if left else (3, 4)), normal(*(5, 4) if right else (4, 5))
    assert ops_of(agrees(layer, a, b, normal(5), passes=ALONE).graph) == ["FusedMatMul"]


def test_a_transpose_of_batch_axes_stays():
    result = agrees(lambda a, b: a.swapaxes(0, 1) @ b, normal(3, 3, 3), normal(3, 3))
    assert ops_of(result.graph) == ["Transpose", "MatMul"]


@pytest.mark.parametrize("shape", [(), (5,), (1, 5), (3, 1), (3, 5), (2, 1, 5), (2, 3, 5)])
def test_any_bias_that_broadcasts_to_the_product(shape):
    result = same_bits(lambda a, b, c: c + a @ b, normal(2, 3, 4), normal(4, 5), normal(*shape))
    assert ops_of(result.graph) == ["FusedMatMul"]


@pytest.mark.parametrize("shape", [(1, 4), (2, 3, 1), (1, 1, 1)])
def test_a_bias_that_would_enlarge_the_product(shape):
    a, b, bias = normal(3, 2), normal(2, 1), normal(*shape)
    result = same_bits(lambda a, b, c: a @ b + c, a, b, bias)
    assert "would enlarge" in refusal_of(result, "fuse_bias").reason
    with pytest.raises(gvo.Error, match="broadcast"):
        nn.fused_matmul(a, b, bias=bias)


def test_a_bias_that_might_enlarge_the_product():
    specs = gvo.Spec(("n", 2)), gvo.Spec((2, 3)), gvo.Spec(("m", 3))
    result = optimized(lambda a, b, c: a @ b + c, *specs)
    assert "might enlarge" in refusal_of(result, "fuse_bias").reason


def test_an_output_or_another_reader_ends_the_fusion():
    def returned(x, w):
        return np.tanh(y := x @ w + 1), y

    def read_twice(x, w):
        return np.tanh(y := x @ w + 1) * y

    for function, reason in ((returned, "add is an output"), (read_twice, "also read by mul")):
        result = same_bits(function, normal(3, 4), normal(4, 5))
        assert reason in refusal_of(result, "fuse_activation").reason
        assert ops_of(result.graph)[:2] == ["FusedMatMul", "Tanh"]


def test_a_write_to_an_operand_ends_the_fusion():
    def layer(x, w):
        product = x @ w
        w += 1
        return product + 1

    assert (
        "overwrites w"
        in refusal_of(same_bits(layer, normal(3, 4), normal(4, 5)), "fuse_bias").reason
    )


@pytest.mark.parametrize(("left", "right"), TRANSPOSES)
@pytest.mark.parametrize("bias_shape", [(), (5,), (3, 1), (2, 3, 5)])
def test_gradient(left, right, bias_shape):
    a, b, bias = normal(2, 3, 4), normal(4, 5), normal(*bias_shape)
    slope = 1 - np.tanh(a @ b + bias) ** 2
    da, db = slope @ b.T, (a.mT @ slope).sum(0)
    dbias = {0: slope.sum(), 1: slope.sum((0, 1)), 2: slope.sum((0, 2))[:, None], 3: slope}

    def loss(a, b, bias):
        return nn.fused_matmul(a, b, left, right, bias, "tanh").sum()

    args = a.mT if left else a, b.T if right else b, bias
    graph = optimized(gvo.grad(loss, (0, 1, 2)), *args).graph
    expected = da.mT if left else da, db.T if right else db, dbias[len(bias_shape)]
    for got, wanted in zip(gvo.compile(graph, "eager")(*args), expected, strict=True):
        assert_close(got, wanted)
