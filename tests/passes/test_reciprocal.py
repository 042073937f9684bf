import numpy as np
import pytest

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Spec
from tests.passes.trials import (
    FLOATS,
    INTEGERS,
    agrees,
    build,
    optimized,
    refusal_of,
    rules_of,
    run,
    same_bits,
    special,
    spelt,
)
from tests.support import assert_same_bits, normal, ops_of

RULE = "divide_by_constant"


def test_reference_case():
    result = same_bits(lambda x: x / np.float32([2.0]), normal(2, 2))
    assert rules_of(result) == [RULE, "fold_constants"]
    assert spelt(result.graph_at(1), "div") == "Mul(x, reciprocal)"
    assert result.graph_at(1)["reciprocal"].op == "Reciprocal"
    assert_same_bits(result.graph["reciprocal"].attrs["value"], np.float32([0.5]))


def test_the_teaching_example_shows_an_identity_and_a_reciprocal():
    result = same_bits(lambda x: x / 4 * 1, special(), level="default")
    assert rules_of(result)[:3] == ["multiply_by_one", RULE, "fold_constants"]
    assert result.graph_at(1)["mul"].op == "Identity"


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_power_of_two_is_exact(dtype):
    x = np.concatenate([special(dtype), normal(99, dtype=dtype)])[:, None]
    divisors = np.array([2, -0.25, 1024], dtype)
    assert ops_of(same_bits(lambda x: x / divisors, x).graph) == ["Mul"]
    assert ops_of(same_bits(lambda x: np.floor(x / 8), x).graph) == ["Mul", "Floor"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_any_other_divisor_needs_rounding(dtype):
    x = normal(99, 2, dtype=dtype)
    refusal = refusal_of(same_bits(lambda x: x / np.array([2, 3], dtype), x), RULE)
    assert refusal.missing == ("rounding",) and "*(1/3.0) is" in refusal.reason
    assert ops_of(agrees(lambda x: x / 3, x).graph) == ["Mul"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_reciprocal_must_be_a_normal_number(dtype):
    limits = np.finfo(dtype)
    subnormal_inverse = 2.0 ** (limits.maxexp - 1)
    for divisor in (0, -0.0, np.inf, np.nan, limits.smallest_subnormal, subnormal_inverse):
        c = np.array([1.5, divisor], dtype)
        result = same_bits(dividing_by(c), special(dtype)[:, None], level="aggressive")
        assert "not a normal" in refusal_of(result, RULE).reason


def dividing_by(divisor):
    return lambda x: x / divisor


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_is_refused(dtype):
    x = special(dtype)
    assert "whole number" in refusal_of(same_bits(lambda x: x // 2, x), RULE).reason
    truncating = optimized(build(lambda x: ops.TruncDiv(x, 2), x=x), level="aggressive")
    assert "whole number" in refusal_of(truncating, RULE).reason


def divide_in_place(x):
    x /= 41
    return np.floor(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.floor(x / 41),
        lambda x: np.ceil(x / -41),
        lambda x: np.rint(x / 82),
        lambda x: (x / 41).astype("int32"),
        lambda x: x / 41 >= 1,
        lambda x: (x / 41) % 1,
        lambda x: np.floor((x / 41 * 1).reshape(-1, 1).astype("float64")),
        divide_in_place,
    ],
)
def test_a_step_function_needs_reassociate(function):
    x = np.float32([41, 82, 123])
    assert refusal_of(same_bits(function, x, level="default"), RULE).missing == ("reassociate",)
    assert RULE in rules_of(optimized(function, x, allow=["reassociate"]))


@pytest.mark.parametrize(
    "function",
    [
        lambda i: (i / 255 * 255).astype("uint8"),
        lambda i: (np.clip(i / 255, 0, 1) * 255).astype("uint8"),
        lambda i: (((i / 255 - 0.5) / 0.5 * 0.5 + 0.5) * 255).astype("uint8"),
        lambda i: np.clip(i / 49, 0, 9).astype(int),
        lambda i: np.where(i > 3, i / 49, 0).astype(int),
        lambda i: np.floor(abs(-(i / 49))),
        lambda i: np.floor(i / 49 - 1),
        lambda i: (i / 49).reshape(-1, 2).max(1).astype(int),
        lambda i: abs(i / 49) >= 1,
    ],
)
def test_pixels_and_bins_do_not_move(function):
    same_bits(function, np.arange(256, dtype="uint8"), level="default")


def test_an_input_with_a_default_is_not_a_constant():
    builder = Builder()
    x, c = builder.input("x", Spec((1,))), builder.input("c", Spec((1,)), default=np.float32([2]))
    result = optimized(builder.finish({"y": x / c}), level="aggressive")
    assert "override" in refusal_of(result, RULE).reason
    assert run(result.graph, x=np.float32([8]), c=np.float32([4]))["y"] == 2
