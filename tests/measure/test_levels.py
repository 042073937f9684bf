"""A tie between two levels may go either way. Nothing else about a quantized value may change."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.rewrite import rule
from tests.formats.onnx_models import parse

_QUANTIZERS = {
    "static": "q = QuantizeLinear(h, one, zero)  d = DequantizeLinear(q, one, zero)",
    "dynamic": "q, s, z = DynamicQuantizeLinear(h)  d = DequantizeLinear(q, s, z)",
}


def checked(form, op, factor):
    """With the op's result scaled by a rule, on inputs that are ties when the scale is 1."""
    model = parse(
        f"g (float[4] x) => (float[4] y) {{ h = Abs(x)  {_QUANTIZERS[form]}  y = Sin(d) }}",
        one=np.array(1, "float32"),
        zero=np.array(0, "uint8"),
    )

    @rule(op)
    def scaled(node):
        if node.memo.setdefault("first", node.node.id) == node.node.id:
            return node.rewrite(op(*node.inputs) * factor, "It is scaled")

    result = gvo.optimize(gvo.load(model), passes=[], rules=[scaled])
    return gvo.check(result, {"x": np.array([0, 2.5, 100.5, 255], "float32")})


def test_a_tie_is_a_warning():
    report = checked("static", ops.Abs, 1 + 2**-23)
    assert report.ok
    assert "q[1] moves by 1 level, from 2 to 3" in report.warnings[0]


def test_one_level_away_from_a_tie_is_a_fault():
    report = checked("static", ops.Abs, 0.997)
    assert report.ok is False
    assert "q[3] moves by 1 level, from 255 to 254" in report.problems[0]


@pytest.mark.parametrize("form", _QUANTIZERS)
def test_a_small_fault_after_the_quantizer_is_still_found(form):
    assert checked(form, ops.Sin, 1.001).ok is False


def test_a_changed_dynamic_scale_is_a_fault_although_no_level_moves():
    assert checked("dynamic", ops.Abs, 2).ok is False
