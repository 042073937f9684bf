"""Ops that a user defines, beside the built-in ones."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.frontend.tracer import record
from graphviz_opt.ir import Op
from graphviz_opt.ops.define import elementwise
from tests.formats.onnx_models import run_in_runtime, saved
from tests.support import assert_close


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))


@pytest.mark.parametrize("name", ["Add", "Sum", "Const", "Fused", "Any"])
def test_a_built_in_name_is_refused(name):
    with pytest.raises(gvo.Error, match=f"'{name}' is the name of a built-in op"):
        elementwise(name, lambda xp, x, y: x - y)
    with pytest.raises(gvo.Error, match="built-in"):
        replace(Op.registry[name], gradient=None)
    assert gvo.grad(lambda x: (x * x).sum())(np.array([1.0, 2.0])).tolist() == [2, 4]


def test_an_op_of_ones_own_can_be_defined_again():
    def defined(factor):
        return elementwise("Scaled", lambda xp, x: x * factor, scalar=lambda x: x * factor)

    old, new, x = defined(2), defined(3), np.ones(2)
    assert Op.registry["Scaled"] is new
    assert gvo.jit(lambda x: record(old, x))(x).tolist() == [2, 2]
    assert gvo.jit(lambda x: record(new, x))(x).tolist() == [3, 3]
    assert gvo.jit(lambda x: record(new, x) - record(old, x))(x).tolist() == [1, 1]
    current = old
    given, reached = gvo.jit(lambda x, op: record(op, x)), gvo.jit(lambda x: record(current, x))
    for current, factor in ((old, 2), (new, 3)):
        assert given(x, current).tolist() == reached(x).tolist() == [factor, factor]


def mish(x, scale):
    return np.where(x > 0, x * np.tanh(np.log1p(np.exp(x))), x / (1 + abs(x))) * scale


def test_a_formula_is_a_whole_definition():
    def formula(x, scale):
        return ops.Where(x > 0, x * ops.Tanh(ops.Softplus(x)), x / (1 + abs(x))) * scale

    op = elementwise("Mish", formula=formula)
    x, scale = np.linspace(-3, 3, 12).reshape(3, 4), np.arange(4.0)

    def layer(x, scale):
        return record(op, x * 2, scale) + 1

    graph = gvo.trace(layer, x, scale)
    optimized, expected = gvo.optimize(graph).graph, mish(x * 2, scale) + 1
    assert op in [node.op for node in graph.nodes]
    assert_close(gvo.compile(graph, "eager")(x, scale), expected)
    assert_close(gvo.compile(optimized)(x, scale), expected)
    assert len(gvo.kernels(optimized)) == 1
    for version in (graph, optimized):
        assert_close(run_in_runtime(saved(version), {"x": x, "scale": scale})[0], expected)
    by_x, by_scale = gvo.grad(lambda pair: layer(*pair).sum())([x, scale])
    slope = (mish((x + 1e-6) * 2, scale) - mish((x - 1e-6) * 2, scale)) / 2e-6
    np.testing.assert_allclose(by_x, slope, atol=1e-6)
    np.testing.assert_allclose(by_scale, mish(x * 2, 1).sum(0))


def test_a_jump_inside_a_formula_is_a_cliff():
    op = elementwise("Stairs", formula=lambda x, rise: ops.Floor(x) * rise)
    x = np.array([41], "float32")
    assert gvo.jit(lambda x: record(op, x / 41, rise=3))(x).tolist() == [3]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x > 0, "gives bool"),
        (lambda x: x - ops.Sum(x, axes=(0,)), "it has a Sum"),
        (lambda x: x * (x > 0), "dtypes differ"),
        (lambda x: 1, "gives 1"),
    ],
)
def test_a_wrong_formula_is_reported(formula, message):
    op, x = elementwise("Wrong", formula=formula), np.ones(3)
    with pytest.raises(gvo.Error, match=message):
        gvo.trace(lambda x: record(op, x), x)


def test_the_order_of_imports_gives_an_op_no_built_in_place():
    script = """
from graphviz_opt.ir import Error, Op
try:
    Op("Add", print)
except Error as error:
    print(error)
from graphviz_opt.ops.define import elementwise
elementwise("Times", "multiply")
import graphviz_opt as gvo
print(gvo.trace(lambda x: x * x, gvo.Spec((2,))).nodes[-1].op)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "built-in op" in done.stdout and done.stdout.endswith("Mul\n"), done.stderr


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x if x > 0 else 0.1 * x, "cannot branch"),
        (lambda x: max(0, x) + x, "cannot branch"),
        (lambda x: 1 / (x + (x == 0)), "ops.Equal"),
        (lambda x: x**2, "such as ops.Pow"),
        (lambda x: x * np.tanh(x), "such as ops.Pow"),
    ],
)
def test_python_that_a_formula_would_misread_is_refused(formula, message):
    op = elementwise("Misread", formula=formula)
    with pytest.raises(gvo.Error, match=message):
        gvo.jit(lambda x: record(op, x))(np.float32([-10, 0, 10]))
