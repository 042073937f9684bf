"""The gradient of a product is the product of the others, whatever the whole comes to."""

import math
from fractions import Fraction

import numpy as np
import pytest

import graphviz_opt as gvo
from tests.formats.onnx_models import run_in_runtime, saved


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        ("float32", [1e-30, 1e-20, 2]),
        ("float32", [1e30, -1e20, 2]),
        ("float32", [1e-30, 1e-30, 1e30, 1e30]),
        ("float32", [0, 1e-30, 1e-5]),
        ("float16", [1e-4, -1e-4, 3]),
        ("float64", [1e-200, -1e-200, 2]),
        ("float64", [1e-160, 1e-160, 3]),
        ("float64", [1e200, 1e200, -2]),
        ("float64", [0, 1e200, 1e200, 1e200]),
    ],
)
def test_a_product_that_is_out_of_range(dtype, numbers):
    def rounded(exact):
        return float(exact) if abs(exact) < 2**1024 else math.inf * (1 if exact > 0 else -1)

    x = np.array(numbers, dtype)
    exact = [Fraction(number) for number in x.tolist()]
    others = [rounded(math.prod(exact[:i] + exact[i + 1 :])) for i in range(len(exact))]
    with np.errstate(over="ignore"):
        expected = np.array(others, dtype)
    graph = gvo.optimize(gvo.trace(gvo.grad(np.prod), x)).graph
    results = [gvo.grad(np.prod)(x), gvo.compile(graph)(x)]
    for result in results + run_in_runtime(saved(graph), {graph.inputs[0].name: x}):
        np.testing.assert_allclose(result, expected, rtol=1e-12 if dtype == "float64" else 1e-6)


def test_infinities_and_rows():
    x = np.array([[np.inf, 2, -3], [-np.inf, np.inf, 2], [np.nan, 2, 3], [1, 2, 3]])
    expected = [[-6, -np.inf, np.inf], [np.inf, -np.inf, -np.inf], [6, np.nan, np.nan], [6, 3, 2]]
    np.testing.assert_array_equal(gvo.grad(lambda x: x.prod(1).sum())(x), expected)


@pytest.mark.parametrize("numbers", [[2.0, 3, 5], [0.0, 3, 5], [0.0, 0, 5]])
def test_the_second_derivative(numbers):
    _, b, c = x = np.array(numbers)
    np.testing.assert_allclose(
        gvo.grad(lambda x: gvo.grad(np.prod)(x)[0])(x), [0, c, b], atol=1e-12
    )
