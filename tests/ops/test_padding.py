import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir import Builder, Spec
from tests.formats.onnx_models import run_in_runtime, saved
from tests.support import MODES, assert_same_bits, normal

X = normal(3, 4)


def check(build, expected, opsets=(10, 13, 20)):
    builder = Builder()
    graph = builder.finish({"y": build(builder.input("x", Spec.of(X)))})
    for mode in MODES:
        result = gvo.compile(graph, mode)(X)
        assert_same_bits(result, expected)
        assert not np.shares_memory(result, X)
    for opset in opsets:
        assert_same_bits(run_in_runtime(saved(graph, opset), {"x": X})[0], expected)


@pytest.mark.parametrize("mode", ops.PAD_MODES)
@pytest.mark.parametrize("pads", [(1, 0, 2, 3), (0, 9, 7, 0), (0, 0, 0, 0)])
def test_pad_is_numpys(mode, pads):
    check(lambda x: ops.Pad(x, pads=pads, mode=mode), np.pad(X, (pads[::2], pads[1::2]), mode))


def test_negative_pads_crop():
    expected = np.pad(X[1:, :-1], ((0, 1), (2, 0)), constant_values=7)
    check(lambda x: ops.Pad(x, 7, pads=(-1, 2, 1, -1)), expected)
    expected = np.pad(X[:, 1:], ((0, 0), (0, 2)), "wrap")
    check(lambda x: ops.Pad(x, pads=(-1, 2), axes=(-1,), mode="wrap"), expected, opsets=[13])
    with pytest.raises(gvo.Error, match="remove more"):
        check(lambda x: ops.Pad(x, pads=(-2, 0, -2, 0)), X)


@pytest.mark.parametrize("repeats", [(1, 1), (2, 3), (0, 2)])
def test_tile_is_numpys(repeats):
    check(lambda x: ops.Tile(x, repeats=repeats), np.tile(X, repeats))


@pytest.mark.parametrize("diagonal", [-5, -1, 0, 2])
def test_triangle_is_numpys(diagonal):
    check(lambda x: ops.Triangle(x, upper=True, diagonal=diagonal), np.triu(X, diagonal))
    check(lambda x: ops.Triangle(x, upper=False, diagonal=diagonal), np.tril(X, diagonal))


def test_run_time_pads_are_folded_once_they_are_constant():
    builder = Builder()
    pads = builder.constant(np.array([1, 0, 0, 2])) * 2
    graph = builder.finish({"y": ops.Pad(builder.constant(X.copy()), pads=pads)})
    folded = gvo.optimize(graph, passes=["constant_folding"]).graph
    assert_same_bits(folded.nodes[-1].attrs["value"], np.pad(X, ((2, 0), (0, 4))))
