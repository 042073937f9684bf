"""Winograd's convolution, against ONNX Runtime on the direct one."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.formats import to_onnx
from tests.loops.test_convolution import in_runtime
from tests.passes.trials import build, optimized, run
from tests.support import assert_close, normal, ops_of

FILTERS, BIAS = normal(64, 64, 3, 3) / np.float32(24), normal(64, seed=1)
FINITE = ("finite", "signed_zeros")


def block(x):
    return ops.Relu(ops.Conv(x, FILTERS, BIAS, pads=(1, 1, 1, 1)) + x)


@pytest.mark.parametrize(
    ("body", "shape", "allow", "tile"),
    [
        (block, (2, 64, 13, 18), FINITE, 2),
        (block, (2, 64, 13, 18), (*FINITE, "reassociate"), 4),
        (lambda x: ops.Conv(x, FILTERS, pads=(2, 0, 0, 1)), (1, 64, 9, 12), FINITE, 2),
    ],
)
def test_the_tile_follows_from_the_permissions(body, shape, allow, tile):
    x = normal(*shape)
    result = optimized(build(body, x=x), allow=allow)
    assert ops_of(result.graph) == ["Winograd"] and f"tile={tile}" in str(result.graph)
    (expected,) = in_runtime(result.original, {"x": x})
    for mode in ("eager", "fused"):
        assert_close(run(result.graph, mode, x=x)["out"], expected, 10 * tile)
    assert_close(in_runtime(result.graph, {"x": x})[0], expected)
    saved = to_onnx(result.graph).graph
    assert saved.node[0].op_type == "Conv" and len(saved.initializer) <= 2


def test_by_default_an_infinite_pixel_spoils_only_its_windows():
    x = normal(1, 64, 16, 16)
    x[0, 0, 5, 5] = np.inf
    result = optimized(build(lambda x: ops.Conv(x, FILTERS), x=x))
    assert "finite" in next(r for r in result.refusals if r.rule == "use_winograd").missing
    assert np.count_nonzero(~np.isfinite(gvo.compile(result.graph)(x)[0, 0])) == 9
    reckless = gvo.optimize(result.original, "aggressive").graph
    assert np.count_nonzero(~np.isfinite(gvo.compile(reckless)(x)[0, 0])) > 9
