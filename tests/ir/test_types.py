"""Symbolic dimensions, specs and constants."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.ir import constants, dims


def test_arithmetic_on_symbols_is_canonical():
    assert dims.product(["batch", 3, "length", 4]) == dims.product(
        [dims.product(["length", 12]), "batch"]
    )
    assert dims.quotient(dims.product(["batch", 12]), 4) == dims.product([3, "batch"])
    assert dims.quotient("batch", 2) is None
    assert dims.total(["n", 1, 2]) == dims.total([3, "n"]) != dims.total(["n", 2])


def test_two_symbols_broadcast_to_neither():
    (both,) = dims.broadcast(("a",), ("b",))
    assert both not in ("a", "b")
    assert dims.broadcast((both,), ("a",), (1,)) == (both,)
    assert dims.broadcast(("a", 1), (5, "b")) == (5, "b")
    with pytest.raises(gvo.Error, match="do not broadcast"):
        dims.broadcast((2,), (3,))


def test_each_unknown_size_is_its_own_symbol():
    first, second = gvo.Spec((None, None)).shape
    assert first != second


def test_constants_are_read_only_compact_and_compared_by_bits():
    fill = constants.freeze(np.zeros((100, 100)))
    assert not fill.flags.writeable
    assert fill.strides == (0, 0)
    assert constants.fill_of(constants.freeze(np.array([0.0, -0.0]))) is None
    assert constants.fingerprint(fill) != constants.fingerprint(constants.freeze(-fill))
    nans = [constants.freeze(np.array([1, np.nan])) for _ in range(2)]
    assert constants.fingerprint(nans[0]) == constants.fingerprint(nans[1])
