"""Real files, against what TensorFlow and Grappler made of them."""

import json

import numpy as np
import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef

import graphviz_opt as gvo
from graphviz_opt.formats.tensorflow import load_graphdef, load_saved_model
from graphviz_opt.formats.tensorflow.parsing import kind_of
from graphviz_opt.ir.verify import verify
from tests.support import MODES, ops_of, shared_data

SHARDS = 10
COUNTER, HALF_PLUS_TWO = "saved_model_counter", "saved_model_half_plus_two_tf2_cpu"


def load(path, outputs=None):
    assert kind_of(path.read_bytes())
    return gvo.load(path, outputs)


def stored(path, prefix):
    with np.load(path.with_suffix(".npz")) as arrays:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_frozen_graphs_give_tensorflows_outputs(shard, mode):
    paths = sorted(shared_data("tf_graphs").glob("*.pb"))[shard::SHARDS]
    assert paths
    for path in paths:
        expected = stored(path, "out:")
        graph = load(path, list(expected))
        verify(graph)
        graph = gvo.optimize(graph).graph if mode == "fused" else graph
        results = gvo.compile(graph, mode).run(stored(path, "in:"))
        for name, wanted in expected.items():
            actual = results[name].astype(float)
            np.testing.assert_allclose(actual, wanted, 1e-3, 1e-4, err_msg=path.name, strict=True)


def test_a_graph_opens_whichever_of_its_ops_are_unknown():
    rng = np.random.default_rng(0)
    for path in sorted(shared_data("tf_graphs").glob("*.pb"))[::5]:
        message = GraphDef.FromString(path.read_bytes())
        unknown = [node for node in message.node if rng.random() < 0.25]
        for node in unknown:
            node.op = "Custom"
        graph = load_graphdef(message.SerializeToString())
        assert all(graph[node.name].op == "Opaque" for node in unknown)
        verify(gvo.optimize(graph).graph)


def test_the_rewrites_are_grapplers():
    folder = shared_data("grappler")
    cases = json.loads((folder / "grappler_results.json").read_text())
    our_own = {"div2": "Reciprocal", "div_i": "TruncDiv"}
    passes = ["neutral_elements", "reciprocal", "constant_folding"]
    assert cases
    for name, case in cases.items():
        graph = load(folder / f"{name}.pbtxt", case["outputs"])
        after = gvo.optimize(graph, "aggressive", passes).graph
        actual = {output: after[output].op for output in case["outputs"]}
        theirs = {output: case["nodes_after"][output].partition("(")[0] for output in actual}
        assert actual == {output: our_own.get(output, op) for output, op in theirs.items()}, name


@pytest.mark.parametrize("level", [None, "exact", "default", "aggressive"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("kind", "expected"), [("mul", [1, 2]), ("snapshot", [1, 2]), ("identity", [10, 20])]
)
def test_a_read_before_an_assign(kind, expected, mode, level):
    graph = load(shared_data("grappler") / f"read_then_assign_{kind}.pbtxt")
    program = gvo.compile(gvo.optimize(graph, level).graph if level else graph, mode)
    program.run({"v0": [1, 2]}, ["init"])
    assert program.run({"new": [10, 20], "y": [0, 0]}, ["out"])["out"].tolist() == expected


def test_a_saved_model_opens_with_its_serving_function_inlined():
    graph = load_saved_model(shared_data("saved_models") / HALF_PLUS_TWO)
    verify(graph)
    assert [node.name for node in graph.inputs] == ["serving_default_x"]
    assert "Opaque" not in ops_of(graph)
    after = gvo.optimize(graph, passes=["copy_elision", "prune"]).graph
    assert [op for op in ops_of(after) if op != "Identity"] == ["Variable"] * 2 + ["Mul", "Add"]
    with pytest.raises(gvo.Error, match="checkpoint"):
        gvo.compile(after, "eager").run({"serving_default_x": [1.0]})


def test_a_saved_model_file_opens_like_its_folder():
    folder = shared_data("saved_models") / HALF_PLUS_TWO
    assert ops_of(load(folder / "saved_model.pb")) == ops_of(load_saved_model(folder))


def test_outputs_choose_a_signature_or_a_node_inside_a_call():
    folder = shared_data("saved_models") / HALF_PLUS_TWO
    graph = load_saved_model(folder, ["regress_x_to_y"])
    assert [node.name for node in graph.inputs] == ["regress_x_to_y_inputs"]
    assert "ParseExampleV2" in [node.attrs.get("label") for node in graph.nodes]
    product = next(node.name for node in load_saved_model(folder).nodes if node.op == "Mul")
    assert ops_of(load_saved_model(folder, [product]))[-1] == "Mul"
    with pytest.raises(gvo.Error, match="Did you mean 'serving_default'"):
        load_saved_model(folder, ["serving_defualt"])


def test_a_saved_counter_counts_once_it_is_reset():
    program = gvo.compile(load_saved_model(shared_data("saved_models") / COUNTER), "eager")
    with pytest.raises(gvo.Error, match="checkpoint"):
        program.run({}, ["counter"])
    program.run({}, ["reset_counter_op/Assign"])
    program.run({}, ["incr_counter_op/AssignAdd"])
    program.run({"delta": 2.5}, ["incr_counter_by_op/AssignAdd"])
    assert program.run({}, ["counter"])["counter"] == 3.5
