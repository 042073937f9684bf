"""Quantized models against ONNX Runtime: running them, optimizing them and saving them."""

from collections import Counter

import numpy as np
import onnx
import pytest

import graphviz_opt as gvo
from tests.formats.onnx_models import ops_in, parse, run_in_runtime, saved
from tests.formats.quantized_models import images, quantized_cnn
from tests.support import MODES


def levels(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return np.random.default_rng(1).uniform(0.01, 0.05, shape).astype("float32")


def assert_exact(model, feeds):
    """Every way to run it gives ONNX Runtime's bits, and it is saved with the same ops."""
    (expected,) = run_in_runtime(model, feeds)
    graph = gvo.optimize(gvo.load(model)).graph
    results = [gvo.compile(graph, mode).run(feeds)["y"] for mode in MODES]
    for result in (*results, *run_in_runtime(again := saved(graph), feeds)):
        np.testing.assert_array_equal(result, expected, strict=True)
    assert ops_in(again) == ops_in(model)


@pytest.mark.parametrize(
    ("dtype", "shape", "attrs"),
    [
        ("uint8", (), ""),
        ("int8", (7,), ""),
        ("int16", (5,), "<axis = -1>"),
        ("int8", (2, 3, 5), "<axis = 1, block_size = 3>"),
    ],
)
def test_quantize_and_dequantize(dtype, shape, attrs):
    model = parse(
        f"""g (float[n, 7, 5] x) => (float[n, 7, 5] y) {{
            q = QuantizeLinear {attrs} (x, scale, zero)
            y = DequantizeLinear {attrs} (q, scale, zero) }}""",
        opset=21,
        ir_version=10,
        scale=np.exp2(np.round(np.log2(scales(*shape)))),
        zero=levels(shape, dtype) // 2 | 1,
    )
    x = np.arange(-35, 35, dtype="float32").reshape(2, 7, 5) / 128  # many are ties
    x[0, 0, :4] = 1e4, -1e4, np.inf, -np.inf
    assert_exact(model, {"x": x})


@pytest.mark.parametrize("x", [[0, 0, 0], [1, 2, 3.3], [-1, -2, -3.3], [-0.7, 0.1, 2]])
def test_dynamic_quantization_covers_zero(x):
    model = parse(
        """g (float[3] x) => (float[3] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            y = DequantizeLinear(q, scale, zero) }"""
    )
    assert_exact(model, {"x": np.array(x, "float32")})


@pytest.mark.parametrize(
    "attrs",
    ["pads = [1, 2, 0, 1], group = 2", 'auto_pad = "SAME_UPPER", strides = [2, 2], group = 2'],
)
def test_convolution_pads_with_the_zero_point(attrs):
    model = parse(
        f"""g (uint8[2, 6, 9, 8] x) => (int32[n, c, h, w] y) {{
            y = ConvInteger <{attrs}> (x, filters, x_zero, zero) }}""",
        filters=levels((10, 3, 3, 3), "uint8"),
        x_zero=np.array(77, "uint8"),
        zero=np.array(130, "uint8"),
    )
    assert_exact(model, {"x": levels((2, 6, 9, 8), "uint8", 1)})


@pytest.mark.parametrize(
    ("kind", "node"),
    [
        ("uint8", "QLinearMatMul(x, s, z, w, each, zeros, unit, z)"),
        ("float", "com.microsoft.QGemm <alpha = 0.5> (x, s, z, w, each, zeros, bias)"),
        ("uint8", "com.microsoft.QGemm <transB = 1> (x, s, z, w, each, zeros, bias, unit, z)"),
    ],
)
def test_products_with_a_scale_for_each_column(kind, node):
    model = parse(
        f"g (uint8[5, 24] x) => ({kind}[5, 24] y) {{ y = {node} }}",
        s=scales(),
        z=np.array(101, "uint8"),
        w=levels((24, 24), "uint8"),
        each=scales(24),
        zeros=levels(24, "uint8", 2) // 8 + 112,
        bias=levels(24, "int16").astype("int32"),
        unit=np.array(0.7, "float32"),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_exact(model, {"x": levels((5, 24), "uint8", 3)})


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantized_cnn(form, tmp_path):
    path, feeds = quantized_cnn(tmp_path, form), images(2, seed=9)
    (expected,), graph = run_in_runtime(path, feeds), gvo.optimize(gvo.load(path)).graph
    for mode in MODES:  # a level of the softmax is 1 / 255
        np.testing.assert_allclose(gvo.compile(graph, mode).run(feeds)["y"], expected, atol=0.005)
    gvo.save(graph, target := tmp_path / "saved.onnx")
    assert target.stat().st_size <= path.stat().st_size
    np.testing.assert_array_equal(run_in_runtime(target, feeds)[0], expected)
    before, after = (Counter(ops_in(onnx.load(item))) for item in (path, target))
    assert set(before - after) <= {"Flatten", "Reshape"}


def test_folding_keeps_even_small_weights_quantized():
    model = parse(
        """g (float[2, 4] x) => (float[2, 4] y) {
            v = DequantizeLinear(stored, scale)
            q = QuantizeLinear(trained, scale)
            w = DequantizeLinear(q, scale)
            h = MatMul(x, v)
            y = MatMul(h, w) }""",
        stored=levels((4, 4), "int8"),
        trained=scales(4, 4),
        scale=scales(),
    )
    result = gvo.optimize(gvo.load(model), "aggressive")
    assert ops_in(saved(result.graph)) == ops_in(model)
    assert any("from int8 into float32" in refusal.reason for refusal in result.refusals)


def test_errors_name_the_cause():
    text = "g (float[2, 3] x) => (uint8[2, 3] y) { y = QuantizeLinear(x, scale) }"
    with pytest.raises(gvo.Error, match="an element for each position along axis 1"):
        gvo.load(parse(text, scale=scales(4)))
    with pytest.raises(gvo.Error, match="needs opset 13"):
        saved(gvo.load(parse(text, scale=scales(3))), 11)
