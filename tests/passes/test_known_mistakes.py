"""Kinds of wrong answer that released optimizers have given."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import graphviz_opt as gvo
from graphviz_opt import formats, ops
from tests.passes.trials import FLOATS, build, optimized, outcome, run, special
from tests.support import MODES, assert_close, assert_same_bits, normal, ops_of


@pytest.fixture(params=["exact", "default"])
def level(request):
    return request.param


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture
def check(level, mode):
    """Compares with NumPy, twice over so that nothing is left behind by the first call."""

    def check(function, *args, compare=assert_same_bits):
        result = optimized(function, *args, level=level, passes=None)
        program = gvo.compile(result.graph, mode)
        for _ in range(2):
            for got, wanted in zip(outcome(program, args), outcome(function, args), strict=True):
                compare(got, wanted)
        return result, program

    return check


def test_nearly_neutral_constants_stay(check):
    x = np.float32([0, 1, 3])
    _, program = check(lambda x: np.log(x + 1e-8), x, compare=assert_close)
    assert program(x)[0] == pytest.approx(-18.42, abs=0.01)
    check(lambda x: (x * 1.000005, x - 1e-30, 1e-38 - x, x * 1e-38, 1.0000001 / x), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_zero_does_not_absorb_nan_or_infinity(check, dtype):
    check(lambda x: (x * 0, np.zeros_like(x) * x, 0 / x, x - x, x * 2 * 0), special(dtype))
    check(lambda x: x[:, None] @ np.zeros((1, 2), dtype), special(dtype), compare=assert_close)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_sign_of_zero_survives(check, dtype):
    def function(x):
        return 1 / (x + 0), 1 / (0 - x), 1 / (x - -0.0), 1 / ((x * 2 - 2) * -4), x + 0 + 0

    check(function, np.array([-0.0, 0.0, 1], dtype))
    check(lambda x: 1 / x.sum(0, keepdims=True), np.array([[-0.0, 0.0]], dtype))


def test_results_never_share_memory_that_they_did_not(check):
    def function(x):
        twins = x + 1, x + 1
        cancelled = np.negative(-x), x.astype("float64").astype("float32"), (x * 1).T.T
        return x * 1, x / 1, x.copy(), x * 2 * 0.5, np.ones_like(x), *twins, *cancelled

    x = normal(2, 3)
    _, program = check(function, x)
    arrays = [x, *program(x), *program(x)]
    for index, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


def test_a_forwarded_value_keeps_its_old_contents(check):
    def function(x):
        kept = x + 0, x * 1, x - 0, np.negative(-x), x.max(axis=()), np.concatenate([x])
        half = -x, x * 2, x.astype("float64")
        x[0] += 1
        return *kept, -half[0], half[1] * 4, half[2].astype("float32")

    check(function, normal(2, 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_reciprocal_is_not_an_estimate(check, dtype):
    check(lambda x: (1 / x, 1 / np.sqrt(x)), np.ones(67, dtype))
    check(lambda x: (1 / x, 1 / np.sqrt(x)), abs(normal(67, dtype=dtype)))


def test_a_small_constant_is_not_absorbed(check):
    x, identity = np.float32([[1, 1]]), np.eye(2, dtype="float32")

    def function(x):
        return (
            (1 - x) + 1e-9,
            (1 - x) + 1e-7,
            (x - 1) - 1e-9,
            (x * 2 - 2) + 1e-9,
            (1 - x) + np.float32([1e-9, 1]),
            (x @ identity - 1) + 1e-9,
            (x * 0.25 + 12582912) - 12582912,
        )

    check(function, x)
    _, program = check(lambda x: np.log((1 - x) + 1e-9), x, compare=assert_close)
    assert np.isfinite(program(x)).all()


def test_a_merged_constant_neither_overflows_nor_underflows(check):
    x, big, small = np.float32([[1e-30, 1e30]]), np.float32(2**100), np.float32(2**-100)
    w = np.eye(2, dtype="float32") * small
    check(lambda x: (x * big * big, x * small * small, x * big * small, x @ w * small), x)


def test_a_bias_may_be_the_larger_operand(check):
    bias = normal(1, 4)
    args = normal(3, 2), normal(2, 1)
    check(lambda a, b, c: np.maximum(a @ b + c, 0), *args, bias, compare=assert_close)
    check(lambda a: (a @ args[1] + bias, a @ args[1] * bias), args[0], compare=assert_close)
    check(lambda a, b: np.maximum(a @ b, np.zeros((1, 4), "float32")), *args, compare=assert_close)


def test_an_intermediate_that_is_wanted_keeps_its_name(check, mode):
    w = normal(4, 4)

    def function(x):
        product = x @ w
        powers = np.exp(x - x.max(-1, keepdims=True))
        softmax = powers / powers.sum(-1, keepdims=True)
        return np.maximum(product * 3 + 1, 0), product, softmax, powers

    x = normal(3, 4)
    result, program = check(function, x, compare=assert_close)
    assert [out.name for out in result.graph.outputs] == [o.name for o in result.original.outputs]
    assert_close(program.run({"x": x}, ["matmul"])["matmul"], x @ w)
    assert "exp" in result.graph


def test_a_partial_match_leaves_the_graph_alone(check, level):
    def function(x, y):
        powers = np.exp(x - x.max(-1, keepdims=True))
        centred = x - x.mean(-1, keepdims=True)
        return (
            powers / powers.sum(0, keepdims=True),
            centred / np.sqrt(y.var(-1, keepdims=True) + 1e-5),
            0.5 * y * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x))),
            1 / (2 + np.exp(-x)),
            np.where(y > 0, x, 0.1 * x),
        )

    x, y = normal(3, 3), normal(3, 3, seed=1)
    check(function, x, y, compare=assert_close)
    passes = ["layer_recognition", "activation_recognition", "matmul_fusion"]
    result = optimized(function, x, y, level=level, passes=passes)
    assert result.graph.nodes == result.original.nodes


def test_equal_sums_stay_apart_when_one_is_written(check):
    def function(x):
        a, b, c, d = x + 1, x + 1, x * 2, x * 2
        a += 1
        d.T[0] = 7
        return a, b, c, d

    check(function, normal(2, 3))


def test_equal_sums_stay_apart_across_a_write(check):
    def function(x):
        view = x[0]
        a, c = x + 1, view * 2
        x += 1
        return a, x + 1, c, view * 2

    check(function, normal(2, 3))


def test_a_fill_that_is_written_starts_afresh(check):
    def function(x):
        z, ones = np.zeros_like(x), np.ones_like(x)
        z += x
        ones[0] = 3
        return z, x * ones, np.zeros_like(x) + x

    check(function, normal(2, 3))


@pytest.mark.parametrize("op", ["Tile", "BroadcastTo"])
def test_gigabytes_are_not_folded(op, level):
    def body(x):
        attrs = {"repeats": (10**6, 1)} if op == "Tile" else {"shape": (10**6, 1000)}
        return getattr(ops, op)(x.lift(normal(1, 1000)), **attrs) + x

    result = optimized(build(body, x=normal(1)), level=level)
    assert op in ops_of(result.graph) and "4 GB" in result.refusals[0].reason


def onnx_model(text, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in initializers.items())
    return model


def onnx_runtime(model, **feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def test_shared_weights_are_untouched(level, mode):
    model = onnx_model(
        """g (float[1,2,4,4] x) => (float[1,2,3,3] a, float[1,2,3,3] b) {
            c = Conv(x, w, v)
            a = BatchNormalization(c, v, v, v, v)
            flipped = Neg(x)
            b = Conv(flipped, w, v)
        }""",
        w=normal(2, 2, 2, 2),
        v=np.float32([0.5, 3]),
    )
    x, graph = normal(1, 2, 4, 4), optimized(formats.load(model), level=level, passes=None).graph
    assert ("BatchNorm" in ops_of(graph)) == (level == "exact")
    for got, wanted in zip(run(graph, mode, x=x).values(), onnx_runtime(model, x=x), strict=True):
        assert_close(got, wanted)


def test_an_initializer_that_is_an_input_can_be_overridden(level, mode):
    model = onnx_model(
        """g (float[2,2] x, float[2] one, float[2,2] w) => (float[2,2] y) {
            p = MatMul(x, w)
            scaled = Mul(p, three)
            root = Sqrt(one)
            a = Mul(scaled, root)
            y = Div(a, one)
        }""",
        one=np.ones(2, "float32"),
        w=normal(2, 2),
        three=np.array(3, "float32"),
    )
    graph = optimized(formats.load(model), level=level, passes=None).graph
    for feeds in ({}, {"one": np.float32([4, 9]), "w": normal(2, 2, seed=1)}):
        feeds["x"] = normal(2, 2, seed=2)
        assert_close(run(graph, mode, **feeds)["y"], onnx_runtime(model, **feeds)[0])


@pytest.mark.parametrize(
    "user",
    [
        """y = If(c) <then_branch = t () => (float[2] a) { a = Add(inner, same) },
                      else_branch = e () => (float[2] b) { b = Neg(w) }>""",
        """y = Loop(n, c, x) <body = l (int64 i, bool go, float[2] s) => (bool on, float[2] r) {
               on = Identity(go)
               part = Sum(s, inner, same)
               r = Add(part, w)
           }>""",
    ],
    ids=["If", "Loop"],
)
def test_a_value_read_only_inside_a_body_is_kept(user, level):
    model = onnx_model(
        f"""g (float[2] x, bool c) => (float[2] y) {{
            power = Exp(x)
            inner = Neg(power)
            same = Mul(x, one)
            {user}
        }}""",
        one=np.array(1, "float32"),
        w=normal(2),
        n=np.array(2),
    )
    saved = formats.to_onnx(optimized(formats.load(model), level=level, passes=None).graph)
    for condition in (True, False):
        feeds = {"x": normal(2, seed=1), "c": np.array(condition)}
        assert_close(onnx_runtime(saved, **feeds)[0], onnx_runtime(model, **feeds)[0])
