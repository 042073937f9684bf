"""The functions that generated code builds from the primitives, against NumPy's."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.ir import Op

UNARY = "exp2 log2 log10 tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh cbrt"
FUNCTIONS = [getattr(np, name) for name in (*UNARY.split(), "hypot", "arctan2")]
MOST_ULPS = 4


def operands(dtype, count):
    """The whole range, the places where a formula changes, and each pair of special values."""
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    least, most = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    parts = [np.exp(generator.uniform(least, most, 20000))]
    parts += [generator.uniform(0, reach, 10000) for reach in (1, 4, 100, 1100)]
    parts += [1 + side * np.geomspace(info.eps / 2, 0.5, 2000) for side in (-1, 1)]
    parts += [np.linspace(most - 2, most + 1, 2000), np.arange(2000) * (np.pi / 2)]
    special = [0, info.smallest_subnormal, info.tiny, 1, 2, info.max, np.inf, np.nan]
    sizes, special = np.concatenate(parts).astype(dtype), np.array(special, dtype)
    x = np.concatenate([sizes, -sizes])
    others = [np.roll(x, 1) * generator.choice([-1, 1], x.size).astype(dtype)][: count - 1]
    grids = np.meshgrid(*[np.concatenate([special, -special])] * count)
    return [np.append(a, grid) for a, grid in zip([x, *others], grids, strict=True)]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
@np.errstate(all="ignore")
def test_error_in_ulps(function, dtype):
    arrays = operands(dtype, function.nin)
    exact = function(*(array.astype(np.longdouble) for array in arrays))
    rounded = exact.astype(dtype)
    actual = gvo.jit(lambda arrays: function(*arrays))(arrays)
    finite, numbers = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite], strict=True)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(rounded[numbers]))
    spacing = np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max * 0.75))
    assert (abs(actual - exact) / spacing)[finite].max() <= MOST_ULPS


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_results_are_exact(dtype):
    info, n = np.finfo(dtype), np.arange(1, 200).astype(dtype)
    k = np.arange(info.minexp - info.nmant, info.maxexp)
    powers, digits = np.ldexp(1.0, k).astype(dtype), np.arange(-30, 31)
    tens = np.array([f"1e{digit}" for digit in digits]).astype(dtype)
    cases = [
        (np.exp2, k.astype(dtype), powers),
        (np.log2, powers, k),
        (np.log10, tens, digits),
        (np.cbrt, -n * n * n, -n),
        (lambda x: np.hypot(x * 3, x * 4), n, n * 5),
    ]
    for function, x, expected in cases:
        np.testing.assert_array_equal(gvo.jit(lambda x, f=function: f(x))(x), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_none_of_them_splits_a_kernel(dtype):
    def total(x):
        return sum(function(*[x * 0.5] * function.nin) for function in FUNCTIONS)

    assert len(gvo.kernels(gvo.optimize(gvo.trace(total, gvo.Spec((64,), dtype))).graph)) == 1
    assert all(Op.registry[name].scalar for name in Op.built_in if Op.registry[name].elementwise)
