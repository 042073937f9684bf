"""The worklist: refusals, fuel, and matches that are given up."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir.verify import verify
from graphviz_opt.rewrite import rule
from tests.support import assert_same_bits, normal, ops_of

X = normal(4)


def run(function, *rules):
    return gvo.optimize(gvo.trace(function, X), passes=[], rules=rules)


@rule(ops.Log, pass_name="mine")
def log_of_exp(node):
    (x,) = node.inputs
    if x.op is not ops.Exp:
        return None
    if use := node.other_use(x):
        return node.refuse(use)
    return node.rewrite(x.inputs[0])


@rule(ops.Sub, pass_name="mine")
def minus_itself(node):
    x, y = node.inputs
    return node.rewrite(0) if x == y else None


def shared_exp(x):
    e = np.exp(x)
    return np.log(e), e - e


def test_a_refusal_that_a_later_step_lifts_becomes_a_step():
    assert [item.node for item in run(shared_exp, log_of_exp).refusals] == ["log"]
    result = run(shared_exp, log_of_exp, minus_itself)
    assert [step.rule for step in result.steps] == ["minus_itself", "log_of_exp"]
    assert result.refusals == []


def test_a_refusal_goes_with_its_node():
    def unread_in_the_end(x):
        e = np.exp(x)
        y = np.log(e)
        return y - y, e

    result = run(unread_in_the_end, log_of_exp, minus_itself)
    assert "log" not in result.graph and result.refusals == []


def test_a_standing_refusal_names_a_reader_that_still_exists():
    def two_other_readers(x):
        e = np.exp(x)
        return np.log(e), e - e, np.sin(e)

    (refusal,) = run(two_other_readers, log_of_exp, minus_itself).refusals
    assert refusal.reason == "exp is also read by sin."


def test_two_rules_that_undo_each_other_are_stopped_and_named():
    @rule(ops.Square, pass_name="loop")
    def expand(node):
        return node.inputs[0] * node.inputs[0]

    @rule(ops.Mul, pass_name="loop")
    def contract(node):
        return ops.Square(node.inputs[0])

    with pytest.warns(UserWarning, match="contract and expand"):
        result = run(np.square, expand, contract)
    verify(result.graph)
    assert "contract and expand" in repr(result)
    assert_same_bits(gvo.compile(result.graph, "eager")(X), X * X)


def test_a_rule_that_grows_the_graph_for_ever_is_stopped():
    @rule(ops.Exp)
    def grow(node):
        return ops.Exp(ops.Identity(node.inputs[0]))

    with pytest.warns(UserWarning, match="grow"):
        result = run(np.exp, grow)
    verify(result.graph)
    assert len(result.graph.nodes) < 200


@pytest.mark.parametrize(
    "answer", [lambda node: None, lambda node: node.refuse("On reflection, no")]
)
def test_an_abandoned_match_leaves_nothing(answer):
    @rule(ops.Exp)
    def hesitate(node):
        ops.Tanh(node.inputs[0] * 3 + 1)
        return answer(node)

    result = run(np.exp, hesitate)
    assert result.steps == [] and str(result.graph) == str(result.original)


def test_a_commit_keeps_only_what_is_read_but_never_drops_an_input():
    @rule(ops.Mul)
    def forget(node):
        ops.Tanh(node.inputs[0])
        return node.rewrite(1)

    result = run(lambda x: np.exp(x) * np.sin(x), forget)
    assert ops_of(result.graph) == []
    assert [node.name for node in result.graph.inputs] == ["x"]
