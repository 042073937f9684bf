"""Networks of direct convolutions, against ONNX Runtime on the graph as it was written."""

import random

import numpy as np
import onnxruntime
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.formats import to_onnx
from graphviz_opt.ir import Builder
from tests.support import normal


def random_layer(pick, x, earlier, builder):
    _, channels, *space = x.shape
    rank = len(space)
    window = [min(size, pick.choice([1, 1, 2, 3, 3, 5])) for size in space]
    motion = {"strides": tuple(pick.choice([1, 1, 1, 2]) for _ in space)}
    if pick.random() < 0.7:
        motion["pads"] = tuple(pick.choice([n // 2, n // 2, n - 1, 0]) for n in window * 2)
    kind = pick.choice(["dense"] * 3 + ["depthwise", "grouped", "pool", "join", "scale"])
    if kind == "pool":
        return pick.choice([ops.MaxPool, ops.MaxPool, ops.AvgPool])(
            x, window=tuple(window), **motion
        )
    if kind == "join":
        return ops.Concat(x, ops.Tanh(x), axis=1)
    if kind == "scale":
        return x * ops.Sigmoid(ops.Mean(x, axes=tuple(range(2, 2 + rank)), keepdims=True))
    groups = {"dense": 1, "depthwise": channels, "grouped": 2 - channels % 2}[kind]
    count = channels if kind == "depthwise" else groups * pick.choice([1, 4, 8, 19, 35, 70])
    if all(2 * n <= size for n, size in zip(window, space, strict=True)) and pick.random() < 0.3:
        motion["dilations"] = (2,) * rank
    filters = normal(count, channels // groups, *window, seed=pick.randrange(99))
    filters /= np.sqrt(filters[0].size).astype("float32")
    weights = (
        builder.constant(filters)
        if pick.random() < 0.8
        else builder.input("w", gvo.Spec.of(filters), default=filters)
    )
    y = ops.Conv(
        x,
        weights,
        *[builder.constant(normal(count))] * (pick.random() < 0.8),
        groups=groups,
        **motion,
    )
    y = next((y + other for other in earlier if other.shape == y.shape), y)
    return pick.choice([ops.Relu, ops.Relu6, ops.Tanh, ops.Neg])(y)


def random_network(seed):
    pick, builder = random.Random(seed), Builder()
    space = [pick.choice([1, 4, 7, 9, 15]) for _ in range(pick.choice([1, 2, 2, 2, 3]))]
    x = normal(pick.choice([1, 1, 3]), pick.choice([1, 3, 8, 150]), *space)
    layers = [builder.input("x", gvo.Spec.of(x))]
    for _ in range(5):
        layers.append(random_layer(pick, layers[-1], layers, builder))
    return builder.finish({"y": layers[-1], "z": pick.choice(layers[1:-1])}), x


def in_runtime(graph, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(to_onnx(graph).SerializeToString(), options).run(
        None, feeds
    )


def check_network(seed):
    graph, x = random_network(seed)
    optimized = gvo.optimize(graph).graph
    program = gvo.compile(optimized)
    for image in (x, -x):
        expected = in_runtime(graph, {"x": image})
        for results in (program.run({"x": image}).values(), in_runtime(optimized, {"x": image})):
            for got, wanted in zip(results, expected, strict=True):
                assert got.flags.c_contiguous
                np.testing.assert_allclose(got, wanted, 1e-3, 1e-4, err_msg=str(optimized))
    return sum("channels_last" in node.attrs for node in optimized.nodes)


@pytest.mark.parametrize("first", [0, 15, 30])
def test_random_networks(first):
    assert sum(map(check_network, range(first, first + 15))) > 20


def block(shape, dtype="float32", count=16):
    builder = Builder()
    x = builder.input("x", gvo.Spec(shape, dtype))
    y = x
    for seed in range(2):
        weights = normal(count, 16, 3, 3, dtype=dtype, seed=seed) / 12
        y = ops.Conv(ops.Relu(y) if seed else y, weights, normal(count, dtype=dtype), pads=(1,) * 4)
        if count != 16:
            return builder.finish({"y": y})
    return builder.finish({"y": ops.Relu(y + x)})


def test_a_residual_block_is_two_products_that_copy_no_window():
    result = gvo.optimize(block((1, 16, 20, 20)))
    assert [node.op for node in result.graph.nodes if node.inputs] == ["Conv", "Conv"]
    kernels = gvo.kernels(result.graph)
    assert sum(kernel.launch.nest.is_product for kernel in kernels) == 2
    assert kernels[0].plan.arena_size < 3 * 16 * 22 * 22 * 4
    assert all(kernel.loops.check().ok for kernel in kernels)


def test_a_new_batch_or_image_size():
    graph = block(("n", 16, "h", "w"))
    program = gvo.compile(gvo.optimize(graph).graph)
    for n, h, w in [(2, 9, 11), (3, 12, 7), (4, 5, 30), (1, 8, 8), (2, 1, 3)]:
        x = normal(n, 16, h, w)
        np.testing.assert_allclose(program(x), in_runtime(graph, {"x": x})[0], 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("options", "reason"), [({"count": 2}, "too few to fill"), ({"dtype": "float16"}, "float16")]
)
def test_refusals(options, reason):
    result = gvo.optimize(block((1, 16, 6, 6), **options))
    assert any(
        reason in item.reason for item in result.refusals if item.pass_name == "channel_layout"
    )
