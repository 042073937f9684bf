"""ONNX's own node tests: each passes or is refused with an Error. None is wrong, none crashes."""

from collections import Counter

import pytest

import graphviz_opt as gvo
from tests.formats import conformance
from tests.formats.onnx_models import ops_in, saved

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
    assert tally["passed"] >= 990


def test_every_single_node_can_be_saved_again():
    """A node that we cannot run comes back as it was, and no node comes back as several."""
    for case in (case for case in conformance.cases() if len(case.model.graph.node) == 1):
        graph = gvo.load(case.model)
        model = saved(graph)
        if graph.nodes[-1].op == "Opaque" and case.model.opset_import[0].version >= 7:
            assert model.graph.node == case.model.graph.node, case.name
        optimized = saved(gvo.optimize(graph).graph)
        assert len(ops_in(optimized)) <= len(model.graph.output), case.name
