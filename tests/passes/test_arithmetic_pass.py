import numpy as np
import pytest

from graphviz_opt import nn
from tests.passes.trials import FLOATS, agrees, optimized, refusal_of, same_bits, special
from tests.support import normal, ops_of

ALONE = ["arithmetic"]
ROOTS = ("rounding", "finite", "signed_zeros")
REGROUPING = ("reassociate", "finite", "signed_zeros")
# The function, the ops that it leaves, and the permissions that floats need.
ROWS = {
    "double negation": (lambda x, y: np.negative(-x), [], ()),
    "add negated": (lambda x, y: -x + y, ["Sub"], ()),
    "subtract negated": (lambda x, y: x - (-y), ["Add"], ()),
    "abs": (lambda x, y: abs(-abs(x)), ["Abs"], ()),
    "square": (lambda x, y: np.square(-x), ["Square"], ()),
    "relu twice": (lambda x, y: nn.relu(nn.relu(x)), ["Relu"], ()),
    "not equal": (lambda x, y: np.logical_not(x == y), ["NotEqual"], ()),
    "not less": (lambda x, y: ~(x < y), ["GreaterEqual"], ("finite",)),
    "power 1": (lambda x, y: np.power(x, 1), [], ()),
    "power 2": (lambda x, y: np.power(x, 2), ["Square"], ()),
    "power 3": (lambda x, y: x**3, ["Square", "Mul"], ("rounding",)),
    "power -1": (lambda x, y: np.power(x, -1), ["Reciprocal"], ("rounding",)),
    "power 1/2": (lambda x, y: np.power(x, 0.5), ["Sqrt"], ROOTS),
    "power -1/2": (lambda x, y: x**-0.5, ["Rsqrt"], ROOTS),
    "rsqrt": (lambda x, y: 1 / np.sqrt(x), ["Rsqrt"], ()),
    "over a root": (lambda x, y: y / np.sqrt(x), ["Rsqrt", "Mul"], ("rounding",)),
    "log1p": (lambda x, y: np.log(x + 1), ["Log1p"], ("reassociate", "signed_zeros")),
    "expm1": (lambda x, y: np.exp(x) - 1, ["Expm1"], ("reassociate", "signed_zeros")),
    "factor": (lambda x, y: x * y - 3 * x, ["Sub", "Mul"], REGROUPING),
    "constants": (lambda x, y: x * 2 + x * 3, ["Mul"], REGROUPING),
    "divisor": (lambda x, y: x / 3 + y / 3, ["Add", "Div"], REGROUPING),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("row", ROWS)
def test_each_identity_needs_exactly_these_permissions(row, dtype):
    function, left, needed = ROWS[row]
    strict = same_bits(function, special(dtype), special(dtype)[:, None], passes=ALONE)
    assert [refusal.missing for refusal in strict.refusals] == [needed] * bool(needed)
    x, y = abs(normal(7, dtype=dtype)) + 0.5, normal(2, 7, dtype=dtype)
    assert ops_of(agrees(function, x, y, level="exact", passes=ALONE, allow=needed).graph) == left


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
@pytest.mark.parametrize("row", ["add negated", "square", "not less", "power 3", "factor"])
def test_integers_need_none(row, dtype):
    function, left, _ = ROWS[row]
    assert ops_of(same_bits(function, special(dtype), special(dtype)[:, None]).graph) == left


def test_the_absolute_value_of_an_unsigned_negation_is_not_that_of_x():
    same_bits(lambda x: abs(-x), special("uint8"))


def test_an_exponent_that_broadcasts_stays():
    exponent = np.full((2, 3), 2, "float32")
    assert not optimized(lambda x: x**exponent, normal(3), passes=ALONE).steps


def test_a_cube_before_a_floor_needs_reassociate():
    result = optimized(lambda x: np.floor(x**3), normal(3))
    assert refusal_of(result, "small_power").missing == ("reassociate",)
