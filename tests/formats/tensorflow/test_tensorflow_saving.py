"""A TensorFlow graph that is saved as ONNX gives the same results in ONNX Runtime."""

import itertools

import numpy as np
import pytest

import graphviz_opt as gvo
from tests.formats.onnx_models import run_in_runtime, saved
from tests.formats.tensorflow.graphdefs import GraphDef
from tests.support import assert_close, normal


@pytest.mark.parametrize("op", ["AvgPool", "MaxPool", "Conv2D", "DepthwiseConv2dNative"])
@pytest.mark.parametrize(
    ("window", "strides", "dilations"),
    [
        ((2, 2), (4, 4), (1, 1)),
        ((1, 1), (2, 2), (1, 1)),
        ((3, 2), (2, 2), (1, 1)),
        ((3, 2), (2, 5), (1, 1)),
        ((3, 2), (1, 1), (2, 2)),
        ((2, 3), (2, 1), (3, 2)),
    ],
)
def test_same_padding_of_any_size(op, window, strides, dilations):
    graphdef = GraphDef()
    inputs = [graphdef.placeholder("x", (-1, -1, -1, 2))]
    attrs = {"ksize": [1, *window, 1]}
    if "Conv" in op:
        inputs.append(graphdef.constant("w", normal(*window, 2, 3)))
        attrs = {"dilations": [1, *dilations, 1]}
    graphdef.node("y", op, *inputs, strides=[1, *strides, 1], padding="SAME", **attrs)
    graph = graphdef.load()
    models = [saved(graph, 11), saved(gvo.optimize(graph).graph)]
    for model, size in itertools.product(models, [(7, 8), (5, 1), (10, 11)]):
        x = normal(2, *size, 2) - 2
        assert_close(run_in_runtime(model, {"x": x})[0], gvo.compile(graph, "eager")(x))


def test_same_padding_with_filters_of_any_size():
    graphdef, feeds = GraphDef(), {"x": normal(1, 7, 8, 2), "w": normal(1, 4, 2, 3)}
    graphdef.placeholder("x", (1, 7, 8, 2))
    graphdef.placeholder("w", (-1, -1, 2, 3))
    graphdef.node("y", "Conv2D", "x", "w", strides=[1, 4, 3, 1], padding="SAME")
    expected = graphdef.program().run(feeds)["y"]
    assert_close(run_in_runtime(saved(graphdef.load()), feeds)[0], expected)


def test_a_part_leaves_out_an_unused_input_that_has_no_rank():
    graphdef = GraphDef()
    graphdef.node("part", "Neg", graphdef.placeholder("x"))
    graphdef.node("y", "Add", "part", graphdef.placeholder("other", None))
    model = saved(graphdef.load(["part"]))
    assert_close(run_in_runtime(model, {"x": normal(2)})[0], -normal(2))


def test_an_unknown_op_is_not_said_to_be_savable_and_has_no_fixed_size():
    graphdef, recorded = GraphDef(), {"list": {"shape": [{"dim": [{"size": 2}]}]}}
    graphdef.node("y", "Mystery", graphdef.placeholder("x", (-1,)), _output_shapes=recorded)
    graphdef.node("size", "Size", "y")
    with pytest.raises(gvo.Error, match="can be viewed and optimized, but not run"):
        gvo.compile(gvo.optimize(graphdef.load(["size"])).graph).run({"x": normal(4)})


@pytest.mark.parametrize(
    ("op", "operands", "complaint"),
    [
        ("Gather", [[0, -1]], "indices must be 0 or more, and one is -1"),
        ("Slice", [[1], [3]], "the slice 1:4 does not fit an axis of size 3"),
        ("Slice", [[-1], [-1]], "the slice -1: does not fit"),
        *((op, [[1, 0, 1]], "divisors must be other than 0") for op in ("FloorDiv", "Div", "Mod")),
    ],
)
def test_operands_that_tensorflow_refuses(op, operands, complaint):
    graphdef = GraphDef()
    feeds = {f"in{i}": np.int32(item) for i, item in enumerate([[4, 5, 6], *operands])}
    names = [graphdef.placeholder(name, array.shape, np.int32) for name, array in feeds.items()]
    graphdef.node("y", op, *names)
    for graph, mode in [(graphdef.load(), "eager"), (gvo.optimize(graphdef.load()).graph, "fused")]:
        with pytest.raises(gvo.Error, match=complaint):
            gvo.compile(graph, mode).run(feeds)
