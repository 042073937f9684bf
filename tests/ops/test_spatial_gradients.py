"""Gradients of convolution and pooling with random settings, against JAX."""

import functools

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn, ops
from graphviz_opt.frontend.gradients import backward
from graphviz_opt.frontend.tracer import record
from graphviz_opt.ir import Builder
from tests.formats.onnx_models import parse, run_in_runtime, saved
from tests.support import MODES, assert_close, normal, ops_of

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def with_gradients(library, function, order):
    """The gradients of a loss, or for order 2 those of the squares of its gradients."""

    def loss(arrays):
        y = function(*arrays)
        return (y * (y * 0.125 + normal(*y.shape[1:], seed=5))).sum()

    def curvature(arrays):
        return sum((item * item).sum() for item in library.grad(loss)(arrays))

    return library.grad(loss if order == 1 else curvature)


def check(seed, ours, theirs, *arrays):
    """The batch size is symbolic for odd seeds. A saved gradient must run in ONNX Runtime."""
    order, arrays = 2 if seed % 5 == 0 else 1, list(arrays)
    expected = jax.jit(with_gradients(jax, theirs, order))(arrays)
    specs = [gvo.Spec(("n", *arrays[0].shape[1:])), *arrays[1:]] if seed % 2 else arrays
    graph = gvo.trace(with_gradients(gvo, ours, order), specs)
    optimized = gvo.optimize(graph).graph
    feeds = {node.name: array for node, array in zip(graph.inputs, arrays, strict=True)}
    runs = gvo.compile(graph, "eager")(arrays), gvo.compile(optimized)(arrays)
    for results in (*runs, run_in_runtime(saved(optimized), feeds)):
        for got, wanted in zip(results, expected, strict=True):
            size = np.abs(wanted).max() + 1
            assert_close(got / size, wanted / size)


def random_motion(random, seed):
    rank = 1 + seed % 3
    space, window, strides, dilations, before, after = (
        tuple(random.integers(*bounds, rank).tolist())
        for bounds in ((5, 8), (1, 4), (1, 4 if seed % 4 else 2), (1, 3), (0, 3), (0, 3))
    )
    return space, window, {"strides": strides, "dilations": dilations, "pads": before + after}


def pairs(pads):
    return np.reshape(pads, (2, -1)).T.tolist()


def jax_conv(x, w, strides, dilations, pads, groups):
    padding = pads.upper().removesuffix("_UPPER") if isinstance(pads, str) else pairs(pads)
    return lax.conv_general_dilated(x, w, strides, padding, None, dilations, None, groups)


def per_channel(bias, like):
    return bias.reshape(-1, *[1] * (like.ndim - 2))


ACTIVATIONS = {
    "linear": lambda z: z,
    "relu": jax.nn.relu,
    "leaky_relu": lambda z: jax.nn.leaky_relu(z, 0.3),
    "silu": jax.nn.silu,
    "gelu_tanh": jax.nn.gelu,
    "tanh": jnp.tanh,
    "relu6": jax.nn.relu6,
}


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 6, 35])
def test_convolution(seed):
    random = np.random.default_rng(seed)
    space, window, attrs = random_motion(random, seed)
    attrs["groups"], depth, count = random.integers(1, (4, 6, 6)).tolist()
    attrs |= {"pads": "same_lower" if seed % 8 == 6 else "same_upper"} if seed % 4 == 2 else {}
    activation = list(ACTIVATIONS)[seed % len(ACTIVATIONS)]
    x = normal(2, attrs["groups"] * depth, *space)
    w = normal(attrs["groups"] * count, depth, *window) / 3
    result = jax.eval_shape(functools.partial(jax_conv, **attrs), x, w)

    def theirs(x, w, bias=None, residual=0):
        z = jax_conv(x, w, **attrs) + (0 if bias is None else per_channel(bias, x))
        return ACTIVATIONS[activation](z + residual)

    def ours(*operands):
        return record(ops.Conv, *operands, activation=activation, alpha=0.3, **attrs)

    terms = [normal(len(w)), normal(*result.shape)][: seed % 3 if seed % 2 == 0 else 1]
    check(seed, ours, theirs, x, w, *terms)


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_transposed_convolution(seed):
    random = np.random.default_rng(100 + seed)
    space, window, attrs = random_motion(random, seed)
    attrs["groups"], depth, count = random.integers(1, (3, 4, 4)).tolist()
    extra = tuple(random.integers(attrs["strides"]).tolist())
    x, w = (
        normal(2, attrs["groups"] * depth, *space),
        normal(attrs["groups"] * depth, count, *window),
    )
    bias = normal(attrs["groups"] * count)

    def ours(*operands):
        return record(ops.ConvTranspose, *operands, extra=extra, **attrs)

    def theirs(x, w, bias):
        shape = ops.ConvTranspose.infer(gvo.Spec(x.shape), gvo.Spec(w.shape), extra=extra, **attrs)
        like = jax.ShapeDtypeStruct(shape.sizes, "float32")
        (result,) = jax.linear_transpose(lambda y: jax_conv(y, w, **attrs), like)(x)
        return result + per_channel(bias, x)

    check(seed, ours, theirs, x, w, bias)


def jax_windows(x, positions, window, strides, dilations, pads, fill, beyond):
    """Every window's elements along a last axis, in row-major order."""
    x = jnp.pad(x, [(0, 0), (0, 0), *pairs(pads)], constant_values=fill)
    x = jnp.pad(x, [(0, 0), (0, 0), *((0, n) for n in strides)], constant_values=beyond)
    grid = np.indices((*positions, *window)).reshape(2, len(window), *positions, -1)
    return x[:, :, *(p * s + w * d for p, w, s, d in zip(*grid, strides, dilations, strict=True))]


@pytest.mark.parametrize("seed", [0, 1, 14])
@pytest.mark.parametrize("op", [ops.MaxPool, ops.AvgPool], ids=str)
def test_pooling(op, seed):
    random = np.random.default_rng(200 + seed)
    space, window, motion = random_motion(random, seed)
    motion["pads"] = tuple(np.minimum(motion["pads"], np.tile(window, 2) // 2).tolist())
    flags = {"ceil_mode": bool(random.integers(2)), "count_pads": op == "AvgPool" and seed % 3 == 1}
    attrs = {"window": window, **motion, **{key: True for key in flags if flags[key]}}
    x = np.round(normal(2, 3, *space))  # with many ties
    positions = op.infer(gvo.Spec(x.shape), **attrs).shape[2:]
    windows = functools.partial(jax_windows, positions=positions, window=window, **motion)

    def theirs(x):
        if op is ops.MaxPool:
            items = windows(x, fill=-np.inf, beyond=-np.inf)
            return jnp.take_along_axis(items, items.argmax(-1, keepdims=True), -1)[..., 0]
        counted = windows(jnp.ones_like(x), fill=flags["count_pads"], beyond=0)
        return windows(x, fill=0, beyond=0).sum(-1) / counted.sum(-1)

    check(seed, lambda x: record(op, x, **attrs), theirs, x)


@pytest.mark.parametrize("mode", MODES)
def test_padding_wins_no_tie(mode):
    x = np.array([[[-np.inf, -np.inf, -np.inf, 1, 1]]])
    graph = gvo.trace(gvo.grad(lambda x: nn.max_pool(x, 3, 1, 1).sum()), x)
    assert gvo.compile(graph, mode)(x).tolist() == [[[2, 0, 0, 3, 0]]]


def test_gradients_of_a_convolution_run_on_its_own_kernel():
    gradient = gvo.grad(lambda x, w: (nn.conv(x, w, padding=1) ** 2).sum(), (0, 1))
    graph = gvo.optimize(gvo.trace(gradient, normal(2, 4, 6, 6), normal(8, 4, 3, 3))).graph
    assert ops_of(graph).count("Conv") == str(graph).count("channels_last=True") == 3


def test_a_loaded_network():
    text = """g (float[n, 2, 6, 6] x) => (float[n, 4] y) {
        p = Pad(x, pads)
        c = Conv<strides = [2, 1]>(p, w, b)
        n = BatchNormalization(c, b, b, b, variance)
        r = Relu(n)
        m = MaxPool<kernel_shape = [2, 2], ceil_mode = 1, strides = [2, 2]>(r)
        a = GlobalAveragePool(m)
        y = Flatten(a)
    }"""
    weights = {"w": normal(4, 2, 3, 3), "b": normal(4), "variance": abs(normal(4))}
    model = parse(text, pads=np.array([0, 0, 1, 0, 0, 0, 0, 1]), **weights)
    builder, x, step = Builder(), normal(3, 2, 6, 6), normal(3, 2, 6, 6, seed=1) * 1e-3
    image = builder.input("x", gvo.Spec(("n", 2, 6, 6)))
    (y,) = builder.inline(gvo.load(model), [image])
    graph = builder.finish({"slope": backward(ops.Sum(y, axes=(0, 1)), [image])[0]})
    high, low = (run_in_runtime(model, {"x": point})[0].sum() for point in (x + step, x - step))
    assert (gvo.compile(graph)(x) * step).sum() == pytest.approx((high - low) / 2, rel=0.01)


def test_symbolic_image_sizes_are_refused_by_name():
    gradient = gvo.grad(lambda x: nn.avg_pool(x, 2).sum())
    with pytest.raises(
        gvo.Error, match=r"AvgPool .* unless the sizes of its spatial axes are fixed"
    ):
        gvo.trace(gradient, gvo.Spec((1, 1, "h", 4)))
