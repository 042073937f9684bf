"""Ops that a user defines, beside the built-in ones."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.frontend.tracer import record
from graphviz_opt.ir import Op
from graphviz_opt.ops.define import elementwise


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
