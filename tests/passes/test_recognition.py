import math

import numpy as np
import pytest
from scipy.special import erf

import graphviz_opt as gvo
from graphviz_opt.frontend.recording import current_recording
from tests.passes.trials import FLOATS, agrees, optimized, producer, refusal_of, same_bits, special
from tests.support import assert_close, check_against_numpy, normal, ops_of

ROOT = math.sqrt(2 / math.pi)
ROWS = {"axis": -1, "keepdims": True}


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def softmax_with_new_axes(x):
    powers = np.exp(x - x.max(1)[:, None])
    return powers * (1 / powers.sum(1).reshape(-1, 1))


def softmax_computed_twice(x):
    return np.exp(x - x.max(**ROWS)) / np.exp(x - x.max(**ROWS)).sum(**ROWS)


def log_softmax(x):
    shifted = x - x.max(**ROWS)
    return shifted - np.log(np.exp(shifted).sum(**ROWS))


def layer_norm_from_sums(x):
    centred = x - x.sum(**ROWS) / x.shape[-1]
    return centred * (1e-5 + (centred * centred).sum(**ROWS) / x.shape[-1]) ** -0.5


def gelu_of_a_product(x):
    x = x * x * 0.5
    return 0.5 * x * (1 + np.tanh(x * ROOT * (1 + 0.044715 * x * x)))


def erf_(x):
    return gvo.nn.erf(x) if current_recording.get() else erf(x).astype(x.dtype, copy=False)


FORMS = [
    (softmax, "Softmax"),
    (lambda x: softmax(x, 0), "Softmax"),
    (softmax_with_new_axes, "Softmax"),
    (softmax_computed_twice, "Softmax"),
    (log_softmax, "LogSoftmax"),
    (lambda x: (x - x.mean(**ROWS)) / np.sqrt(x.var(**ROWS) + 1e-5), "LayerNorm"),
    (lambda x: (x - x.mean()) * (1 / np.sqrt(x.var() + 1e-5)), "LayerNorm"),
    (layer_norm_from_sums, "LayerNorm"),
    (lambda x: x * (erf_(x / math.sqrt(2)) + 1) * 0.5, "Gelu"),
    (lambda x: x * (0.5 + 0.5 * erf_(x * math.sqrt(0.5))), "Gelu"),
    (lambda x: 0.5 * x * (1 + np.tanh(ROOT * (x + 0.044715 * x**3))), "Gelu"),
    (lambda x: x * (1 + np.tanh(ROOT * (x + 0.044715 * x * x * x))) / 2, "Gelu"),
    (lambda x: 1 / (np.exp(-x) + 1), "Sigmoid"),
    (lambda x: 0.5 + 0.5 * np.tanh(x / 2), "Sigmoid"),
    (lambda x: np.where(x < 0, 0.01 * x, x), "LeakyRelu"),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("function", "op"), FORMS)
def test_forms_become_one_node_and_exact_keeps_every_bit(function, op, dtype):
    x = normal(5, 6, dtype=dtype)
    assert ops_of(agrees(function, x).graph) == [op]
    same_bits(function, x, oracle=gvo.compile(gvo.trace(function, x), "eager"))


@pytest.mark.parametrize(("function", "op"), FORMS)
def test_infinities_and_nan_come_out_as_they_did(function, op):
    x = normal(5, 6)
    x[:3, 0] = np.inf, -np.inf, np.nan
    agrees(function, x)


def test_symbolic_sizes():
    for function, op in (FORMS[0], FORMS[5], FORMS[8]):
        graph = optimized(function, gvo.Spec(("batch", "width"))).graph
        assert ops_of(graph) == [op]
        assert_close(gvo.compile(graph, "eager")(normal(3, 5)), function(normal(3, 5)))


def test_the_operand_of_gelu_may_itself_be_a_product():
    assert ops_of(agrees(gelu_of_a_product, normal(9)).graph) == ["Mul", "Mul", "Gelu"]


@pytest.mark.parametrize("scale_first", [False, True])
def test_layer_norm_takes_its_scale_and_bias_and_keeps_its_epsilon(scale_first):
    def function(x, g, b):
        centred, deviation = x - x.mean(**ROWS), np.sqrt(x.var(**ROWS) + 1e-12)
        return (g * centred / deviation if scale_first else centred / deviation * g) + b

    graph = agrees(function, normal(3, 4) * 1e-6, normal(4), normal(4, seed=1)).graph
    assert ops_of(graph) == ["LayerNorm"]
    assert np.float32(producer(graph).attrs["epsilon"]) == np.float32(1e-12)
    assert "Mul" in ops_of(agrees(function, normal(3, 4), normal(3, 1), normal(4)).graph)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (e := np.exp(x - x.max(**ROWS))) / e.sum(-1),
        lambda x: (x - x.mean(-1)) / np.sqrt(x.var(**ROWS) + 1e-5),
        lambda x: (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5),
        lambda x: (x - x.mean(**ROWS)) / (x.std(**ROWS) + 1e-5),
        lambda x: (x - x.mean(**ROWS)) / np.sqrt(x.var(**ROWS, ddof=1) + 1e-5),
        lambda x: 0.5 * x * (1 + np.tanh(ROOT * (x + 0.044715 * x**2))),
        lambda x: 0.5 * x * (1.0001 + erf_(x / math.sqrt(2))),
        lambda x: 0.5 * x * (1 + erf_(x / math.sqrt(2) + 1e-8)),
        lambda x: np.maximum(x, 2 * x),
        lambda x: np.where(x > 0, 0.1 * x, x),
        lambda x: np.ones((2, 1, 1), "float32") / (1 + np.exp(-x)),
    ],
)
def test_lookalikes_are_left(function):
    passes = ["common_subexpressions", "layer_recognition", "activation_recognition"]
    result = agrees(function, normal(4, 4), passes=passes)
    assert {step.pass_name for step in result.steps} <= {"common_subexpressions"}


def test_a_gelu_with_another_constant_is_refused():
    result = agrees(lambda x: 0.5 * x * (1 + np.tanh(0.8 * (x + 0.044715 * x**3))), normal(9))
    assert "constant is out by" in refusal_of(result, "recognise_gelu").reason


def test_a_softmax_that_can_overflow_needs_more_than_rounding():
    def function(x):
        return np.exp(x) / np.exp(x).sum()

    assert (
        "finite" in refusal_of(agrees(function, np.float32([1000, 0])), "recognise_softmax").missing
    )
    assert ops_of(agrees(function, normal(4), level="aggressive").graph) == ["Softmax"]


def test_a_part_that_is_wanted_stops_recognition():
    def function(x):
        powers = np.exp(x - x.max(**ROWS))
        return powers / powers.sum(**ROWS), powers

    reason = refusal_of(agrees(function, normal(2, 3)), "recognise_softmax").reason
    assert "exp is an output" in reason


@pytest.mark.parametrize(
    ("function", "needed"),
    [
        (lambda x: np.where(x > 0, x, 0), ("finite",)),
        (lambda x: np.where(0 > x, 0, x), ("signed_zeros",)),  # noqa: SIM300
        (lambda x: np.where(x >= 0, x, 0), ("finite", "signed_zeros")),
        (lambda x: np.where(x <= 0, 0, x), ()),
        (lambda x: x * (x > 0), ("finite", "signed_zeros")),
    ],
)
def test_each_relu_needs_what_it_changes(function, needed):
    strict = same_bits(function, special())
    assert [refusal.missing for refusal in strict.refusals] == [needed] * bool(needed)
    same_bits(function, special("float16"))
    assert ops_of(agrees(function, normal(9), allow=needed).graph) == ["Relu"]
    assert ops_of(same_bits(function, special("int32")).graph) == ["Relu"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_leaky_relu_and_sigmoid_keep_every_bit(dtype):
    for function in (
        lambda x: np.where(x >= 0, x, x * 0.3),
        lambda x: np.maximum(x, x * 0.3),
        lambda x: 1 / (1 + np.exp(-x)),
    ):
        same_bits(function, special(dtype))


@pytest.mark.parametrize("level", ["exact", "default", "aggressive"])
def test_softmax_layer_norm_and_lstm_gates_end_as_one_kernel(level):
    def layer_norm(x):
        return (x - x.mean(**ROWS)) / np.sqrt(x.var(**ROWS) + 1e-5) * normal(8) + normal(8)

    def lstm(x, c):
        i, f, g, o = np.split(x, 4, axis=1)
        c = c / (1 + np.exp(-f)) + 1 / (1 + np.exp(-i)) * np.tanh(g)
        return 1 / (1 + np.exp(-o)) * np.tanh(c), c

    x = normal(3, 8)
    for function, *args in ((softmax, x), (layer_norm, x), (lstm, x, normal(3, 2))):
        result = check_against_numpy(function, *args, level=level, modes=["eager"])
        assert len(ops_of(result.graph)) == 1
