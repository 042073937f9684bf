"""Nodes that own graphs: a fused body, and a stand-in for control flow."""

from dataclasses import replace

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir import Builder, Op, Spec
from graphviz_opt.ir.interpret import interpret
from graphviz_opt.ir.verify import verify
from tests.support import ops_of

X = np.array([1, -2, 3], "float32")


@pytest.fixture
def choose(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))
    return Op(
        "Choose",
        lambda test, x, yes, no: yes.outputs[0].tensor.spec,
        lambda xp, test, x, yes, no: interpret(yes if test else no, [x], xp)[0].copy(),
        regions=("yes", "no"),
    )


def closed(function):
    builder = Builder()
    return builder.finish({"y": function(builder.input("x", Spec.of(X)))})


def branch(choose, x, yes, no=ops.Neg):
    return choose(ops.Sum(x, axes=(0,)) > 0, x, yes=closed(yes), no=closed(no))


def two_kernels(x):
    return np.exp(np.sort(x * 2 + 1) * 2)


def test_ids_are_unique_across_the_tree_and_never_reused():
    result = gvo.optimize(gvo.trace(two_kernels, X))
    assert ops_of(result.graph).count("Fused") == 2
    meanings = {}
    for step in range(len(result.steps) + 1):
        verify(graph := result.graph_at(step))
        for node in graph.all_nodes():
            assert meanings.setdefault(node.id, node.name) == node.name
    assert result.graph.first_unused_id > max(meanings)


def test_the_history_of_a_diff_keeps_ids_unique():
    before = gvo.trace(two_kernels, X)
    result = gvo.diff(before, gvo.optimize(before).graph).result
    for step in range(len(result.steps) + 1):
        ids = [node.id for node in result.graph_at(step).all_nodes()]
        assert len(set(ids)) == len(ids)


def test_the_verifier_looks_inside(choose):
    graph = closed(lambda x: branch(choose, x, ops.Exp))
    verify(graph)
    *rest, owner = graph.nodes
    yes, no = owner.regions
    x, exp = yes.nodes

    def changed(**regions):
        return replace(graph, nodes=(*rest, replace(owner, attrs={**owner.attrs, **regions})))

    with pytest.raises(gvo.Error, match="share the id"):
        verify(changed(no=yes))
    captures = replace(yes, nodes=(x, replace(exp, inputs=graph.inputs[0].outputs)))
    with pytest.raises(gvo.Error, match=r"In a region of choose: exp reads x, which no earlier"):
        verify(changed(yes=captures))
    longer = gvo.trace(np.negative, Spec((4,))).renumbered(iter(range(100, 200)))
    with pytest.raises(gvo.Error, match=r"is float32\[4\], but is given float32\[3\]"):
        verify(changed(no=longer))


def test_effects_follow_from_the_body(choose):
    def owner(yes):
        return closed(lambda x: branch(choose, x, yes)).nodes[-1]

    assert owner(ops.Exp).is_pure and not owner(ops.Exp).written
    assert not owner(lambda x: ops.Assign(x + 1, x)).written
    writer = owner(lambda x: ops.Assign(ops.Identity(x), x * 2))
    assert writer.written == writer.inputs[1:] and not writer.is_pure


def test_rules_run_inside_and_their_patches_replay(choose):
    graph = closed(lambda x: branch(choose, x / 2, lambda x: branch(choose, x, lambda x: x / 4)))
    result = gvo.optimize(graph, passes=["reciprocal", "constant_folding"])
    outer = graph.nodes[-1]
    way = ((outer.id, "yes"), (outer.regions[0].nodes[-1].id, "yes"))
    assert [step.patch.region for step in result.steps] == [(), way, (), way]
    assert "Div" not in [node.op for node in result.graph.all_nodes()]
    assert str(result.graph_at(-1)) == str(result.graph)
    assert "    |   yes(x):" in str(result.graph).splitlines()
    for step in range(len(result.steps) + 1):
        verify(result.graph_at(step))
        assert gvo.compile(result.graph_at(step), "eager")(X).tolist() == (X / 8).tolist()


def test_a_report_shows_steps_inside_a_region(choose, tmp_path):
    result = gvo.optimize(closed(lambda x: branch(choose, x, lambda x: x / 4)))
    assert any(step.patch.region for step in result.steps)
    gvo.report(result, path=tmp_path / "report.html")
    assert "divides by the constant 4" in (tmp_path / "report.html").read_text()


def test_rules_leave_a_fused_body_alone():
    fused = gvo.optimize(gvo.trace(lambda x: np.exp(x / 2), X), passes=["loop_fusion"]).graph
    assert not gvo.optimize(fused, passes=["reciprocal"]).steps
