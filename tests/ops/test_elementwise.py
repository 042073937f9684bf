"""One set of tests for every elementwise op: a new op is covered as soon as it is defined."""

import inspect
import itertools

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.frontend.tracer import record
from graphviz_opt.ir import Op
from graphviz_opt.ir.spec import DTYPES
from tests.support import assert_close, assert_same_bits

ELEMENTWISE = [op for op in Op.registry.values() if op.elementwise and op not in ("Cast", "Where")]
ATTRIBUTES = {"alpha": 0.1, "beta": 0.5, "approximate": True}
APPROXIMATE = {"transcendental", "activations"}
ALL_DTYPES = sorted(DTYPES, key=str)


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        small = np.array([0, 1, 2, 3, 7, 8, 31, 64, -1, -2, -7]).astype(dtype)
        return np.concatenate([small, np.array([limits.min, limits.max], dtype)])
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        1e-3,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        9.7,
        100,
        info.max,
        np.inf,
    ]
    return np.array([*sizes, *(-np.array(sizes, dtype)), np.nan], dtype)


def describe(op):
    """Its number of operands, and a value for each attribute."""
    if op.ufunc:
        return getattr(np, op.ufunc).nin, {}
    names = list(inspect.signature(op.formula or op.evaluate).parameters)[not op.formula :]
    attrs = {name: ATTRIBUTES[name] for name in names if name in ATTRIBUTES}
    return len(names) - len(attrs), attrs


def accepted(op):
    count, attrs = describe(op)
    for dtype in ALL_DTYPES:
        try:
            op.infer(*[gvo.Spec((), dtype)] * count, **attrs)
        except gvo.Error:
            continue
        yield dtype


def is_exact(op):
    return any(op is item for item in vars(ops.arithmetic).values())


@pytest.mark.parametrize("op", ELEMENTWISE, ids=str)
def test_types_and_generated_code_agree_with_numpy(op):
    count, attrs = describe(op)
    dtypes = [dtype for dtype in accepted(op) if op is not ops.Pow or dtype.kind == "f"]
    grids = [np.meshgrid(*[special_values(dtype)] * count) for dtype in dtypes]
    graph = gvo.trace(lambda grids: [record(op, *grid, **attrs) for grid in grids], grids)
    results = gvo.compile(graph)(grids)
    for output, grid, actual in zip(graph.outputs, grids, results, strict=True):
        with np.errstate(all="ignore"):
            expected = op.evaluate(np, *grid, **attrs)
        assert output.tensor.spec == gvo.Spec.of(expected)
        if op in (ops.Maximum, ops.Minimum):  # which of two zeros NumPy returns depends on the CPU
            np.testing.assert_array_equal(actual, expected, strict=True)
        elif is_exact(op):
            assert_same_bits(actual, expected)
        else:
            assert_close(actual, expected)


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE if op.gradient], ids=str)
def test_gradient_matches_finite_differences(op):
    count, attrs = describe(op)
    generator = np.random.default_rng(0)
    low = 1.1 if op is ops.Acosh else 0.1
    arrays = [generator.uniform(low, low + 0.8, shape) for shape in [(3, 4), (4,)][:count]]
    if (
        op not in (ops.Acosh, ops.Pow)
        and np.isfinite(_quietly(op, [-a for a in arrays], attrs)).all()
    ):
        arrays[0] *= generator.choice([-1, 1], (3, 4))
    gradients = gvo.grad(lambda arrays: record(op, *arrays, **attrs).sum())(arrays)
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            sums = []
            for change in (1e-6, -2e-6):
                array[index] += change
                sums.append(_quietly(op, arrays, attrs).sum())
            array[index] += 1e-6
            assert gradient[index] == pytest.approx((sums[0] - sums[1]) / 2e-6, rel=1e-5, abs=1e-6)


def _quietly(op, arrays, attrs):
    with np.errstate(all="ignore"):
        return op.evaluate(np, *arrays, **attrs)


@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_casts(source):
    values = special_values(source)
    in_range = values[np.abs(values) <= 100] if source.kind == "f" else values
    targets = [(dtype, values if dtype.kind in "fb" else in_range) for dtype in ALL_DTYPES]
    targets = [(d, np.abs(v) if d.kind == "u" and source.kind == "f" else v) for d, v in targets]

    def cast_all(arrays):
        return [array.astype(dtype) for (dtype, _), array in zip(targets, arrays, strict=True)]

    arrays = [array for _, array in targets]
    with np.errstate(over="ignore"):
        expected = cast_all(arrays)
    for actual, wanted in zip(gvo.jit(cast_all)(arrays), expected, strict=True):
        assert_same_bits(actual, wanted)


def test_float64_rounds_to_float16_once():
    halfway = 1 + 2.0**-11
    values = np.array(
        [halfway + step * 2.0**-40 for step, _ in itertools.product((-1, 0, 1), range(3))]
    )
    assert_same_bits(gvo.jit(lambda x: x.astype("float16"))(values), values.astype("float16"))
