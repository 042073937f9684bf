"""SpaceToBatchND, BatchToSpaceND and the random ops."""

import numpy as np
import pytest
from jax import lax

import graphviz_opt as gvo
from tests.formats.onnx_models import ops_in, run_in_runtime, saved
from tests.formats.tensorflow.graphdefs import GraphDef, check_op
from tests.support import assert_close, normal


def test_the_example_in_tensorflows_manual():
    image = np.arange(1, 17, dtype="float32").reshape(2, 2, 4, 1)
    rows = [0, 1, 3, 0, 9, 11, 0, 2, 4, 0, 10, 12, 0, 5, 7, 0, 13, 15, 0, 6, 8, 0, 14, 16]
    blocks, margins = np.float32(rows).reshape(8, 1, 3, 1), [[0, 0], [2, 0]]
    known = ("all", "axes", "shapes")
    check_op("SpaceToBatchND", [image, [2, 2], margins], blocks, known)
    check_op("BatchToSpaceND", [blocks, [2, 2], margins], image, known)


def test_a_dilated_convolution_as_tensorflow_writes_it():
    x, filters, graphdef = normal(2, 7, 8, 3), normal(3, 3, 3, 4), GraphDef()
    graphdef.placeholder("x", (-1, 7, 8, 3))
    constants = {"block": [2, 3], "pads": [[2, 3], [3, 4]], "crops": [[0, 1], [0, 1]]}
    for name, value in constants.items():
        graphdef.constant(name, np.int32(value))
    graphdef.node("cut", "SpaceToBatchND", "x", "block", "pads")
    graphdef.constant("w", filters)
    graphdef.node("conv", "Conv2D", "cut", "w", strides=[1, 1, 1, 1], padding="VALID")
    graphdef.node("y", "BatchToSpaceND", "conv", "block", "crops")
    graph, layout = gvo.optimize(graphdef.load(["y"])).graph, ("NHWC", "HWIO", "NHWC")
    expected = np.asarray(
        lax.conv_general_dilated(x, filters, (1, 1), "SAME", None, (2, 3), layout)
    )
    assert_close(gvo.compile(graph)(x), expected)
    assert_close(run_in_runtime(saved(graph), {"x": x})[0], expected)


@pytest.mark.parametrize(
    ("op", "mean", "std"), [("RandomUniform", 0.5, 12**-0.5), ("RandomStandardNormal", 0, 1)]
)
def test_draws(op, mean, std):
    graphdef, feeds = GraphDef(), {"shape": np.int32([100, 50])}
    graphdef.placeholder("shape", (2,), np.int32)
    graphdef.node("y", op, "shape", dtype=np.float32, seed=1, seed2=2)
    graph = gvo.optimize(graphdef.load()).graph
    program, model = gvo.compile(graph), saved(graph)
    first, second = program.run(feeds)["y"], program.run(feeds)["y"]
    assert not np.array_equal(first, second)
    assert np.array_equal(graphdef.program().run(feeds)["y"], first)
    assert "Add" not in ops_in(model)
    for draws in (first, *run_in_runtime(model, feeds)):
        assert draws.shape == (100, 50)
        assert (draws.mean(), draws.std()) == pytest.approx((mean, std), abs=0.05)
