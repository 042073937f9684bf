"""The largest or smallest of nothing, where the size is only known at the call."""

import numpy as np
import pytest

import graphviz_opt as gvo

ROWS = gvo.Spec(("rows", 3), "float32")
EMPTY, ONES = np.zeros((0, 3), "float32"), np.ones((2, 3), "float32")


def programs(function):
    graph = gvo.trace(function, ROWS)
    return gvo.compile(graph, "eager"), gvo.compile(gvo.optimize(graph).graph)


@pytest.mark.parametrize(
    "function",
    [
        np.max,
        np.nanmin,
        np.ptp,
        np.maximum.reduce,
        lambda x: x.astype("int32").min(0),
        lambda x: (x * 2).max(0, keepdims=True) + 1,
        lambda x: x[1:].max(),
        gvo.grad(lambda x: x.max()),
    ],
)
def test_an_empty_symbolic_axis_is_an_error(function):
    for program in programs(function):
        np.testing.assert_array_equal(program(ONES), function(ONES))
        with pytest.raises(gvo.Error, match="empty axis"):
            program(EMPTY)


@pytest.mark.parametrize("function", [lambda x: x.max(1), lambda x: x.min(0, initial=5)])
def test_what_numpy_allows_stays_allowed(function):
    for program in programs(function):
        np.testing.assert_array_equal(program(EMPTY), function(EMPTY), strict=True)


def test_a_model_file_keeps_its_own_meaning(tmp_path):
    gvo.save(gvo.trace(lambda x: x.max(0), ROWS), tmp_path / "m.onnx")
    assert gvo.compile(gvo.load(tmp_path / "m.onnx"))(EMPTY).tolist() == [-np.inf] * 3
