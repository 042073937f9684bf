import numpy as np
import pytest

from graphviz_opt.measure.numerics.tolerance import disagreement
from tests.support import normal

X = normal(300_000)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("value", [0, np.nan, np.inf, X[-1] + 0.05])
def test_one_wrong_element_at_the_very_end_is_found(value):
    assert "1 of 300,000 elements differ" in disagreement(changed(X, -1, value), X, 1e-3)


def test_rounding_and_shared_special_values_agree():
    wanted = changed(X, [0, 1, 2], [np.nan, np.inf, -np.inf])
    assert disagreement(np.nextafter(wanted, 2 * wanted), wanted, 1e-3) is None


def test_huge_mask_values_excuse_nothing():
    wanted = changed(X, slice(None, None, 2), -1e30)
    assert disagreement(changed(wanted, 1, 50), wanted, 1e-3)


def test_types_must_match():
    assert "float64" in disagreement(X.astype(float), X, 1e-3)
    assert disagreement(X[None], X, 1e-3)
