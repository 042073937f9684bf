"""Each transform, on the text form."""

import textwrap

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn
from graphviz_opt.loops.dependence import Illegal
from tests.loops.nests import online_softmax, padded_convolution, product
from tests.support import normal


def assert_text(loops, expected):
    lines = [line for line in str(loops).splitlines() if not line.startswith("#")]
    assert "\n".join(lines) == textwrap.dedent(expected).strip()


def plain(function, *arguments, device="cpu"):
    (kernel,) = gvo.kernels(gvo.optimize(gvo.trace(function, *arguments)).graph, device)
    return kernel.plain


def test_a_value_that_is_read_before_a_store_is_named():
    assert_text(
        online_softmax(),
        """
        for i in range(5):
            top = -inf
            total = 0.0
            for j in range(n):
                t1 = top
                t2 = x[i, j]
                t3 = max(t1, t2)
                total = total * exp(t1 - t3) + exp(t2 - t3)
                top = t3
            for j in range(n):
                y[i, j] = exp(x[i, j] - top) / total
        """,
    )


def test_split_guards_only_what_may_overshoot():
    assert_text(
        product().split("i", 4).split("j", 2, 5).split("k", 4),
        """
        for i0, i1, j0, j1, j2 in grid((n + 3) // 4, 4, 2, 2, 5):
            j = 10 * j0 + 5 * j1 + j2
            if (i := 4 * i0 + i1) >= n: continue
            total = 0.0
            for k0, k1 in grid(3, 4):
                if (k := 4 * k0 + k1) >= 9: continue
                total += a[i, k] * b[k, j]
            c[i, j] = total
        """,
    )


def test_reorder_distributes_a_loop_and_expands_its_accumulator():
    assert_text(
        product().reorder("k", "j").hoist(),
        """
        for i in range(n):
            total = full([20], 0.0)
            for k in range(9):
                t1 = a[i, k]
                for j in range(20):
                    total[j] += t1 * b[k, j]
            for j in range(20):
                c[i, j] = total[j]
        """,
    )


def test_reorder_holds_a_value_that_crosses_loops():
    assert_text(
        plain(lambda x, row: x * np.exp(row) + 1, normal(3, 4), normal(3, 1))
        .hoist()
        .reorder("j", "i"),
        """
        held = empty([3])
        for i in range(3):
            held[i] = exp(row[i])
        for j, i in grid(4, 3):
            add[i, j] = x[i, j] * held[i] + 1
        """,
    )


def test_split_reduction_and_kinds():
    loops = product().split("k", 3).split_reduction("k0").vectorize("k1").unroll("k0")
    assert_text(
        loops.parallelize("i", "j"),
        """
        for i, j in parallel(n, 20):
            total = 0.0
            for k0 in unrolled(3):
                total_part = 0.0
                for k1 in vector(3):
                    k = 3 * k0 + k1
                    total_part += a[i, k] * b[k, j]
                total += total_part
            c[i, j] = total
        """,
    )


def test_cache_copies_in_the_order_of_the_reads_and_prefetch_looks_ahead():
    assert_text(
        product().reorder("j", "i").cache("b", at="j").prefetch("k_", 2),
        """
        for j in range(20):
            b_tile = empty([9])
            for k_ in range(9):
                prefetch(b[k_ + 2, j])
                b_tile[k_] = b[k_, j]
            for i in range(n):
                total = 0.0
                for k in range(9):
                    total += a[i, k] * b_tile[k]
                c[i, j] = total
        """,
    )


def test_keep_stores_only_the_last_of_the_repeated_values():
    assert_text(
        plain(lambda x: nn.softmax(x * 2), normal(9)).keep("exp", "sub").hoist(),
        """
        largest = -inf
        for j in range(9):
            largest = max(largest, x[j] * 2)
        total = 0.0
        kept = empty([9])
        for j in range(9):
            t1 = exp(x[j] * 2 - largest)
            total += t1
            kept[j] = t1
        t2 = 1 / total
        for j in range(9):
            softmax[j] = kept[j] * t2
        """,
    )


def test_pack_and_padding_show():
    weights = normal(40, 32)
    loops = plain(lambda x: x @ weights.copy(), normal(8, 40))
    name = loops.nest.parameters[1].name
    assert "float32[40, 32], in panels of 16 columns" in str(loops.split("j", 16).pack(name, 16))
    with pytest.raises(Illegal, match="Split j by 16 first"):
        loops.pack(name, 16)
    assert "padded(x)[i + r - 1, j + s - 1] * w[r, s]" in str(padded_convolution())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.parallelize("k"), "k cannot be a parallel loop: every iteration of k updates"),
        (lambda s: s.parallelize("j"), "only the outermost loops"),
        (lambda s: s.split("i", 4).vectorize("i"), r"i has been split, as 4 \* i0 \+ i1"),
        (lambda s: s.split("q", 4), "Unknown loop 'q'"),
        (lambda s: s.split("i", 0), "whole number"),
        (lambda s: s.split("i", 2.5), "whole number"),
        (lambda s: s.split("i"), "whole number"),
        (lambda s: s.reorder("i", "i"), "each once"),
        (lambda s: s.reorder(["j", "i"]), "Name a loop by its variable"),
        (lambda s: s.prefetch("i", 1, level=9), "cache level from 1 to 3"),
        (lambda s: s.cache(np.ones(3), at="i"), "not by a ndarray"),
        (lambda s: s.split("j", np.int64(4)).keep(), "keep first, then split"),
        (lambda s: s.vectorize("j"), "1,000 lanes, and the most is 256"),
        (lambda s: s.unroll("k", "j"), "the most is 256"),
        (lambda s: s.bind("i", to="block"), "A CPU has no block loops"),
        (lambda s: s.bind("i", to="warp"), "Unknown axis"),
        (lambda s: s.cache("matmul", at="i"), "the kernel writes to it"),
        (lambda s: s.cache("z", at="i"), "Unknown array 'z'"),
        (lambda s: s.parallelize("i").cache("b", at="i"), "locals would need 2.8 MB"),
        (lambda s: s.pack("b", 8), "not a constant"),
        (lambda s: s.split_reduction("j"), "carries no reduction"),
        (lambda s: s.keep(), "No loop repeats"),
        (lambda s: s.hoist(), "Nothing is computed"),
    ],
)
def test_what_is_illegal_is_refused_with_its_cause(call, message):
    loops = plain(lambda a, b: a @ b, gvo.Spec((8, 700), "f4"), gvo.Spec((700, 1000), "f4"))
    with pytest.raises(gvo.Error, match=message):
        call(loops)
