"""The bounds that docs/performance.md states for the inline math functions."""

import numpy as np
import pytest
import scipy.special

import graphviz_opt as gvo

LONG = np.longdouble
CASES = {
    "exp": (np.exp, np.exp, 1.5),
    "expm1": (np.expm1, np.expm1, 2.5),
    "log": (np.log, np.log, 1.5),
    "log1p": (np.log1p, np.log1p, 2),
    "tanh": (np.tanh, np.tanh, 3.5),
    "sin": (np.sin, np.sin, 2),
    "cos": (np.cos, np.cos, 2),
    "erf": (gvo.nn.erf, lambda x: scipy.special.erf(x.astype(float)), 4),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_error_in_ulps(name, dtype):
    function, reference, bound = CASES[name]
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.exp(generator.uniform(np.log(info.smallest_subnormal), np.log(info.max), 20000))
    near = [generator.uniform(-reach, reach, 20000) for reach in (1, 6, 110, 760)]
    with np.errstate(all="ignore"):
        x = np.concatenate([sizes, -sizes, *near]).astype(dtype)
        exact = reference(x.astype(LONG))
        rounded = exact.astype(dtype)
    actual = gvo.jit(lambda x: function(x))(x)
    finite = np.isfinite(rounded) & (np.abs(rounded) < info.max)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    ulps = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    reference_error = np.finfo(LONG).eps == info.eps
    assert ulps.max() <= bound + reference_error


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_exp_inside_a_softmax(dtype):
    x = -np.geomspace(1e-3, 800, 9000).astype(dtype)
    x[:3] = 0, -np.inf, -1e30
    actual = gvo.jit(lambda x: np.exp(x - x.max()))(x)
    exact = np.exp(x.astype(LONG))
    assert (np.abs(actual - exact) <= 1.5 * np.spacing(exact.astype(dtype))).all()
