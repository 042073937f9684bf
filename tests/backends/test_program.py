"""Calling a compiled program: results, feeds, memory at the boundary, and bad arguments."""

import gc
import subprocess
import sys
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir import Builder
from tests.support import MODES, ROOT, assert_close, normal

both_modes = pytest.mark.parametrize("mode", MODES)


def compiled(function, *arguments, mode):
    return gvo.compile(gvo.optimize(gvo.trace(function, *arguments), "aggressive").graph, mode)


@both_modes
def test_fresh_outputs_share_memory_with_nothing(mode):
    table = normal(3)

    def function(x):
        return x * 1, x + 0, x + 1, x + 1, x * 0, table * np.ones_like(x), x[0] + np.zeros_like(x)

    x = normal(3)
    program = compiled(function, x, mode=mode)
    arrays = [x, *program(x), *program(x)]
    for index, array in enumerate(arrays):
        assert array.flags.writeable
        assert all(array.strides)
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


@both_modes
def test_views_stay_views_and_scalars_stay_scalars(mode):
    x = normal(3, 4)
    view, same, total = compiled(lambda x: (x.T[1:], x, x.sum()), x, mode=mode)(x)
    assert np.shares_memory(view, x)
    assert same is x
    assert type(total) is np.float32


@both_modes
def test_run_needs_only_the_feeds_of_its_outputs(mode):
    def function(x, y):
        doubled = np.exp(x) * 2
        return {"doubled": doubled, "total": doubled + y}

    x = normal(3)
    program = compiled(function, x, x, mode=mode)
    assert_close(program.run({"x": x}, ["doubled"])["doubled"], np.exp(x) * 2)
    assert set(program.run({"x": x, "y": x})) == {"doubled", "total"}
    with pytest.raises(gvo.Error, match="No value was given for the input 'y'"):
        program.run({"x": x})
    with pytest.raises(gvo.Error, match="Unknown input 'z'"):
        program.run({"z": x})
    with pytest.raises(gvo.Error, match="Did you mean 'total'"):
        program.run({"x": x}, ["totl"])


@both_modes
def test_a_node_that_no_output_needs_never_runs(mode):
    program = gvo.compile(gvo.trace(lambda x, i: (x[i], x + 1)[1], normal(3), np.array([0])), mode)
    assert_close(program(normal(3), np.array([99])), normal(3) + 1)


@both_modes
def test_a_shape_that_depends_on_data(mode):
    builder = Builder()
    x, n = builder.input("x", gvo.Spec((6,))), builder.input("n", gvo.Spec((2,), "int64"))
    rows = ops.Sum(ops.Reshape(x * 2, shape=n + 1), axes=(1,))
    program = gvo.compile(builder.finish({"rows": rows}), mode)
    for shape in [(2, 3), (3, 2), (2, 3)]:
        assert_close(program(normal(6), np.array(shape) - 1), (normal(6) * 2).reshape(shape).sum(1))
    with pytest.raises(gvo.Error, match="cannot reshape"):
        program(normal(6), np.array([3, 3]))


@both_modes
def test_bad_data_never_crashes(mode):
    x, i = np.arange(3, dtype="int32"), np.array([0, -1, 1], "int32")
    lowest = np.full(3, np.iinfo("int32").min, "int32")
    with np.errstate(all="ignore"):
        assert_close(
            compiled(lambda x, i: x // i + x % i, x, i, mode=mode)(lowest, i),
            lowest // i + lowest % i,
        )
    with pytest.raises(gvo.Error, match="index 3 is out of range"):
        compiled(lambda x, i: x[i] + 1, x, i, mode=mode)(x, i + 2)
    with pytest.raises(gvo.Error, match="negative"):
        compiled(lambda x, i: x**i + 1, x, i, mode=mode)(x, i)


def update(w, g):
    w -= g


@both_modes
def test_bad_arguments(mode):
    program = compiled(update, gvo.Spec(("n",)), gvo.Spec(("n",)), mode=mode)
    w, frozen = normal(4), normal(4)
    frozen.flags.writeable = False
    program(normal(4), frozen)
    for arguments, cause in [
        ((w, normal(5)), "'n' is 4 in 'w' but 5 in 'g'"),
        ((w, normal(4, 1)), r"must have shape \(n,\)"),
        ((w, normal(4, dtype="float64")), "must have dtype float32"),
        ((w, "text"), "not str"),
        ((w,), "'g' is missing"),
        ((frozen, w), "read-only"),
        ((w, w), "shares memory with 'g'"),
        ((w[1:], w[:-1]), "shares memory with 'g'"),
        (([1, 2, 3, 4], w), "must be an array"),
    ]:
        with pytest.raises(gvo.Error, match=cause):
            program(*arguments)
    assert_close(w, normal(4))
    program(w[::2], w[1::2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"mode": "fuse"}, "Did you mean 'fused'"), ({"device": "gpu"}, "Unknown device 'gpu'")],
)
def test_misspelt_options(options, cause):
    with pytest.raises(gvo.Error, match=cause):
        gvo.compile(gvo.trace(np.exp, normal(2)), **options)


def test_eager_frees_each_intermediate_after_its_last_use():
    def chain(x):
        for _ in range(20):
            x = x[::-1] * 2
        return x

    x = np.ones(100_000)
    program = gvo.compile(gvo.trace(chain, x), "eager")
    tracemalloc.start()
    program(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_jit_traces_once_for_each_signature():
    traces = []

    @gvo.jit(level="exact")
    def scaled(parameters, lr, power=1):
        traces.append(power)
        return parameters["w"] ** power * lr

    w = normal(3)
    for lr in (0.5, 0.25):
        assert_close(scaled({"w": w}, lr), w * lr)
        assert_close(scaled({"w": w}, lr, power=2), w * w * lr)
    assert_close(scaled({"w": w}, 2), w * 2)
    assert_close(scaled({"w": w}, 3), w * 3)
    assert_close(scaled({"w": w[:2]}, 0.5), w[:2] * 0.5)
    assert_close(scaled({"w": w}, 4), w * 4)
    assert traces == [1, 2, 1, 2, 1, 1, 1, 1]
    assert scaled.compilations == 4


def test_jit_tells_apart_arguments_that_only_look_alike():
    double = gvo.jit(lambda x, y: x * 2 + y)
    square = normal(4, 4)
    for x in (square, square.T, square.view("int32") % 5, square[:, :3], square[0], square, 2.0, 3):
        for y in (1.5, np.float32(2), np.ones(1, "float32"), True):
            if type(x) is not int or type(y) is not bool:
                assert_close(double(x, y), x * 2 + y)


@pytest.mark.parametrize(
    "make", [gvo.jit, lambda f: gvo.compile(gvo.trace(f, {"w": normal(3), "g": normal(3)}, 0.5))]
)
def test_a_repeated_call_is_still_checked(make):
    def step(p, lr):
        p["w"] -= lr * p["g"]

    fast, w, g = make(step), np.zeros(3, "float32"), np.ones(3, "float32")
    for _ in range(3):
        fast({"w": w, "g": g}, 1.0)
    for _ in range(3):
        fast({"g": g, "w": w}, 2.0)
    assert (w.tolist(), g.tolist()) == ([-9] * 3, [1] * 3)
    with pytest.raises(gvo.Error, match="shares memory"):
        fast({"w": w, "g": w[::-1]}, 1.0)
    w.flags.writeable = False
    with pytest.raises(gvo.Error, match="read-only"):
        fast({"w": w, "g": g}, 1.0)


@both_modes
def test_a_repeated_call_notices_other_strides_shapes_and_dtypes(mode):
    program = gvo.compile(gvo.trace(lambda x: x / 0, gvo.Spec(("m", "n"))), mode)
    square = normal(4, 4)
    with warnings.catch_warnings(action="error"):
        for x in (
            square,
            square.T,
            square[:3],
            square[:, :3],
            square.astype(square.dtype.newbyteorder("=")),
        ):
            for _ in range(3):
                assert_close(program(x), np.sign(x) * np.inf)
    with pytest.raises(gvo.Error, match="dtype"):
        program(square.view("int32"))


def test_jit_takes_keywords_in_any_order():
    fast = gvo.jit(lambda x, y, *, lr, beta: (x - y) * lr + beta)
    assert fast(beta=1.0, y=np.ones(1), lr=2.0, x=np.zeros(1)).tolist() == [-1]
    assert fast(np.zeros(1), lr=2.0, beta=1.0, y=np.ones(1)).tolist() == [-1]


def test_changes_to_an_arguments_dicts_and_lists_reach_the_caller():
    def step(state, gradient, history):
        state["w"] = state["w"] - gradient / (state["t"] + 1)
        state["moments"][0] += gradient
        state["t"] += 1
        state["moments"].reverse()
        history[:] = [state["w"].sum()]
        return state["t"]

    def start():
        return (
            {"w": normal(3), "t": 0.0, "moments": [normal(3), normal(3, seed=1)]},
            normal(3),
            [np.float32(0)],
        )

    for fast in (gvo.jit(step), gvo.compile(gvo.trace(step, *start()), "eager")):
        ours, numpys = start(), start()
        for count in (1.0, 2.0, 3.0):
            assert fast(*ours) == step(*numpys) == count
        assert type(ours[0]["t"]) is float
        for key in ("w", "moments"):
            assert_close(ours[0][key], numpys[0][key])
        assert_close(ours[2], numpys[2])


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"onnx", "llvmlite", "matplotlib", "ipywidgets", "graphviz", "scipy", "cupy"}
    script = f"import sys, graphviz_opt; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_a_call_that_needs_too_much_memory_says_so_and_keeps_nothing():
    fast, x = gvo.jit(lambda x: np.broadcast_to(x, (2**31, 2**29)) + 1), np.ones(1, "float32")
    with pytest.raises(gvo.Error, match="not enough memory: this call needs"):
        fast(x)
    argument = weakref.ref(x)
    del x
    gc.collect()
    assert argument() is None
