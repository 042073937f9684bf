"""Kernels that the graph does not make yet fit the nest, and mean the same everywhere."""

import contextlib

import numpy as np
import pytest
import scipy.signal
import scipy.special

from graphviz_opt.loops.dependence import Illegal
from tests.backends.cuda.emulator.install import emulated_gpu
from tests.loops.nests import online_softmax, padded_convolution, product, result_of
from tests.support import assert_close, normal


@pytest.fixture(params=["numpy", "numpy in order", "cpu", "cuda"])
def way(request):
    with emulated_gpu() if request.param == "cuda" else contextlib.nullcontext():
        yield request.param


@pytest.mark.parametrize("n", [1, 19])
def test_online_softmax(way, n):
    x, plain = normal(5, n) * 30, online_softmax()
    across_rows = plain.split("i", 4).vectorize("i1").parallelize("i0").hoist()
    for loops in (plain, across_rows):
        assert_close(result_of(loops, way, n, x), scipy.special.softmax(x, 1))


def test_the_running_maximum_of_an_online_softmax_fixes_its_order():
    with pytest.raises(Illegal, match="one iteration of j1 uses what another has written to top"):
        online_softmax().split("j", 8).vectorize("j1")
    with pytest.raises(Illegal, match="j1 cannot go outside j0"):
        online_softmax().split("j", 8).reorder("j1", "j0")


@pytest.mark.parametrize("n", [4, 11])
def test_a_tiled_product(way, n):
    a, b = normal(n, 9), normal(9, 20)
    tiled = product().split("i", 4).split("j", 8).reorder("j0", "i0", "k", "i1", "j1")
    tiled = tiled.unroll("i1").vectorize("j1").cache("b", at="j0").parallelize("j0")
    assert_close(result_of(tiled, way, n, a, b), a @ b)


@pytest.mark.parametrize("n", [2, 21])
def test_a_padded_convolution(way, n):
    x, w = normal(6, n), normal(3, 3)
    direct = padded_convolution().split("j", 8).reorder("r", "s", "j1").vectorize("j1")
    expected = scipy.signal.correlate2d(x, w, "same").astype("float32")
    for loops in (direct.unroll("r", "s").hoist(), direct.cache("x", at="j0")):
        assert_close(result_of(loops, way, n, x, w), expected)


def test_the_interpreter_notices_a_load_out_of_bounds():
    loops = product().split("k", 4)
    unguarded = loops.nest.splits[0]._replace(limit=None)
    loops = type(loops)(type(loops.nest)(loops.nest.parameters, loops.nest.body, (unguarded,)))
    with pytest.raises(IndexError, match="out of bounds"):
        result_of(loops, "numpy", 3, np.ones((3, 9)), np.ones((9, 20)))
