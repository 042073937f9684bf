"""Each op against NumPy or JAX, with the attributes that its documentation lists."""

import itertools

import numpy as np
import pytest
from jax import lax

from tests.formats.tensorflow.graphdefs import check_op, floats
from tests.support import normal

X, Y = normal(2, 3, 4), normal(2, 3, 4, seed=1)
INTS, DIVISORS = np.array([7, -7, 7, -7, 0], np.int32), np.array([2, 2, -2, -2, 3], np.int32)


def ints(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("op", "inputs", "expected", "attrs"),
    [
        ("Div", [INTS, DIVISORS], ints(3, -3, -3, 3, 0), {}),
        ("RealDiv", [X, Y], X / Y, {}),
        ("FloorDiv", [INTS, DIVISORS], ints(3, -4, -4, 3, 0), {}),
        ("FloorDiv", [floats(1, -1), floats(0.1, 3)], floats(10, -1), {}),
        ("TruncateDiv", [floats(7, -7), floats(2, 2)], floats(3, -3), {}),
        ("FloorMod", [INTS, DIVISORS], ints(1, 1, -1, -1, 0), {}),
        ("Mod", [INTS, DIVISORS], ints(1, -1, 1, -1, 0), {}),
        ("Reciprocal", [ints(1, -1, 2)], ints(1, -1, 0), {}),
        ("Round", [floats(0.5, 1.5, 2.5, -0.6)], floats(0, 2, 2, -1), {}),
        ("Round", [INTS], INTS, {}),
        ("Ceil", [X], np.ceil(X), {}),
        ("Erf", [X], np.asarray(lax.erf(X)), {}),
        ("Pow", [INTS, np.int32(3)], INTS**3, {}),
        ("DivNoNan", [floats(1, 6), floats(0, 2)], floats(0, 3), {}),
        ("MulNoNan", [floats(np.inf, 6), floats(0, 2)], floats(0, 12), {}),
        ("Xlogy", [floats(0, 2), floats(0, np.e)], floats(0, 2), {}),
        ("AddN", [X], X, {}),
        ("AddN", [X, Y, X], X + Y + X, {}),
        ("ClipByValue", [X, np.float32(0), np.float32(1)], X.clip(0, 1), {}),
        ("LeakyRelu", [X], np.where(X > 0, X, X * 0.2), {}),
        ("LeakyRelu", [X], np.where(X > 0, X, X * 1.5), {"alpha": 1.5}),
        ("Elu", [X], np.where(X > 0, X, np.expm1(X)), {}),
        ("Selu", [X], 1.050701 * np.where(X > 0, X, 1.673263 * np.expm1(X)), {}),
        ("Softsign", [X], X / (1 + abs(X)), {}),
        ("Select", [np.array([True, False]), X, Y], np.stack([X[0], Y[1]]), {}),
        ("Select", [X > 0, X, Y], np.where(X > 0, X, Y), {}),
        ("Select", [np.False_, X, Y], Y, {}),
        ("SelectV2", [X[0, 0] > 0, X, np.float32(2)], np.where(X[0, 0] > 0, X, 2), {}),
        ("Cast", [floats(1.9, -1.9)], ints(1, -1), {"DstT": np.int32}),
        ("Cast", [X], X, {"DstT": np.float32}),
        ("Sum", [X, [0, -1]], X.sum((0, 2), keepdims=True), {"keep_dims": True}),
        ("Sum", [X, []], X, {}),
        ("Max", [X, 1], X.max(1), {}),
        ("Min", [X[:0], 0], np.full((3, 4), np.inf, np.float32), {}),
        ("Mean", [np.array([[100, 101], [-3, -4]], np.int8), 1], np.int8([100, -3]), {}),
        ("ArgMax", [X, -2], X.argmax(1), {}),
        ("ArgMin", [X, 0], X.argmin(0).astype(np.int32), {"output_type": np.int32}),
        ("Shape", [X], np.array(X.shape), {"out_type": np.int64}),
        ("ShapeN", [X, INTS], [ints(2, 3, 4), ints(5)], {}),
        ("Size", [X], np.int32(24), {}),
        ("Size", [np.float32(1)], np.int32(1), {}),
        ("Rank", [X], np.int32(3), {}),
        ("OnesLike", [X > 0], np.ones(X.shape, bool), {}),
        ("Fill", [[2, 3], np.float32(7)], np.full((2, 3), 7, np.float32), {}),
        ("Range", [10, 1, -4], ints(10, 6, 2), {}),
        ("Reshape", [X, [4, -1]], X.reshape(4, 6), {}),
        ("Reshape", [floats(1), []], np.float32(1), {}),
        ("Reshape", [X, -1], X.ravel(), {}),
        ("Transpose", [X, [2, 0, 1]], X.transpose(2, 0, 1), {}),
        ("ExpandDims", [X, [-2]], X[:, :, None], {}),
        ("Squeeze", [X[:1, :1]], X[0, 0], {}),
        ("Squeeze", [X[:1, :1]], X[:1, 0], {"squeeze_dims": [-2]}),
        ("BroadcastTo", [X[0, 0], [3, 4]], np.tile(X[0, 0], (3, 1)), {}),
        ("Tile", [X, [2, 1, 3]], np.tile(X, (2, 1, 3)), {}),
        ("Pad", [X[0], [[1, 2], [0, 3]]], np.pad(X[0], [[1, 2], [0, 3]]), {}),
        ("PadV2", [INTS, [[2, 1]], np.int32(9)], np.pad(INTS, (2, 1), constant_values=9), {}),
        ("MirrorPad", [INTS, [[2, 1]]], np.pad(INTS, (2, 1), "symmetric"), {"mode": "SYMMETRIC"}),
        ("OneHot", [ints(1, -1), 3, *floats(5, 0)], floats([0, 5, 0], [0, 0, 0]), {}),
        ("OneHot", [ints(1, 2), 3, *floats(5, 0)], floats([0, 0], [5, 0], [0, 5]), {"axis": 0}),
        ("Pack", [X, Y], np.stack([X, Y], -2), {"axis": -2}),
        ("Pack", [X], X[None], {}),
        ("Unpack", [X], list(np.moveaxis(X, 1, 0)), {"axis": -2, "num": 3}),
        ("Unpack", [X[:1]], [X[0]], {"num": 1}),
        ("ConcatV2", [X, Y, X, -1], np.concatenate([X, Y, X], -1), {}),
        ("Concat", [1, X, Y], np.concatenate([X, Y], 1), {}),
        ("Split", [-1, X], np.split(X, 2, -1), {"num_split": 2}),
        ("Split", [0, X], [X], {"num_split": 1}),
        ("SplitV", [X, [1, -1, 0], 2], np.split(X, [1, 4], 2), {"num_split": 3}),
        ("Slice", [X, [1, 0, 1], [1, -1, 2]], X[1:, :, 1:3], {}),
        ("ReverseV2", [X, [0, -1]], X[::-1, :, ::-1], {}),
        ("ReverseV2", [X, []], X, {}),
        ("Gather", [X, ints([1, 1], [0, 1])], X[[[1, 1], [0, 1]]], {}),
        ("GatherV2", [X, np.int64(2), -2], X[:, 2], {}),
        ("MatMul", [X[0], Y[0]], X[0].T @ Y[0], {"transpose_a": True}),
        ("BatchMatMul", [X, Y], X @ Y.mT, {"adj_y": True}),
        ("BatchMatMulV2", [X, Y[:1]], X.mT @ Y[:1], {"adj_x": True}),
        ("BiasAdd", [X, Y[0, 0]], X + Y[0, 0], {}),
        ("BiasAdd", [X, Y[0, :, 0]], X + Y[0, :, :1], {"data_format": "NCHW"}),
        ("BiasAdd", [X[0], Y[0, 0]], X[0] + Y[0, 0], {"data_format": "NCHW"}),
        ("IdentityN", [X, INTS], [X, INTS], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_op(op, inputs, expected, attrs):
    check_op(op, inputs, expected, **attrs)


def test_an_axis_may_be_listed_twice():
    check_op("Sum", [X, [2, -1]], X.sum(2), known=["all"])


def test_shapes_that_do_not_broadcast_may_be_unequal_instead_of_an_error():
    check_op("NotEqual", [X, X[..., :3]], np.True_, ["all"], incompatible_shape_error=False)
    check_op("Equal", [X, X[0]], X[0] == X, ["all"], incompatible_shape_error=False)


def test_a_range_of_floats_is_measured_in_its_own_dtype():
    check_op("Range", list(floats(0, 0.3, 0.1)), floats(0, 0.1, 0.2), ["shapes"], Tidx=np.float32)


@pytest.mark.parametrize(("exclusive", "reverse"), list(itertools.product([False, True], repeat=2)))
def test_cumsum(exclusive, reverse):
    x = floats([1, 2, np.inf], [4, 5, 6])
    before = np.tri(3, k=-exclusive, dtype=bool)
    expected = np.where(before.T if reverse else before, x[:, None], 0).sum(-1)
    check_op("Cumsum", [x, -1], expected, exclusive=exclusive, reverse=reverse, T=np.float32)


def random_index(rng, shape):
    entries = []
    for size in shape:
        start, stop = (rng.choice([None, *range(-6, 7)]) for _ in range(2))
        is_integer = rng.random() < 0.3
        step = int(rng.choice([1, 1, 2, -1, -2]))
        entries.append(int(rng.integers(-size, size)) if is_integer else slice(start, stop, step))
    first, last = sorted(rng.integers(0, len(shape) + 1, 2))
    entries = [*entries[:first], ..., *entries[last:]] if rng.random() < 0.6 else entries[:last]
    for _ in range(rng.integers(3)):
        entries.insert(rng.integers(len(entries) + 1), None)
    return tuple(entries)


@pytest.mark.parametrize("seed", range(40))
def test_strided_slice_is_numpys_indexing(seed):
    x = normal(3, 4, 2, 5)
    index = random_index(np.random.default_rng(seed), x.shape)
    slices = [
        e if isinstance(e, slice) else slice(e, e + 1) if isinstance(e, int) else slice(0, 0)
        for e in index
    ]
    bits = {
        "begin_mask": [part.start is None for part in slices],
        "end_mask": [part.stop is None for part in slices],
        "ellipsis_mask": [entry is ... for entry in index],
        "new_axis_mask": [entry is None for entry in index],
        "shrink_axis_mask": [isinstance(entry, int) for entry in index],
    }
    masks = {name: sum(bit << i for i, bit in enumerate(row)) for name, row in bits.items()}
    bounds = [[s.start or 0 for s in slices], [s.stop or 0 for s in slices]]
    check_op("StridedSlice", [x, *bounds, [s.step or 1 for s in slices]], x[index], **masks)


@pytest.mark.parametrize(("axis", "batch_dims"), [(1, 1), (2, 1), (-1, 2), (2, -1), (3, 3)])
def test_gather_with_batches(axis, batch_dims):
    x, indices = normal(2, 3, 4, 5), np.random.default_rng(0).integers(0, 3, (2, 3, 4))
    rank = batch_dims % 3 or 3
    parts = [np.take(x[i], indices[i], axis % 4 - rank) for i in np.ndindex(x.shape[:rank])]
    expected = np.reshape(parts, x.shape[:rank] + parts[0].shape)
    check_op("GatherV2", [x, indices, axis], expected, ["all", "axes"], batch_dims=batch_dims)


def in_layout(layout, spatial, neutral=1):
    return [neutral, neutral, *spatial] if layout[1] == "C" else [neutral, *spatial, neutral]


def images(layout, channels):
    x = normal(2, channels, 7, 6)
    return x if layout == "NCHW" else x.transpose(0, 2, 3, 1)


def padding_attrs(layout, padding):
    if isinstance(padding, str):
        return {"padding": padding}
    pads = [pad for pair in in_layout(layout, padding, (0, 0)) for pad in pair]
    return {"padding": "EXPLICIT", "explicit_paddings": pads}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 2), (0, 1)]])
@pytest.mark.parametrize(("strides", "dilations"), [((2, 3), (1, 1)), ((1, 1), (2, 3))])
def test_convolutions(layout, padding, strides, dilations):
    x = images(layout, 4)
    attrs = {"strides": in_layout(layout, strides), "dilations": in_layout(layout, dilations)}
    attrs |= {"data_format": layout, **padding_attrs(layout, padding)}

    def convolve(filters, groups):
        axes = (layout, "HWIO", layout)
        return np.asarray(
            lax.conv_general_dilated(x, filters, strides, padding, None, dilations, axes, groups)
        )

    full, grouped = normal(3, 2, 4, 3), normal(3, 2, 2, 6)
    check_op("Conv2D", [x, full], convolve(full, 1), ["all", "nothing"], **attrs)
    check_op("Conv2D", [x, grouped], convolve(grouped, 2), ["all"], **attrs)
    depthwise = convolve(full.reshape(3, 2, 1, 12), 4)
    check_op("DepthwiseConv2dNative", [x, full], depthwise, ["all"], **attrs)


def test_three_dimensions():
    x, filters = normal(1, 4, 5, 3, 2), normal(2, 3, 2, 2, 3)
    axes, strides = ("NDHWC", "DHWIO", "NDHWC"), [1, 2, 1, 2, 1]
    expected = lax.conv_general_dilated(x, filters, strides[1:4], "SAME", dimension_numbers=axes)
    check_op("Conv3D", [x, filters], np.asarray(expected), strides=strides, padding="SAME")
    expected = lax.reduce_window(x, -np.inf, lax.max, strides, strides, "SAME")
    check_op("MaxPool3D", [x], np.asarray(expected), ksize=strides, strides=strides, padding="SAME")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 2), (0, 1)]])
def test_pooling(layout, padding):
    x, window, strides = images(layout, 3), in_layout(layout, (3, 2)), in_layout(layout, (2, 1))
    attrs = {"ksize": window, "strides": strides, "data_format": layout}
    attrs |= padding_attrs(layout, padding)
    pads = padding if isinstance(padding, str) else in_layout(layout, padding, (0, 0))

    def pool(array, start, join):
        return np.asarray(lax.reduce_window(array, start, join, window, strides, pads))

    check_op("MaxPool", [x], pool(x, -np.inf, lax.max), **attrs)
    check_op("AvgPool", [x], pool(x, 0.0, lax.add) / pool(np.ones_like(x), 0.0, lax.add), **attrs)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("factor", [None, 1.0, 0.25])
def test_batch_norm(layout, dtype, factor):
    x = images(layout, 3).astype(dtype)
    scale, offset, old_mean, old_variance = abs(normal(4, 3))
    last = np.moveaxis(x, layout.index("C"), -1).astype(np.float32)
    mean, variance, updated = old_mean, old_variance, [old_mean, old_variance]
    attrs = {"data_format": layout, "epsilon": 0.01, "is_training": factor is not None}
    if factor:
        rows = last.reshape(-1, 3)
        mean, variance, attrs["exponential_avg_factor"] = rows.mean(0), rows.var(0), factor
        pairs = zip(updated, [mean, rows.var(0, ddof=1)], strict=True)
        updated = [old + (new - old) * factor for old, new in pairs]
    y = (last - mean) / np.sqrt(variance + 0.01) * scale + offset
    expected = [np.moveaxis(y, -1, layout.index("C")).astype(dtype), *updated, mean, variance]
    inputs = [x, scale, offset, old_mean, old_variance]
    check_op("FusedBatchNormV3", inputs, expected, ["all", "nothing"], **attrs)
