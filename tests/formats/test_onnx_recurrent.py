"""LSTM, GRU and RNN against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import graphviz_opt as gvo
from tests.formats.onnx_models import check_against_runtime, one_node, ops_in, run_in_runtime, saved
from tests.support import assert_close, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SIZE, X = 4, normal(5, 3, 2)


def layer(op, lengths=None, bare=False, x=X, **attrs):
    """With every optional operand unless it is `bare`, and with every result."""
    ways, rows = 1 + (attrs.get("direction") == "bidirectional"), GATES[op] * SIZE
    state = (len(x), ways, SIZE) if attrs.get("layout") else (ways, 3, SIZE)
    weights = [normal(ways, rows, 2), normal(ways, rows, SIZE) / 2]
    weights += [] if bare else [normal(ways, 2 * rows), lengths, normal(*state)]
    weights += [normal(*state, seed=1), normal(ways, 3 * SIZE)] * (op == "LSTM" and not bare)
    weights = [w if w is None or w is lengths else w.astype(x.dtype) for w in weights]
    shape = None if attrs.get("layout") else ("time", 3, 2)
    model = one_node(op, x, *weights, shape=shape, hidden_size=SIZE, **attrs)
    for name in ["h", "c"][: 1 + (op == "LSTM")]:
        model.graph.node[0].output.append(name)
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.output.append(helper.make_tensor_value_info(name, kind, None))
    return model


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.int32([2, 5, 0])])
def test_directions_and_lengths(op, direction, lengths):
    model = layer(op, lengths, direction=direction)
    graph = check_against_runtime(model, {"x": X}, opsets=(None, 11, 22))
    assert ops_in(saved(graph)) == [op]
    assert graph.outputs[0].tensor.spec.shape[0] == "time"


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        *((op, {"bare": True}) for op in GATES),
        *((op, {"clip": 0.4}) for op in GATES),
        *((op, {"x": X.astype("float16")}) for op in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [0.1]}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"]}),
        ("GRU", {"activations": ["Sigmoid", "ThresholdedRelu"], "activation_alpha": [0.3]}),
        ("LSTM", {"activations": ["Sigmoid", "Elu", "Softplus"], "activation_alpha": [0.7]}),
        (
            "GRU",
            {
                "direction": "bidirectional",
                "activations": ["HardSigmoid", "LeakyRelu", "Sigmoid", "ScaledTanh"],
                "activation_alpha": [0.3, 0.2, 0.9],
                "activation_beta": [0.4, 1.5],
            },
        ),
    ],
)
def test_options(op, attrs):
    check_against_runtime(layer(op, **attrs), {"x": attrs.get("x", X)}, modes=("eager",))


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    """ONNX Runtime lacks this layout."""
    x = normal(3, 5, 2)
    model = layer(op, x=x, layout=1, direction="bidirectional")
    graph, expected = gvo.load(model), ReferenceEvaluator(model).run(None, {"x": x})
    again = ReferenceEvaluator(saved(graph)).run(None, {"x": x})
    for results in (gvo.compile(graph).run({"x": x}).values(), again):
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted)


def test_one_program_takes_any_length():
    model = layer("LSTM")
    program = gvo.compile(gvo.optimize(gvo.load(model)).graph)
    for time in (1, 7, 2000, 30):
        feeds = {"x": normal(time, 3, 2)}
        assert_close(program.run(feeds)["y"], run_in_runtime(model, feeds)[0])


def test_mistakes_are_named():
    with pytest.raises(gvo.Error, match=r"lengths \[1, 6, 1\] do not fit a sequence of 5"):
        gvo.compile(gvo.load(layer("GRU", np.int32([1, 6, 1])))).run({"x": X})
    with pytest.raises(gvo.Error, match="activation.*Swirl"):
        gvo.load(layer("RNN", activations=["Swirl"]))
    with pytest.raises(gvo.Error, match=r"weights should have the shape \(1, 16, 2\)"):
        gvo.load(one_node("LSTM", X, normal(1, 12, 2), normal(1, 16, SIZE), hidden_size=SIZE))
