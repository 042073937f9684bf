import numpy as np

import graphviz_opt as gvo
from tests.backends.cpu.test_integer_products import assert_right, product
from tests.formats.onnx_models import parse, run_in_runtime
from tests.formats.test_quantization import levels, scales


def test_integer_product(cupy):
    a, b = levels((2, 9, 37), "uint8"), levels((37, 19), "int8", 1)
    assert_right(*product(a, b, levels((9,), "uint8"), levels((19,), "int8")), device="cuda")


def test_quantized_convolution(cupy):
    model = parse(
        """g (float[1, 2, 5, 5] x) => (float[1, 3, 5, 5] y) {
            q, s, z = DynamicQuantizeLinear(x)
            c = QLinearConv <pads = [1, 1, 1, 1]> (q, s, z, w, scale, zero, unit, z)
            y = DequantizeLinear(c, unit, z) }""",
        w=levels((3, 2, 3, 3), "uint8"),
        scale=scales(3),
        zero=np.full(3, 120, "uint8"),
        unit=np.array(0.3, "float32"),
    )
    feeds = {"x": np.random.default_rng(0).normal(size=(1, 2, 5, 5)).astype("float32")}
    result = gvo.compile(gvo.load(model), "fused", "cuda").run(feeds)["y"]
    np.testing.assert_array_equal(result, run_in_runtime(model, feeds)[0])
