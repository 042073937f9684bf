"""What inference knows of the elements of a computed shape."""

import numpy as np
import pytest

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Spec


@pytest.fixture
def sizes():
    return ops.Shape(Builder().input("x", Spec(("batch", "time", 8))))


def test_pytorchs_expand_keeps_its_symbols(sizes):
    asked = ops.Concat(sizes, np.array([-1]), axis=0)
    ones = ops.BroadcastTo(asked.lift(1), shape=ops.Shape(asked))
    target = ops.Where(ops.Equal(asked, ones * -1), ones, asked)
    assert target.spec.elements == ("batch", "time", 8, 1)


def test_a_symbol_is_never_taken_to_differ_from_a_size(sizes):
    assert ops.Equal(sizes, 1).spec.elements == (None, None, False)
    assert ops.Where(ops.Equal(sizes, 1), 5, sizes).spec.elements == (None, None, 8)


def test_a_difference_is_known_only_if_it_cannot_be_negative(sizes):
    assert (sizes + 3 - 3).spec.elements == ("batch", "time", 8)
    assert (sizes + 3 - sizes).spec.elements == (3, 3, 3)
    assert (sizes - 1).spec.elements == (None, None, 7)


def test_a_size_divides_back_into_its_factors(sizes):
    count = ops.Prod(sizes, axes=(0,))
    assert ops.TruncDiv(count, ops.Gather(sizes * 1, np.array(1), axis=0) * 8).spec.elements == (
        "batch",
    )
