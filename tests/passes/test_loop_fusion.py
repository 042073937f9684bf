"""What loop_fusion joins, and what it must leave apart."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn
from tests.support import check_against_numpy, normal, ops_of


def softmax(x):
    weights = np.exp(x - x.max(-1)[..., None])
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * x[0] + x[1]


def lstm_gates(x):
    i, f, g, o = np.split(x + x[0], 4, axis=1)
    cell = nn.sigmoid(f) * x[:, :8] + 1 / (1 + np.exp(-i)) * np.tanh(g)
    return nn.sigmoid(o) * np.tanh(cell), cell


def statistics(x):
    centred = x - x.mean(1, keepdims=True)
    return centred, (centred * centred).sum(1), np.exp(centred).max(1, keepdims=True)


@pytest.mark.parametrize("passes", [None, ["loop_fusion"]])
@pytest.mark.parametrize("function", [softmax, layer_norm, lstm_gates, statistics])
def test_one_kernel(function, passes):
    x = normal(20, 32)
    check_against_numpy(function, x)
    assert len(gvo.kernels(gvo.optimize(gvo.trace(function, x), passes=passes).graph)) == 1


def test_it_makes_no_cycle():
    def function(x):
        early = np.exp(x) + 1
        return early * (early @ x) + 2

    result = check_against_numpy(function, normal(4, 4))
    assert ops_of(result.graph) == ["Fused", "MatMul", "Fused"]
    assert any("only computed after" in refusal.reason for refusal in result.refusals)


def test_it_crosses_no_write():
    def function(x, y):
        before = np.exp(x) + 1
        x[...] = y
        return before * x + 2

    result = check_against_numpy(function, normal(4), normal(4, seed=1))
    assert ops_of(result.graph) == ["Fused", "Assign", "Fused"]
    assert any("write by assign" in refusal.reason for refusal in result.refusals)


def test_a_small_result_is_not_recomputed_for_every_row():
    result = check_against_numpy(lambda x, v: x * np.exp(v + 1) - 1, normal(50, 8), normal(8))
    assert ops_of(result.graph) == ["Fused", "Fused"]


def test_views_of_computed_values_do_not_multiply_the_work():
    def tree(x):
        while len(x) > 1:
            x = np.maximum(x[::2], x[1::2])
        return x

    def stencil(x):
        x = np.exp(x) * 2
        return x[:-2] + x[1:-1] + x[2:]

    sources = [
        kernel.source for kernel in gvo.kernels(check_against_numpy(tree, normal(4096)).graph)
    ]
    assert max(source.count("fcmp ogt") for source in sources) <= 32
    assert ops_of(check_against_numpy(stencil, normal(99)).graph).count("Fused") == 2


def test_a_fused_node_remembers_its_ops_and_names():
    result = gvo.optimize(gvo.trace(lambda x: np.tanh(x) * x + x, normal(4)))
    fused = result.graph.nodes[-1]
    assert [origin.op for origin in fused.origin] == ["Tanh", "Mul", "Add"]
    assert [tensor.name for tensor in fused.outputs] == ["add"]


def test_in_place_updates_are_one_pass_over_memory():
    def adam(w, m, v, g, lr):
        m *= 0.9
        m += 0.1 * g
        v[...] = 0.99 * v + 0.01 * g * g
        w -= lr * m / (np.sqrt(v) + 1e-8)

    arguments = [abs(normal(300, seed=seed)) for seed in range(4)]
    result = check_against_numpy(adam, *arguments, 0.1)
    assert len(gvo.kernels(result.graph)) == 1
