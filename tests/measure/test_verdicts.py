"""A result that changes by more than rounding is not ok, whoever is asked."""

import numpy as np
import pytest

import graphviz_opt as gvo
from tests.support import normal

f32 = np.float32
W = np.eye(4, dtype="float32")
MASK = np.where(np.arange(9) < 2, 0, -1e9).astype("float32")


def diff(a, b, x, given=True):
    return gvo.diff(gvo.trace(a, x), gvo.trace(b, x), [x] if given else None, timed=False)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    ("a", "b", "x"),
    [
        (lambda x: np.where(x == 1, 5, x), lambda x: np.where(x == 1, 7, x), f32([1, 1, 0, 1])),
        (lambda x: np.where(x == -999, 0, x), lambda x: x * 1, f32([2, -999])),
        (lambda x: np.where(x == -1e20, 0, x), lambda x: x * 1, np.array([2, -1e20])),
        (lambda x: np.where(x == -999, 0, x), lambda x: x * 1, np.array([2, -999])),
        (lambda x: x > 0.5, lambda x: x >= 0.5, f32([0.5, 0.7])),
        (lambda x: x > 0.3, lambda x: x >= 0.3, np.array([0.3])),
        (lambda x: (x > 0.3).mean(), lambda x: (x >= 0.3).mean(), f32([0.3] + [0.1] * 999)),
        (lambda x: x @ W > 0.5, lambda x: x @ W >= 0.5, f32([0.5, 0.7, 0, 1])),
        (lambda x: np.floor(x / 41).sum(), lambda x: np.floor(x * (1 / 41)).sum(), f32([41, 3])),
        (lambda x: np.round(abs(x)), lambda x: np.floor(abs(x) + 0.5), f32([0.5, 3.2])),
        (lambda x: x * 2, lambda x: (x.astype("int32") * 2).astype("int64"), np.array([2**40])),
        (lambda x: x + MASK, lambda x: x + 3 + MASK, normal(9)),
        (lambda x: (x.sum() == 0.3) * 5, lambda x: (x.sum() == 0.3) * 7, f32([0.3])),
        (
            lambda x: np.log(np.stack([x - 5e7, x * x])),
            lambda x: np.log(np.stack([x - 4e7, x * x])),
            f32([6e7]),
        ),
        (lambda x: np.log(x - 50), lambda x: np.log(x - 50) * 1.001, f32([70, 80])),
        (lambda x: np.maximum(x - 50, 0), lambda x: np.maximum(x - 50, 0) * 2, f32([70, 1])),
    ],
)
def test_two_models_that_differ(a, b, x, given):
    found = diff(a, b, x, given)
    assert found.ok is False and found.check.first_bad_step is not None
    inputs = found.check.counterexample.inputs["x"]
    assert a(inputs).tobytes() != b(inputs).tobytes()


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.floor(x / 41), f32([41])),
        (lambda x: np.floor(x / 49), np.array([49.0] + [1] * 5000)),
        (lambda x: np.sqrt(x / 49 - 1), np.array([49.0, 50])),
        (lambda x: (x + 1e8) - 1e8, normal(9)),
        (lambda x: np.exp(x) - 1, normal(9) * f32(1e-6)),
    ],
)
def test_check_timing_and_the_report_agree(function, x, tmp_path):
    result = gvo.optimize(gvo.trace(function, x), "aggressive")
    assert gvo.check(result, [x]).first_bad_step in result.steps
    assert gvo.check(result).ok is False
    with pytest.raises(gvo.Error, match="No time is shown"):
        gvo.benchmark(function, x, level="aggressive", parts="speed", budget=0.1)
    assert gvo.check(gvo.optimize(result.original), [x]).ok


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_cancellation_is_only_rounding(dtype):
    x = np.array([41, 41, 49, 49], dtype)
    report = gvo.check(
        gvo.optimize(gvo.trace(lambda x: x / x.dtype.type([41, 41, 49, 49]) - 1, x)), [x]
    )
    assert report.ok and not report.warnings


def test_only_the_order_of_a_sum_is_a_warning():
    x = normal(4000, 300)
    x[:, -1] = -x[:, :-1].sum(1)
    found = diff(lambda x: x.sum(1) > 0, lambda x: x[:, ::-1].cumsum(1)[:, -1] > 0, x)
    assert found.ok and "order" in found.check.warnings[0]


def test_an_output_that_is_never_finite_is_not_checked():
    found = diff(lambda x: np.log(-1 - x * x), lambda x: 2 * np.log(-1 - x * x), normal(3), False)
    assert found.ok is None and not found.check
    assert found.check.summary.startswith("Not checked: output is NaN")
    assert "?" in found.check._repr_mimebundle_()["text/html"]


def test_a_lost_output_has_one_verdict():
    found = diff(lambda x: {"a": x + 1, "b": x * 2}, lambda x: {"a": x + 1}, normal(3))
    assert found.ok is found.check.ok is False
    assert "Ok" not in repr(found) and "returns b" in found.check.problems[0]


@pytest.mark.parametrize("x", [normal(50), f32([3])])
def test_a_harmless_change_names_its_step(x):
    report = gvo.check(
        gvo.optimize(
            gvo.trace(lambda x: (x * 1) / 4 / 3, x), passes=["neutral_elements", "reciprocal"]
        ),
        [x],
    )
    assert report.ok and report.first_changed_step.node == "div_1"
    assert f"step {report.first_changed_step.index + 1}" in report.summary


def test_each_output_has_its_own_precision():
    a, b = (lambda x, s=s: (x.astype("float16"), x * s) for s in (1.0, 1.005))
    assert diff(a, b, normal(9)).ok is False


def test_one_bit_of_a_large_intermediate_is_rounding():
    assert gvo.check(gvo.optimize(gvo.trace(lambda x: (x + 1e4) / 3 - 3333, normal(99)))).ok
