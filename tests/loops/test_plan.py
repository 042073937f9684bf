"""Strides at planning time, and the reuse of buffers."""

import itertools

import numpy as np

import graphviz_opt as gvo
from graphviz_opt.loops.lazy import Buffer, Layout, NotAView
from graphviz_opt.run import inspection
from graphviz_opt.targets import cpu
from tests.backends.cuda.emulator.install import emulated_gpu
from tests.support import assert_same_bits, normal


def test_a_reshape_is_a_view_exactly_when_numpys_is():
    base = np.arange(4 * 6 * 4).reshape(4, 6, 4)
    buffer = Buffer("input", base.dtype, base.shape)
    views = [base[:, :3], base[::2], base[..., ::2], base[::-1, ::-1, :2], base[:2, None]]
    for view in views:
        for order, shape in itertools.product(
            itertools.permutations(range(view.ndim)),
            [(48,), (4, 12), (2, 2, 12), (12, 1, 4), (8, 6)],
        ):
            array = view.transpose(order)
            layout = Layout.of(buffer, 0, array.shape, [s // array.itemsize for s in array.strides])
            expected = array.reshape(shape)
            try:
                strides = layout.reshape(shape).strides
            except NotAView:
                assert not np.shares_memory(expected, base)
            else:
                offsets = np.tensordot(strides, np.indices(shape), 1)
                assert np.array_equal(offsets, expected - expected.flat[0])


def test_temporaries_share_memory():
    def chain(x):
        for _ in range(10):
            x = np.tanh(x)
        return x

    x = np.zeros(1024, "float32")
    plan = cpu.plan_for(inspection.specialized(gvo.trace(chain, x)), [x])
    assert len(plan.steps) == 10
    assert len({step.nest for step in plan.steps}) == 1
    assert plan.arena_size == 2 * x.nbytes


def test_kernels_that_differ_only_in_numbers_share_their_code():
    def rows(x, n):
        floats = [np.maximum(x[i] * (i - 4.5), i) + 1 for i in range(12)]
        return np.stack(floats), np.stack([(n[i] + i) // 7 for i in range(12)])

    x, n = normal(12, 50), np.arange(-300, 300).reshape(12, 50)
    graph = gvo.optimize(gvo.trace(rows, x, n), "exact").graph
    assert len({kernel.launch.nest for kernel in gvo.kernels(graph)}) <= 8
    with emulated_gpu():
        for device in ("cpu", "cuda"):
            for got, wanted in zip(
                gvo.compile(graph, device=device)(x, n), rows(x, n), strict=True
            ):
                assert_same_bits(got, wanted)
