"""ONNX Runtime beside our timings, and as the judge of what `optimize` saves."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession

import graphviz_opt as gvo
from graphviz_opt import cli
from graphviz_opt.measure.runtimes import compare_files
from graphviz_opt.views.charts import chart
from tests.support import ROOT, assert_close, normal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(ROOT / "data/encoder.onnx", tmp_path)
    monkeypatch.chdir(tmp_path)


def model(nodes, path=None, result="float[n]"):
    header = '<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3, "own": 1]>'
    made = onnx.parser.parse_model(f"{header} g (float[n] x) => ({result} y) {{ {nodes} }}")
    if path:
        onnx.save(made, path)
    return path or made


@pytest.fixture
def optimize(capsys):
    def optimize(line):
        status = cli.main(["optimize", *line.split(), "-o", "out.onnx", "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out)["check"] if out else err

    return optimize


def speed_of(source):
    return gvo.benchmark(source, parts="speed", budget=0.1, device="cpu").speed


def test_onnx_runtime_is_timed_beside_a_model_from_onnx():
    speed = speed_of(model("y = Tanh(x)", "m.onnx"))
    assert speed.records()[-1]["name"] == speed.peer.label == "ONNX Runtime"
    assert "ONNX Runtime" in speed.headline and ">ONNX Runtime<" in chart(speed)
    assert "the model's file" in " ".join(speed.notes)
    assert speed_of("reciprocal").peer is None


def test_a_file_that_has_changed_is_not_the_one_to_time():
    graph = gvo.load(model("y = Tanh(x)", "m.onnx"))
    model("y = Sigmoid(x)", "m.onnx")
    speed = speed_of(graph)
    assert speed.peer and "the original graph, saved as ONNX" in " ".join(speed.notes)


def test_a_runtime_that_refuses_the_model_costs_only_its_own_bar(tmp_path):
    refused = model("y = Tanh(x)")
    refused.ir_version = 99
    onnx.save(refused, "m.onnx")
    speed = speed_of("m.onnx")
    (note,) = (note for note in speed.notes if "ONNX Runtime was not timed" in note)
    assert speed.peer is None and "IR version" in note and "/" not in note


def test_a_peer_with_other_results_gets_no_time():
    graph = gvo.load(model("y = Tanh(x)", "m.onnx"))
    graph.metadata["onnx_file"] = gvo.load(model("y = Exp(x)", "other.onnx")).metadata["onnx_file"]
    speed = speed_of(graph)
    assert speed.peer is None and "it gets other results: in 'y'" in " ".join(speed.notes)


def test_optimize_checks_the_saved_file(optimize):
    status, check = optimize("encoder.onnx")
    assert (status, check["ok"]) == (0, True) and "agrees with the source" in check["summary"]
    assert optimize("encoder.onnx --no-check") == (0, None)


def test_a_model_that_we_cannot_run_is_checked_and_timed_too(optimize):
    model("z = Identity(x) y = ai.onnx.ml.Binarizer(z)", "m.onnx")
    assert optimize("m.onnx")[1]["ok"] is True
    assert "In ONNX Runtime, the model takes" in gvo.report("m.onnx").read_text()


def test_a_change_on_the_given_inputs_fails_the_command(optimize):
    model("zero = Constant<value_float=0.0>() y = Mul(x, zero)", "m.onnx")
    np.savez("x.npz", x=np.float32([1, np.inf]))
    status, check = optimize("m.onnx --level aggressive --inputs x.npz")
    assert (status, check["ok"]) == (1, False) and "0.0 instead of nan" in check["summary"]


@pytest.mark.parametrize(
    ("source", "saved", "ok", "said"),
    [
        ("y = Neg(x)", "y = own.Op(x)", False, "runs the source, but not the saved file"),
        ("y = own.Op(x)", "y = Neg(x)", None, "cannot run the source"),
        ("y = RandomNormalLike(x)", "y = Neg(x)", None, "other results on every run"),
        ("z = Sub(x, x) y = Div(z, z)", "y = Neg(x)", None, "no finite result"),
    ],
)
def test_verdicts(source, saved, ok, said):
    verdict = compare_files(model(source, "a.onnx"), model(saved, "b.onnx"), {"x": normal(9)}, 1e-3)
    assert verdict.ok is ok and said in verdict.summary


def test_dim_pins_a_size_and_folds_what_followed_from_it(optimize):
    model("s = Shape(x) f = Cast<to=1>(s) y = Mul(x, f)", "m.onnx")
    status, check = optimize("m.onnx --dim n=3")
    assert (status, check["ok"]) == (0, True)
    assert [node.op_type for node in onnx.load("out.onnx").graph.node] == ["Mul"]
    session = InferenceSession("out.onnx")
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3]
    assert_close(session.run(None, {"x": normal(3)})[0], normal(3) * 3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("encoder.onnx --dim bach=1", "Did you mean 'batch'?"),
        ("encoder.onnx --dim batch=1 --dim batch=2", "two sizes"),
        ("tour --dim n=1", "--dim applies to model files"),
        ("encoder.onnx --inputs x.npz --no-check", "--inputs is for the check"),
    ],
)
def test_mistakes(optimize, line, cause):
    status, error = optimize(line)
    assert status == 2 and cause in error


def test_a_file_from_pytorch_is_shown_by_its_modules_and_lines():
    made = model("z = MatMul(x, x) y = Relu(z)", result="float")
    stack = (
        'File "C:\\Users\\ada\\net.py", line 7, in forward\n    return self.up(x)\n'
        'File "C:\\env\\site-packages\\torch\\nn\\linear.py", line 9, in forward\n    return f(x)'
    )
    scopes = "['', 'mlp', 'mlp.up', 'linear']", "['_empty_nn_module_stack_from_metadata_hook', 'r']"
    for number, (node, scope) in enumerate(zip(made.graph.node, scopes, strict=True)):
        node.name = f"node_{number}"
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scope)
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
    graph = gvo.load(made)
    (product,), (added,) = graph["node_0"].origin, graph["node_1"].origin
    assert (product.place, product.code) == ("net.py:7", "return self.up(x)")
    assert (product.scope, added.scope) == (("mlp", "up"), ())
    assert "mlp.up (" in chart(gvo.benchmark(graph, parts="kernels").kernels)
