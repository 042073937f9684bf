"""Ops that run by a definition or that depend on data for a shape, against ONNX Runtime."""

import itertools
import pickle

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import formats
from tests.formats.onnx_models import (
    check_against_runtime,
    ints,
    one_node,
    ops_in,
    parse,
    run_in_runtime,
    saved,
)
from tests.support import assert_close, normal, ops_of

IMAGE = normal(2, 8, 4, 6)


def floats(*numbers):
    return np.array(numbers, "float32")


def check_whole(op, x, *weights, opset=19, **attrs):
    """With fixed sizes and with symbols, it runs and is saved as one node."""
    for shape, mode in [(x.shape, "fused"), ("abcde"[: x.ndim], "eager")]:
        model = one_node(op, x, *weights, opset=opset, shape=list(shape), **attrs)
        model.graph.output[0].ClearField("type")
        graph = check_against_runtime(model, {"x": x}, modes=(mode,))
        assert ops_in(saved(graph)) == [op]


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("GroupNormalization", [IMAGE, normal(8), -normal(8)], {"num_groups": 2, "opset": 21}),
        ("Shrink", [IMAGE], {"bias": 0.1}),
        ("CenterCropPad", [IMAGE, ints(3, 9)], {"axes": [2, 3]}),
        ("AffineGrid", [normal(2, 2, 3), ints(2, 1, 4, 5)], {"opset": 20}),
        ("NegativeLogLikelihoodLoss", [normal(3, 4), ints(0, 3, 2)], {"ignore_index": 3}),
        ("SoftmaxCrossEntropyLoss", [normal(3, 4), ints(0, 3, 2), abs(normal(4))], {}),
        ("DepthToSpace", [IMAGE], {"blocksize": 2}),
        ("DepthToSpace", [IMAGE], {"blocksize": 2, "mode": "CRD"}),
        ("SpaceToDepth", [IMAGE], {"blocksize": 2}),
        ("Col2Im", [normal(2, 12, 25), ints(5, 6), ints(2, 3)], {"pads": [1, 0, 0, 1]}),
        (
            "Col2Im",
            [normal(1, 4, 6), ints(7, 3), ints(2, 1)],
            {"strides": [3, 1], "dilations": [2, 1]},
        ),
        ("OneHot", [ints(0, -1, 5, -6, 2), np.array(5), floats(-1, 2)], {"axis": 0}),
        ("OneHot", [floats(0, 2), floats(3), floats(0, 1)], {}),
        ("Hardmax", [IMAGE.round()], {"axis": 1}),
        ("Hardmax", [IMAGE], {"axis": 2, "opset": 11}),
        ("EyeLike", [normal(3, 4)], {"k": -1, "dtype": 7}),
        ("ReverseSequence", [normal(4, 3, 2), ints(4, 1, 2)], {}),
        (
            "TensorScatter",
            [IMAGE, normal(2, 8, 2, 6), ints(3, 1)],
            {"mode": "circular", "opset": 24},
        ),
        ("LpNormalization", [IMAGE * (IMAGE > 1)], {"p": 1}),
        ("GlobalLpPool", [IMAGE], {"p": 3}),
        ("NonZero", [IMAGE.round()], {}),
        ("NonZero", [IMAGE > 9], {}),
        ("ScatterND", [normal(3), ints(1, 1)[:, None], floats(2, -3)], {"reduction": "mul"}),
        ("ScatterElements", [normal(3), ints(1, 1), floats(2, -3)], {"reduction": "min"}),
    ],
)
def test_one_op(op, operands, attrs):
    check_whole(op, *operands, **attrs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding):
    cases = [(IMAGE, normal(2, 9, 5, 2) * 2), (normal(1, 2, 1, 3), normal(1, 4, 4, 2))]
    cases += [(normal(2, 2, 3, 4, 5), normal(2, 3, 2, 4, 3))] * (mode != "cubic")
    for (x, grid), aligns in itertools.product(cases, (0, 1)):
        attrs = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
        model = one_node("GridSample", x, grid, opset=20, **attrs)
        (expected,) = run_in_runtime(model, {"x": x})
        assert_close(gvo.compile(gvo.load(model), "eager")(x), expected)


def test_grid_sample_moves_to_an_opset_with_other_names_for_its_modes():
    model = one_node("GridSample", IMAGE, normal(2, 3, 3, 2), opset=16, mode="bilinear")
    check_against_runtime(model, {"x": IMAGE}, opsets=(None, 20))


def test_an_opset_that_lacks_the_op_gets_its_definition():
    model = one_node("GroupNormalization", IMAGE, normal(8), normal(8), opset=21, num_groups=4)
    graph = check_against_runtime(model, {"x": IMAGE}, modes=(), opsets=(17,))
    assert "ReduceMean" in ops_in(saved(graph, 17))


def test_a_deprecated_revision_still_runs_and_is_saved():
    model = one_node("GroupNormalization", IMAGE, normal(2), normal(2), opset=18, num_groups=2)
    graph, (expected,) = gvo.load(model), run_in_runtime(model, {"x": IMAGE})
    assert_close(gvo.compile(graph, "eager")(IMAGE), expected)
    assert_close(run_in_runtime(formats.to_onnx(graph), {"x": IMAGE})[0], expected)


def test_a_size_may_come_from_an_input():
    model = parse(
        "g (float[n, 4] x, int64[2] s) => (float[?, ?] y) { c = CenterCropPad(x, s)  y = Exp(c) }",
        18,
    )
    program = gvo.compile(gvo.optimize(gvo.load(model)).graph)
    for rows, shape in [(3, (2, 6)), (5, (2, 6)), (5, (7, 1))]:
        feeds = {"x": normal(rows, 4), "s": ints(*shape)}
        assert_close(program.run(feeds)["y"], run_in_runtime(model, feeds)[0])
    check_against_runtime(model, feeds, modes=())


def test_sizes_that_change():
    model = one_node("DepthToSpace", IMAGE, shape=["n", 8, "h", "w"], blocksize=2)
    program = gvo.compile(gvo.load(model))
    for x in (normal(1, 8, size, size + 1) for size in (2, 3, 5, 6)):
        assert_close(program(x), run_in_runtime(model, {"x": x})[0])


def test_defined_ops_are_merged_folded_and_pickled():
    model = parse(
        """g (float[2, 3] x) => (float[2, 3] y) {
        a = Shrink(x)  b = Shrink(x)  c = Shrink<bias = 1.0>(x)
        d = Shrink(w)  y = Sum(a, b, c, d) }""",
        w=normal(2, 3),
    )
    graph = check_against_runtime(model, {"x": normal(2, 3, seed=1)})
    assert ops_in(saved(graph)).count("Shrink") == 2
    attrs = [dict(node.attrs) for node in graph.nodes if node.op == "Defined"]
    assert pickle.loads(pickle.dumps(attrs)) == attrs


def test_sizes_that_do_not_fit_are_named_on_loading_or_on_running():
    with pytest.raises(gvo.Error, match="8 channels do not make whole blocks of 3 by 3"):
        gvo.load(one_node("DepthToSpace", IMAGE, blocksize=3))
    graph = gvo.load(one_node("SpaceToDepth", IMAGE, blocksize=3, shape=list("nchw")))
    with pytest.raises(gvo.Error, match="image of 4 by 6 does not make whole blocks"):
        gvo.compile(graph)(IMAGE)


def test_a_form_with_no_definition_is_opaque():
    x = np.arange(4, dtype="int32").reshape(1, 1, 2, 2)
    assert ops_of(gvo.load(one_node("GridSample", x, normal(1, 1, 1, 2), opset=20))) == ["Opaque"]
    graph = gvo.load(one_node("GridSample", x, normal(1, 1, 1, 2), opset=20, shape="nchw"))
    with pytest.raises(gvo.Error, match="no implementation of.*GridSample"):
        gvo.compile(graph)(x)


def test_the_count_of_selected_elements_changes_between_runs():
    model = parse(
        """g (float[6] x) => (float[?] y, int64[1, ?] at) {
        keep = Greater(x, zero)  kept = Compress(x, keep)  y = Exp(kept)  at = NonZero(keep) }""",
        zero=np.array(0, "float32"),
    )
    program = gvo.compile(check_against_runtime(model, {"x": normal(6)}))
    for x in (normal(6, seed=1), -np.ones(6, "float32"), np.ones(6, "float32")):
        for got, wanted in zip(program(x), run_in_runtime(model, {"x": x}), strict=True):
            assert_close(got, wanted)


BOX = floats(0, 0, 0.2, -0.1, 1, 1, 0.9, 1.3)
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
CORNERS = {"coordinate_transformation_mode": "align_corners"}


@pytest.mark.parametrize(
    ("operands", "attrs"),
    [
        ([None, floats(0.6, 1.7)], {"axes": [3, 2], "mode": "linear"}),
        ([None, floats(1, 1, 0.6, 1.7)], {"mode": "linear", **CORNERS}),
        ([None, floats(1, 1, 0.6, 1.7)], {"mode": "cubic", "exclude_outside": 1}),
        ([None, None, ints(1, 2, 5, 3)], {"mode": "linear", "antialias": 1}),
        ([None, None, ints(1, 2, 20, 3)], {"mode": "cubic", "antialias": 1}),
        ([None, None, ints(7, 7)], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}),
        ([None, None, ints(7, 7)], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller"}),
        ([BOX, None, ints(1, 2, 5, 6)], {"mode": "linear", **CROP}),
        ([BOX, None, ints(1, 2, 1, 16)], CROP),
        ([floats(1, 1, 0.6, 1.7)], {"opset": 10}),
        ([floats(1, 1, 0.6, 1.7)], {"opset": 10, "mode": "linear"}),
    ],
)
def test_resize(operands, attrs):
    check_whole("Resize", normal(1, 2, 11, 17), *operands, **attrs)


def test_old_resizing_moves_between_opsets():
    scales = floats(1, 1, 1.5, 2.2)
    for model in [
        one_node("Upsample", IMAGE, scales, opset=9),
        one_node("Upsample", IMAGE, opset=7, scales=scales, mode="linear"),
        one_node("Resize", IMAGE, scales, opset=10),
    ]:
        check_against_runtime(model, {"x": IMAGE}, modes=("eager",), opsets=(7, 9, 10, 18))
    for scales in (floats(1, 1, 0.6, 0.7), floats(1, 1, 0.6, 1.7)):
        model = one_node("Resize", IMAGE, scales, opset=10)
        check_against_runtime(model, {"x": IMAGE}, modes=(), opsets=(18,))
