"""Affine chains, weight folding and convolution fusion."""

import numpy as np
import pytest
from scipy.signal import correlate

from graphviz_opt import nn, ops
from tests.passes.trials import FLOATS, agrees, build, optimized, refusal_of, run, same_bits
from tests.support import assert_close, normal, ops_of

W, V, B, S = normal(4, 4), normal(4, 4, seed=1), normal(4), normal(4, seed=1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x * 3 * 1.5, ["Mul"]),
        (lambda x: x + 3 - 1.5, ["Add"]),
        (lambda x: 2 - (x + 0.5), ["Sub"]),
        (lambda x: 3 - (1 - x), ["Add"]),
        (lambda x: ((x - 1) / 4 + 2) * 3 - 1, ["Mul", "Add"]),
        (lambda x: x * 4 / 4, []),
    ],
)
def test_chains_merge_under_rounding(function, left, dtype):
    x = normal(3, 4, dtype=dtype)
    assert ops_of(agrees(function, x).graph) == left
    strict = same_bits(function, x)
    assert ("rounding",) in [refusal.missing for refusal in strict.refusals]


def test_per_channel_chains_merge():
    assert ops_of(agrees(lambda x: ((x - B) * S + V[0]) * W[0], normal(3, 4)).graph) == [
        "Mul",
        "Add",
    ]


@pytest.mark.parametrize(
    ("function", "needed"),
    [
        (lambda x: (1 - x) + 1e-9, "reassociate"),
        (lambda x: (x + 1e-9) + 1, "reassociate"),
        (lambda x: (x + 1e8) - 1e8, "reassociate"),
        (lambda x: x * 1e30 * 1e-30, "reassociate"),
        (lambda x: (x - 1e6) * 3 + 1, "reassociate"),
        (lambda x: np.floor(x * 0.1 * 10), "reassociate"),
        (lambda x: (x * 2 - 2) * -3, "signed_zeros"),
    ],
)
def test_what_rounding_does_not_cover(function, needed):
    result = same_bits(function, np.float32([1, 13, 1e20, 1e6 + 0.0625]), level="default")
    assert refusal_of(result, "merge_scales_and_shifts").missing == (needed,)
    assert optimized(function, normal(2), allow=[needed]).steps


@pytest.mark.parametrize("factor", [1e30, 1e-30])
def test_constants_never_overflow_or_underflow(factor):
    x = np.float32([1 / factor])
    result = same_bits(lambda x: x * factor * factor, x, level="aggressive")
    assert "flow" in refusal_of(result, "merge_scales_and_shifts").reason


def test_a_row_and_a_column_are_not_multiplied_out():
    column = S[:, None]
    assert not agrees(lambda x: x * S * column, normal(4, 4)).steps


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ W * S,
        lambda x: (x @ W + B) * S + V[0],
        lambda x: (x @ W - B) * S,
        lambda x: np.maximum((x @ W + B) / 3, 0),
        lambda x: (W @ x) * 0.3,
        lambda x: (x * S) @ W + B,
        lambda x: (x / 3) @ W,
        lambda x: nn.fused_matmul(x, W, transpose_b=True, bias=B) * S + B,
        lambda x: nn.fused_matmul(x * S, W, transpose_b=True),
        lambda x: nn.fused_matmul(x * S[:, None], W, transpose_a=True),
    ],
)
def test_scales_go_into_the_weights(function):
    x = normal(2, 4, 4)
    assert not {"Mul", "Div"} & set(ops_of(agrees(function, x).graph))
    assert not any(step.pass_name == "weight_folding" for step in same_bits(function, x).steps)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ W * S[:, None],
        lambda x: (x * S[:, None]) @ W,
        lambda x: W @ x * S,
        lambda x: x @ B * S,
        lambda x: (x @ W).T * S,
        lambda x: np.tanh(x @ W) * 3,
        lambda x: nn.fused_matmul(x, W, activation="relu") * -3,
        lambda x: nn.fused_matmul(x, W, bias=x) * 3,
        lambda x: (y := x @ W) * 3 + y,
        lambda x: x @ W * -2,
    ],
)
def test_other_scales_stay(function):
    assert "Mul" in ops_of(agrees(function, normal(4, 4)).graph)


def test_the_scale_of_attention_goes_into_a_projection():
    def scores(x):
        q, k = ((x @ w + B).reshape(3, 2, 2).swapaxes(0, 1) for w in (W, V))
        return nn.softmax(q @ k.mT / 2**0.5)

    assert not {"Mul", "Div", "Add"} & set(ops_of(agrees(scores, normal(3, 4)).graph))


def test_large_shared_weights_are_not_copied_for_every_reader():
    w = normal(512, 512)

    def unrolled(x):
        for _ in range(20):
            x = np.tanh(x @ w * 0.05)
        return x

    result = optimized(unrolled, normal(1, 512))
    assert "is shared" in result.refusals[0].reason and ops_of(result.graph).count("Mul") == 20


GAMMA, BETA, MEAN = (normal(4, seed=seed) for seed in range(3))
VARIANCE, FILTERS = abs(normal(4, seed=3)) + 0.1, normal(4, 2, 3, 3)


def batch_norm(x):
    return ops.BatchNorm(x, GAMMA, BETA, MEAN, VARIANCE, epsilon=1e-3)


def batch_norm_in_numpy(channels_last):
    return (channels_last - MEAN) / np.sqrt(VARIANCE + 1e-3) * GAMMA + BETA


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("bias", [[], [B]])
def test_a_whole_block_becomes_one_convolution(groups, bias):
    def block(x):
        y = ops.Conv(ops.Pad(x, pads=(0, 0, 1, 0, 0, 0, 2, 1)), FILTERS, *bias, groups=groups)
        return ops.Maximum(batch_norm(y) * S[:, None, None] + B[:, None, None], 0)

    x = normal(1, 2 * groups, 4, 5)
    parts = np.split(np.pad(x[0], [(0, 0), (1, 2), (0, 1)]), groups)
    planes = [correlate(parts[o * groups // 4], FILTERS[o], "valid")[0] for o in range(4)]
    expected = np.maximum(batch_norm_in_numpy(np.stack(planes, -1) + sum(bias)) * S + B, 0)
    result = optimized(build(block, x=x))
    assert ops_of(result.graph) == ["Conv"]
    assert_close(run(result.graph, x=x)["out"], expected.transpose(2, 0, 1)[None])
    assert "BatchNorm" in ops_of(optimized(result.original, level="exact").graph)


def test_batch_norm_after_a_product_or_alone():
    x = normal(3, 4)
    graph = optimized(build(lambda x: batch_norm(ops.MatMul(x, W) + B), x=x)).graph
    assert ops_of(graph) == ["FusedMatMul"]
    assert_close(run(graph, x=x)["out"], batch_norm_in_numpy(x @ W + B))
    graph = optimized(build(lambda x: (B - batch_norm(x)) * S, x=x)).graph
    assert ops_of(graph) == ["BatchNorm"]
    assert_close(run(graph, x=x)["out"], (B - batch_norm_in_numpy(x)) * S)


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (lambda x: ops.Conv(x, FILTERS) * S, "Mul"),
        (lambda x: ops.Conv(x, FILTERS) + B, "Add"),
        (lambda x: batch_norm(ops.Conv(x, FILTERS)) * S, "Mul"),
        (lambda x: batch_norm(ops.Relu(ops.Conv(x, FILTERS))), "BatchNorm"),
        (lambda x: ops.Relu(y := ops.Conv(x, FILTERS)) + y, "Relu"),
        (lambda x: ops.Conv(ops.Pad(x, 1, pads=(0, 0, 1, 1) * 2), FILTERS), "Pad"),
        (lambda x: ops.Conv(ops.Pad(x, pads=(0, 0, 1, 1) * 2, mode="edge"), FILTERS), "Pad"),
        (lambda x: ops.Conv(ops.Pad(x, pads=(1, 0, 1, 1) * 2), FILTERS), "Pad"),
    ],
)
def test_what_a_convolution_cannot_take_in(body, kept):
    x = normal(1, 2, 6, 6)
    result = optimized(build(body, x=x))
    assert kept in ops_of(result.graph)
    assert_close(run(result.graph, x=x)["out"], run(result.original, x=x)["out"])
