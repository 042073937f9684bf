"""ONNX's own node tests: each passes or is refused with an Error. None is wrong, none crashes."""

from collections import Counter

import pytest

import graphviz_opt as gvo
from tests.formats import conformance
from tests.formats.onnx_models import ops_in, run_in_runtime, saved

pytestmark = pytest.mark.slow


def test_node_tests():
    """To save time, most run eagerly here. benchmarks/models.py runs them all fused."""
    tally, failures = Counter(), []
    for index, case in enumerate(conformance.cases()):
        try:
            tally[conformance.outcome(case, "eager" if index % 8 else "fused")] += 1
        except Exception as error:
            failures.append(f"{case.name}: {error!r:.200}")
    assert not failures
    assert tally["passed"] >= 1650


def test_every_single_node_can_be_saved_again():
    """A node that we cannot run comes back as it was, and no node comes back as several."""
    for case in (case for case in conformance.cases() if len(case.model.graph.node) == 1):
        graph = gvo.load(case.model)
        model = saved(graph)
        if graph.nodes[-1].op == "Opaque" and case.model.opset_import[0].version >= 7:
            assert model.graph.node == case.model.graph.node, case.name
        optimized = saved(gvo.optimize(graph).graph)
        assert len(ops_in(optimized)) <= len(model.graph.output), case.name


def test_attention_and_rotary_embeddings_run_and_move_to_other_opsets():
    """Those in bfloat16, and those that return their scores, are not read as our own op."""
    for case in conformance.cases():
        node, *others = case.model.graph.node
        is_apart = "bf16" in case.name or any(node.output[3:])
        if node.op_type in ("Attention", "RotaryEmbedding") and not others and not is_apart:
            assert conformance.outcome(case, "eager") == "passed", case.name
            (inputs, outputs), graph = case.data_sets[0], gvo.load(case.model)
            for opset in (20, 23 if case.model.opset_import[0].version > 23 else 24):
                model = saved(graph, opset)
                assert (node.op_type in ops_in(model)) == (opset >= 23), case.name
                feeds = conformance.feeds_of(case.model, inputs)
                conformance.compare(case, run_in_runtime(model, feeds), outputs)
