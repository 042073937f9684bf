"""The Python side of the widgets. test_jupyterlab.py drives them in a browser."""

import json

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import formats
from graphviz_opt.api import subject_of
from graphviz_opt.examples import EXAMPLES
from graphviz_opt.views import model
from graphviz_opt.views.explorer import Explorer
from graphviz_opt.views.start import Start, function_of
from tests.support import normal, ops_of
from tests.views.programs import awkward_subject, small_subject


def checkbox(explorer, name):
    return next(box for box in explorer.options.passes if box.description == name)


def model_of(explorer):
    explorer.wait()
    assert explorer.status.text.value == ""
    return json.loads(explorer.canvas.content)["model"]


def test_the_controls_rerun_the_pipeline():
    explorer = Explorer(small_subject())
    explorer.options.level.value = "aggressive"
    checkbox(explorer, "loop_fusion").value = False
    assert explorer.result.level == "aggressive"
    assert "Fused" not in ops_of(explorer.result.graph)
    assert "loop_fusion" not in [run["name"] for run in model_of(explorer)["passes"]]


def test_the_order_of_the_passes_matters():
    explorer = Explorer(small_subject(passes=["reciprocal", "constant_folding"]))
    assert "Reciprocal" not in ops_of(explorer.result.graph)
    options, box = explorer.options, checkbox(explorer, "reciprocal")
    options.move(
        box,
        options.passes.index(checkbox(explorer, "constant_folding")) - options.passes.index(box),
    )
    assert [run.name for run in explorer.result.passes] == ["constant_folding", "reciprocal"]
    assert "Reciprocal" in ops_of(explorer.result.graph)


def test_ticking_force_identity_gives_the_wrong_answer_and_the_check_finds_the_step():
    explorer = Explorer(small_subject())
    checkbox(explorer, "force_identity").value = True
    explorer.measure("numerics")
    explorer.wait()
    assert (
        explorer.result.steps[explorer.canvas.findings["badStep"] - 1].pass_name == "force_identity"
    )


def test_two_levels_are_compared():
    explorer = Explorer(subject_of(lambda x: x / 3, (normal(8),)))
    explorer.against.value = "exact"
    model = model_of(explorer)
    assert model["sides"] == ["level exact", "level default"]
    assert {"Div", "Mul"} <= {v["op"] for node in model["nodes"] for v in node["versions"]}


def test_a_measurement_that_fails_says_why_in_its_panel():
    explorer = Explorer(awkward_subject())
    explorer.measure("timing")
    explorer.wait()
    assert "There are no timings" in explorer.canvas.findings["panels"]["timing"]
    assert explorer.canvas.findings["pending"] == []
    with pytest.raises(gvo.Error, match="Did you mean 'timing'"):
        explorer.measure("timming")


def test_the_start_widget_takes_an_expression_and_a_model(tmp_path):
    start = Start({"reciprocal": EXAMPLES["reciprocal"]}, subject_of)
    start.expression.value = "exp(a) / 2"
    start.wait()
    assert ops_of(start.explorer.result.original) == ["Exp", "Div"]

    def upload(name, content):
        start.upload.on_file(name, content)
        start.wait()

    upload("broken.onnx", b"not a model")
    assert "broken.onnx" in start.status.text.value
    assert ops_of(start.explorer.result.original) == ["Exp", "Div"]
    model = formats.to_onnx(gvo.trace(np.tanh, normal(3)))
    upload("mine.onnx", model.SerializeToString())
    assert ops_of(start.explorer.result.original) == ["Tanh"]


def test_an_expression_means_what_it_means_in_numpy():
    function, (w, x) = function_of("maximum(x @ w.T, 0).sum(axis=1) / np.pi")
    np.testing.assert_array_equal(function(w, x), np.maximum(x @ w.T, 0).sum(axis=1) / np.pi)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x +", "not an expression"),
        ("1 + 2", "needs a variable"),
        ("tnah(x)", "Did you mean 'tanh'"),
        ("np.save(x)", "Unknown function 'save'"),
        ("[x for x in y]", "not ListComp"),
    ],
)
def test_a_bad_expression_names_the_cause(text, cause):
    with pytest.raises(gvo.Error, match=cause):
        function_of(text)


def test_a_very_large_graph_gets_its_costs_after_its_first_picture(monkeypatch):
    costs = model_of(Explorer(small_subject()))["figures"]
    monkeypatch.setattr(model, "_MOST_COSTED_AT_ONCE", 3)
    explorer = Explorer(small_subject())
    assert model_of(explorer)["figures"] == costs[:1] != costs
    assert explorer.canvas.shown.resources(["figures"]) == {"figures": {"figures": costs}}


def test_the_headline_names_the_sizes_that_its_figures_assume():
    graph = gvo.trace(np.tanh, gvo.Spec(("batch", 4)))
    model = model_of(Explorer(subject_of(graph, dims={"batch": 5})))
    assert model["subtitle"] == "level default, batch = 5"
    assert model["figures"][-1] == {"label": "bytes moved", "before": "160 B", "after": "160 B"}
