"""The graph's text form, its look-ups and the verifier."""

import copy
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.ir.verify import verify


def halves(x):
    left, right = np.split(x * 1, 2, axis=1)
    return left + right


GRAPH = gvo.trace(halves, gvo.Spec(("batch", 4)))


def test_text_form():
    graph = gvo.optimize(GRAPH, passes=["neutral_elements"]).graph
    assert str(graph).splitlines()[:3] == [
        "graph halves(x: float32[batch, 4]):",
        "  const: float32[] = Const(1)",
        "  mul: float32[batch, 4] = Identity(x, ^const)",
    ]


def test_look_ups():
    assert [tensor.name for tensor in GRAPH["add"].inputs] == ["split", "split:1"]
    assert GRAPH.tensor("split:1").slot == 1
    with pytest.raises(gvo.Error, match="Did you mean 'split'"):
        GRAPH["splat"]


def test_an_op_is_itself_on_a_node_and_also_its_name():
    op = GRAPH["add"].op
    assert op is gvo.ops.Add is copy.deepcopy(op) is pickle.loads(pickle.dumps(op))
    assert op == "Add" and {"Add": 1}[op] and op.lower() == "add" and f"{op:>4}" == " Add"
    names = sorted(node.op for node in GRAPH.nodes)
    assert json.dumps({op: names[:2]}) == '{"Add": ["Add", "Const"]}'
    assert ",".join(names[:2]) == "Add,Const" and repr(names[:1]) == "['Add']"


def test_the_verifier_rejects_a_backward_edge_and_a_wrong_type():
    verify(GRAPH)
    with pytest.raises(gvo.Error, match="no earlier node makes"):
        verify(replace(GRAPH, nodes=GRAPH.nodes[::-1]))
    with pytest.raises(gvo.Error, match="is recorded as"):
        verify(replace(GRAPH, nodes=(*GRAPH.nodes[:-1], replace(GRAPH["add"], op=gvo.ops.Less))))


def test_no_traversal_recurses():
    def chain(x):
        for _ in range(1500):
            x = x + 1
        return x

    graph = gvo.optimize(gvo.trace(chain, np.zeros(2, int)), passes=["loop_fusion"]).graph
    assert gvo.compile(graph)(np.zeros(2, int)).tolist() == [1500, 1500]
