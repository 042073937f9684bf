"""check_rule holds a rule to the permissions that it asks for."""

import json

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import Spec, ops
from graphviz_opt.measure.catalogue import catalogue
from graphviz_opt.measure.check_rule import check_rule
from graphviz_opt.passes import PASSES
from graphviz_opt.rewrite import rule
from tests.support import ROOT, normal

BUILT_IN = {item.name: item for definition in PASSES.values() for item in definition.rules}


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "force_identity"])
def test_every_built_in_rule_survives_its_example(name):
    report = check_rule(BUILT_IN[name])
    assert report.ok and report.cases > 0, report


def test_the_rule_that_is_wrong_on_purpose_does_not():
    def copy_then_write(x):
        y = x.copy()
        x += 1
        return y

    report = check_rule(BUILT_IN["force_identity"], copy_then_write)
    assert not report.ok and report.advice is None


def test_the_catalogue_is_up_to_date():
    assert (ROOT / "docs" / "rules.md").read_text(encoding="utf-8") == catalogue(), (
        "run: python -m graphviz_opt.measure.catalogue > docs/rules.md"
    )


def asking(root, rewrite, *permissions):
    return rule(root)(lambda node: node.needs(*permissions) or rewrite(*node.inputs))


NEEDY = {
    "x + 0": (lambda x: x + 0, ops.Add, lambda x, zero: x, ["signed_zeros"]),
    "x - x": (lambda x: x - x, ops.Sub, lambda x, y: 0, ["finite"]),
    "x * 0": (lambda x: x * 0, ops.Mul, lambda x, y: 0, ["signed_zeros", "finite"]),
    "x / 3": (lambda x: x / 3, ops.Div, lambda x, c: x * (1 / c.fill), ["rounding"]),
    "x == x": (lambda x: x == x, ops.Equal, lambda x, y: 1, ["finite"]),
}


@pytest.mark.parametrize("name", NEEDY)
def test_a_rule_fails_until_it_asks_for_the_permissions_that_the_advice_names(name):
    example, root, rewrite, permissions = NEEDY[name]
    failed = check_rule(asking(root, rewrite), example)
    assert not failed.ok and failed.counterexample is not None
    assert f"node.needs({', '.join(map(repr, permissions))})" in failed.advice
    passed = check_rule(asking(root, rewrite, *permissions), example)
    assert passed.ok and passed.permissions == tuple(permissions)
    assert f"survived {passed.cases} cases" in repr(passed) and passed.cases > 100
    assert check_rule(asking(root, rewrite), example, allow=permissions).ok


def test_finite_excuses_a_nan_that_only_the_input_holds():
    relu = asking(ops.Where, lambda test, x, zero: ops.Relu(x), "finite", "signed_zeros")
    assert check_rule(relu, lambda x: np.where(x > 0.0, x, 0.0) * 1.0).ok


def test_no_permission_excuses_a_wrong_rule():
    wrong = rule(ops.Sqrt)(lambda node: node.inputs[0].inputs[0])
    report = check_rule(wrong, lambda x: np.sqrt(x * x), level="aggressive")
    assert report.counterexample.inputs["x"][report.counterexample.index] < 0
    data = json.loads(json.dumps(report.to_json(), allow_nan=False))
    assert (data["format_version"], data["ok"], data["advice"]) == (1, False, None)


def test_other_dtypes_are_tried():
    halve = rule(ops.FloorDiv)(
        lambda node: None if node.dtype.kind == "f" else ops.TruncDiv(*node.inputs)
    )
    assert "int32" in check_rule(halve, lambda x: x // 2).problem


def test_other_shapes_are_tried():
    drop = rule(ops.Where)(lambda node: node.inputs[1])
    report = check_rule(drop, lambda x, y: np.where(y > 0, x, x))
    assert not report.ok and "change the type" in report.problem


def test_two_wrong_steps_do_not_cancel():
    assert not check_rule(rule(ops.Neg)(lambda n: n.inputs[0]), lambda x: np.negative(-x)).ok


def test_arguments_and_defaults_fix_the_shapes_of_an_example():
    swap = rule(ops.MatMul)(lambda n: ops.FusedMatMul(*n.inputs))
    x, w = normal(2, 7), normal(7, 3)
    assert check_rule(swap, lambda x, w: x.reshape(2, 7) @ w, x, w).graphs >= 3
    assert check_rule(swap, lambda x=Spec(("n", 7)), w=w: x @ w).graphs >= 3  # noqa: B008
    assert check_rule(swap, gvo.trace(np.matmul, x, w)).graphs == 1


def test_the_callers_arrays_are_untouched():
    def update(x):
        x += x * 2

    x = normal(3)
    assert check_rule(asking(ops.Mul, lambda x, c: x + x if c == 2 else None), update, x).ok
    np.testing.assert_array_equal(x, normal(3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.exp, np.exp), "takes a rule"),
        ((asking(ops.Exp, lambda x: x),), "needs a NumPy function"),
        ((asking(ops.Exp, lambda x: x), np.sin), "starts from Exp"),
        ((asking(ops.Exp, lambda x: None), lambda x: np.exp(x)), "never fires.*stopped at exp"),
        ((asking(ops.Exp, lambda x: x.oops), lambda x: np.exp(x)), "failed on exp"),
        ((asking(ops.Add, lambda x, y: y + x), lambda x, y: x + y), "never stops"),
        ((asking(ops.Exp, lambda x: x), lambda x: x[0, 0, 0, 0]), "give it arguments"),
        ((asking(ops.Exp, lambda x: x), lambda: 3), "An example takes arrays"),
    ],
)
def test_what_cannot_be_checked_is_an_error_and_never_a_pass(arguments, message):
    with pytest.raises(gvo.Error, match=message):
        check_rule(*arguments)
