"""Constant folding, common subexpressions, pruning, and the pipeline that runs them."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn, ops
from graphviz_opt.passes import PASSES
from tests.passes.trials import (
    build,
    optimized,
    producer,
    refusal_of,
    rules_of,
    run,
    same_bits,
    special,
)
from tests.support import assert_close, normal, ops_of


def test_constants_fold_with_numpys_bits():
    result = same_bits(lambda x: x + np.sqrt(np.full_like(x, 2)) / np.float32([3, 0]), normal(2))
    assert ops_of(result.graph) == ["Add"]


def test_a_huge_fill_stays_one_number():
    graph = build(lambda x: ops.Exp(ops.BroadcastTo(x.lift(0), shape=(10**6, 10**6))), x=normal(1))
    value = producer(optimized(graph).graph).attrs["value"]
    assert value.strides == (0, 0) and value[0, 0] == 1


def test_a_huge_fill_is_not_summed():
    def body(x):
        return ops.Sum(ops.BroadcastTo(x.lift(1), shape=(10**6, 10**6)), axes=(0, 1))

    assert "4 TB" in refusal_of(optimized(build(body, x=normal(1))), "fold_constants").reason


def test_a_constant_that_cannot_be_computed_is_refused():
    graph = build(lambda x: ops.Gather(x.lift([1, 2]), np.array([5]), axis=0), x=normal(1))
    assert "out of range" in refusal_of(optimized(graph), "fold_constants").reason


def test_what_folding_reveals_of_a_type_reaches_later_passes():
    def body(x, w, bias):
        axes = ops.Abs(x.lift(np.array([-1])))
        return ops.MatMul(ops.Exp(ops.Sum(x, axes=axes)), w) + bias

    feeds = {"x": normal(2, 3, 4), "w": normal(4, 5), "bias": normal(2, 5)}
    result = optimized(build(body, **feeds))
    assert not result.original["exp"].outputs[0].spec.is_static
    assert result.graph.tensor("exp").spec.shape == (2, 4)
    assert ops_of(result.graph) == ["Sum", "Exp", "FusedMatMul"]
    expected = np.exp(feeds["x"].sum(1)) @ feeds["w"] + feeds["bias"]
    assert_close(run(result.graph, **feeds)["out"], expected)


def test_random_ops_are_neither_folded_nor_merged():
    def body(x):
        draws = [ops.Dropout(x.lift([1, 2]), 0.5, np.array(7, "uint64")) for _ in range(2)]
        return draws[0] + draws[1]

    result = optimized(build(body, x=normal(2)), level="aggressive")
    assert ops_of(result.graph).count("Dropout") == 2
    assert {refusal.rule for refusal in result.refusals} == {"fold_constants", "merge_duplicates"}


def test_no_rewrite_changes_the_draws():
    same_bits(lambda x: nn.dropout(x * 1, 0.5, seed=3) / 4, normal(64))


def test_duplicates_merge_whatever_the_order_of_a_sum():
    result = same_bits(lambda x, y: np.exp(x + y * 2) - np.exp(2 * y + x), normal(3), normal(3))
    assert ops_of(result.graph) == ["Mul", "Add", "Exp", "Sub"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 0.0, x * -0.0),
        lambda x: (x - x[::-1], x[::-1] - x),
        lambda x: (np.maximum(x, -x), np.maximum(-x, x)),
        lambda x: (np.full_like(x, 0.0), np.full_like(x, -0.0)),
        lambda x: (x.astype("float16"), x.astype("float64")),
    ],
)
def test_near_duplicates_stay_apart(function):
    graph = same_bits(function, special(), passes=["common_subexpressions"]).graph
    assert producer(graph, 0) is not producer(graph, 1)


def test_a_node_does_not_come_to_wait_for_its_twins_write():
    def body(x, v):
        write = ops.Assign(v, x).tensor.node
        return {"a": x.builder.emit(ops.Exp, [x], {}, control=[write])[0], "b": ops.Exp(x)}

    graph, v = optimized(build(body, x=normal(2), v=normal(2))).graph, np.zeros(2, "float32")
    gvo.compile(graph, "eager").run({"x": normal(2), "v": v}, ["b"])
    assert not v.any()


def test_prune_keeps_inputs_and_writes():
    def function(x, unused, counter):
        np.exp(np.sin(x))
        counter += 1
        return -x

    graph = same_bits(function, normal(2), normal(2), normal(2), passes=["prune"]).graph
    assert ops_of(graph) == ["Add", "Assign", "Neg"] and len(graph.inputs) == 3


def test_passes_run_in_the_order_given():
    result = optimized(lambda x: x / 4 * 1, normal(2), passes=["reciprocal", "neutral_elements"])
    assert rules_of(result) == ["divide_by_constant", "multiply_by_one"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": ["reciprocl"]}, "Did you mean 'reciprocal'"),
        ({"level": "fast"}, "Unknown level"),
        ({"allow": ["signed_zero"]}, "Did you mean 'signed_zeros'"),
        ({"rules": [print]}, "not a rule"),
        ({"passes": 3}, "list"),
        ({"rules": None}, "list"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gvo.Error, match=message):
        gvo.optimize(gvo.trace(np.exp, normal(2)), **options)


def test_every_rule_has_a_docstring_an_example_and_a_name_of_its_own():
    rules = [rule for item in PASSES.values() for rule in item.rules]
    assert all(rule.doc and rule.example for rule in rules)
    assert len({rule.name for rule in rules}) == len(rules)
