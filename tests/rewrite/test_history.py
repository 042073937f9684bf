"""The record of an optimization can be replayed, and every graph in it runs."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir.verify import verify
from graphviz_opt.rewrite import rule
from tests.rewrite.programs import random_program
from tests.support import assert_same_bits, normal, ops_of


def outcome(function):
    x, y = normal(3, 3), normal(3, 3, seed=1)
    return [*function(x, y), x, y]


def traced(function):
    return gvo.trace(function, normal(3, 3), normal(3, 3))


@pytest.mark.parametrize("seed", range(30))
def test_every_step_is_a_valid_graph_that_agrees_with_numpy(seed):
    program = random_program(seed)
    result = gvo.optimize(traced(program), "exact")
    for count, editor in enumerate(result.replay()):
        graph = result.graph_at(count)
        verify(graph)
        assert str(graph) == str(editor.graph())
        for got, wanted in zip(outcome(gvo.compile(graph, "eager")), outcome(program), strict=True):
            assert_same_bits(got, wanted)
    assert str(graph) == str(result.graph)


def test_the_input_is_untouched_and_the_steps_are_repeatable():
    graph = traced(random_program(1, length=20))
    text = str(graph)
    first, second = gvo.optimize(graph), gvo.optimize(graph)
    assert first.steps and list(map(repr, first.steps)) == list(map(repr, second.steps))
    assert str(graph) == text == str(first.graph_at(0))


def test_replay_reruns_no_rule():
    calls = []

    @rule(ops.Neg)
    def subtract(node):
        calls.append(node.name)
        return 0 - node.inputs[0]

    result = gvo.optimize(gvo.trace(lambda x: -x, normal(2)), passes=[], rules=[subtract])
    assert ops_of(result.graph_at(result.steps[0])) == ["Sub"]
    assert len(list(result.replay())) == 2
    assert calls == ["neg"]


def test_an_id_is_never_reused_and_a_patch_is_as_small_as_its_change():
    def chain(x):
        for _ in range(200):
            x = np.exp(x / 4)
        return x

    result = gvo.optimize(gvo.trace(chain, normal(2)), passes=["reciprocal", "constant_folding"])
    added = [node.id for step in result.steps for node in step.patch.added]
    ids = [*added, *(node.id for node in result.original.nodes)]
    assert len(added) == 200 and len(set(ids)) == len(ids)
    assert max(len(s.patch.added + s.patch.removed + s.patch.changed) for s in result.steps) == 2


def test_graph_at_counts_steps_and_rejects_anything_else():
    graph = gvo.trace(lambda x: x * 1 / 4, normal(2))
    result, other = gvo.optimize(graph), gvo.optimize(graph)
    assert str(result.graph_at(-1)) == str(result.graph_at(result.steps[-1])) == str(result.graph)
    assert str(result.graph_at(np.int64(1))) == str(result.graph_at(result.steps[0]))
    for wrong in (len(result.steps) + 1, "1", 0.5, other.steps[0]):
        with pytest.raises(gvo.Error):
            result.graph_at(wrong)
