"""Convolution, pooling, resampling and normalization with random settings, against ONNX Runtime."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir import Builder, Spec
from tests.formats.onnx_models import check_against_runtime, one_node
from tests.support import assert_close, normal

SEEDS = range(24)


def check(seed, op, x, *weights, **attrs):
    modes = ("eager", "fused") if seed % 4 == 0 else ("eager",)
    graph = check_against_runtime(one_node(op, x, *weights, **attrs), {"x": x}, modes)
    assert all(node.op != "Opaque" for node in graph.nodes)


def run(build, x, mode="eager"):
    builder = Builder()
    graph = builder.finish({"y": build(builder.input("x", Spec.of(x)))})
    return gvo.compile(graph, mode)(x)


def random_motion(random, seed):
    """Spatial sizes, and the attributes of a window that fits them."""
    rank = 1 + seed % 3
    window = random.integers(1, 4, rank)
    attrs = {"kernel_shape": window, "strides": random.integers(1, 4, rank)}
    if seed % 4 == 1:
        attrs["strides"] = np.minimum(attrs["strides"], window)
    else:
        attrs |= {"dilations": random.integers(1, 3, rank), "pads": random.integers([*window] * 2)}
    attrs = {key: value.tolist() for key, value in attrs.items()}
    if seed % 4 == 1:
        attrs["auto_pad"] = "SAME_UPPER" if seed % 8 == 1 else "SAME_LOWER"
    return random.integers(5, 9, rank).tolist(), attrs


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    random = np.random.default_rng(seed)
    space, attrs = random_motion(random, seed)
    groups, depth, count = random.integers(1, 4, 3).tolist()
    filters = normal(groups * count, depth, *attrs["kernel_shape"])
    bias = normal(groups * count) if seed % 2 else None
    check(seed, "Conv", normal(2, groups * depth, *space), filters, bias, group=groups, **attrs)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed % 4 != 1])
def test_transposed_convolution(seed):
    random = np.random.default_rng(seed)
    space, attrs = random_motion(random, seed)
    groups, depth, count = random.integers(1, 3, 3).tolist()
    attrs |= {"group": groups, "output_padding": random.integers(attrs["strides"]).tolist()}
    weights = normal(groups * depth, count, *attrs["kernel_shape"]), normal(groups * count)
    check(seed, "ConvTranspose", normal(2, groups * depth, *space), *weights, **attrs)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling(op, seed):
    random = np.random.default_rng(seed)
    space, attrs = random_motion(random, seed)
    attrs["ceil_mode"] = int(random.integers(2)) if "pads" in attrs else 0
    if op == "AveragePool" and random.integers(2):
        attrs["count_include_pad"] = 1
        attrs.pop("dilations", None)
    check(seed, op, normal(2, 3, *space) - 3, opset=22, **attrs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("grid", ops.RESIZE_GRIDS)
@pytest.mark.parametrize("target", [np.array([1, 2, 9, 3]), np.array([1, 1, 2, 3], "float32")])
def test_resize(mode, grid, target):
    weights = (None, target) if target.dtype.kind == "f" else (None, None, target)
    attrs = {"mode": mode, "coordinate_transformation_mode": grid}
    check(1, "Resize", normal(1, 2, 4, 7), *weights, **attrs)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 5), (2, 3, 4, 5)])
def test_batch_norm(shape):
    vectors = [normal(3, seed=seed) for seed in range(3)]
    check(0, "BatchNormalization", normal(*shape), *vectors, abs(normal(3)), epsilon=0.01)


def test_instance_and_local_response_norm():
    x = normal(2, 4, 3, 5)
    check(0, "InstanceNormalization", x, normal(4), normal(4, seed=1))
    for size in (1, 3, 7):
        check(0, "LRN", x, size=size, alpha=0.5, beta=0.6, bias=2.0)


@pytest.mark.parametrize("mode", ["eager", "fused"])
def test_a_convolution_applies_its_activation(mode):
    x, filters = normal(1, 2, 5, 5), normal(3, 2, 2, 2)
    plain = np.einsum("nchwij,ocij->nohw", sliding_window_view(x, (2, 2), (2, 3)), filters)
    result = run(lambda x: ops.Conv(x, filters, activation="leaky_relu", alpha=0.5), x, mode)
    assert_close(result, np.where(plain > 0, plain, plain * 0.5))


@pytest.mark.parametrize("mode", ["eager", "fused"])
def test_windows_follow_the_strides_of_their_operand(mode):
    x = normal(9, 8).T[::-1]
    result = run(lambda x: ops.Windows(x, window=(2, 3), strides=(2, 1), dilations=(1, 2)), x, mode)
    np.testing.assert_array_equal(result, sliding_window_view(x, (2, 5))[::2, :, :, ::2])


def test_padding_that_keeps_the_size_keeps_its_symbol():
    x = Builder().input("x", Spec(("n", 2, "h", "w")))
    assert ops.Conv(x, normal(4, 2, 3, 3), pads=(1, 1, 1, 1)).shape == ("n", 4, "h", "w")
    assert ops.MaxPool(x, window=(2, 2), strides=(2, 1), pads="same_upper").shape[2] != "h"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.Conv(x, normal(4, 3, 3, 3)), "do not fit"),
        (lambda x: ops.Conv(x, normal(3, 1, 3, 3), groups=2), "do not fit"),
        (lambda x: ops.Conv(x, normal(4, 2, 3, 3), normal(3)), "each of 4 filters"),
        (lambda x: ops.Conv(x, normal(4, 2, 9, 9)), "does not fit an axis"),
        (lambda x: ops.Conv(x, normal(4, 2, 3)), "1 spatial axes"),
        (lambda x: ops.MaxPool(x, window=(2, 2), strides=(0, 1)), "1 or more"),
        (lambda x: ops.AvgPool(x, window=(2, 2), pads=(1, 1)), "need 4 pads"),
        (lambda x: ops.BatchNorm(x, *[normal(3)] * 4, epsilon=1), "each of 2 channels"),
    ],
)
def test_settings_that_do_not_fit_are_refused(build, message):
    with pytest.raises(gvo.Error, match=message):
        run(build, normal(1, 2, 5, 5))
