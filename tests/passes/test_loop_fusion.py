"""What loop_fusion joins, and what it must leave apart."""

import itertools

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


@pytest.mark.parametrize("overwrites", [False, True])
def test_centred_columns_are_computed_again_unless_their_source_has_changed(overwrites):
    def standardize(x):
        centred = x - x.mean(0)
        deviation = np.sqrt((centred**2).mean(0))
        if overwrites:
            x[0] = 5
        return centred / deviation

    x = normal(900, 40)
    check_against_numpy(standardize, x)
    plan = gvo.kernels(gvo.optimize(gvo.trace(standardize, x)).graph)[0].plan
    assert (plan.arena_size >= x.nbytes) == overwrites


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


def _relaid(x):
    return (x * 2).reshape(-1) + 1


@pytest.mark.parametrize(
    ("function", "shape", "ending"),
    [
        (
            lambda x: np.exp(x) * 2,
            (9, 8),
            "one loop, so the intermediate exp (288 B) is never stored.",
        ),
        (_relaid, (9, 8), "is never stored, if x is contiguous."),
        (
            lambda x: (x * x).sum(),
            (40960,),
            "2 loops, which pass on 40 B of partial results, in place of 1 intermediate (164 kB).",
        ),
        (lambda x: (x * 2).sum(0), ("n", 512), "is never stored, if sizes are small."),
        (lambda x: (x * x).sum(1), ("n", "m"), "is never stored, if rows are at most 16,384 long."),
    ],
)
def test_the_reason_says_what_is_really_stored(function, shape, ending):
    result = gvo.optimize(gvo.trace(function, gvo.Spec(shape, "float32")))
    assert result.steps[-1].reason.endswith(ending)


@pytest.mark.parametrize("order", "CF")
def test_never_stored_holds_for_every_layout_that_it_is_said_of(order):
    functions = [
        _relaid,
        lambda x: (x * x).sum(0),
        lambda x: (x * x).sum((0, 2)),
        lambda x: np.exp(x - x.max(-1, keepdims=True)),
        lambda x: np.tanh(x[:1]) * x + 1,
        lambda x: (x + 1).transpose(1, 0, 2).reshape(-1, x.shape[2]) * 2,
    ]
    claims = 0
    for function, shape in itertools.product(functions, [(5, 6, 7), (300, 2, 300), (2, 2, 40000)]):
        x = np.zeros(shape, "float32", order)
        result = gvo.optimize(gvo.trace(function, x))
        reasons = [step.reason for step in result.steps if step.rule == "fuse_loops"]
        said = [r for r in reasons if "never stored" in r and (order == "C" or ", if" not in r)]
        if said and len(reasons) == 1:
            claims += 1
            fused = [k for k in gvo.kernels(result.graph, "cpu", {"x": x}) if "fused" in k.name]
            assert len(fused) == 1, said
    assert claims >= 3
