import numpy as np
import pytest
import scipy.special

import graphviz_opt as gvo
from graphviz_opt.examples import EXAMPLES
from tests.support import assert_close, check_against_numpy, ops_of


def optimized(name, **options):
    example = EXAMPLES[name]
    return gvo.optimize(gvo.trace(example.function, *example.arguments()), **options)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_agrees_with_numpy(name):
    example = EXAMPLES[name]
    result = check_against_numpy(
        example.function, *example.arguments(), compare=lambda a, b: assert_close(a, b, 5)
    )
    assert result.steps and example.summary.endswith(".")


@pytest.mark.parametrize("name", ["linear_regression", "mlp", "lstm_training"])
def test_training_lowers_the_loss(name):
    step, arguments = gvo.jit(EXAMPLES[name].function), EXAMPLES[name].arguments()
    losses = [step(*arguments) for _ in range(40)]
    assert losses[-1] < 0.85 * losses[0]


def test_snapshot_keeps_one_copy_and_drops_the_other():
    graph = optimized("snapshot", passes=["neutral_elements", "copy_elision"]).graph
    assert ops_of(graph)[:2] == ["Snapshot", "Identity"]


def test_reciprocal_rewrites_two_divisions_and_refuses_two():
    result = optimized("reciprocal", passes=["reciprocal"])
    assert (len(result.steps), len(result.refusals)) == (2, 2)


def test_softmax_is_scipys():
    (x,) = EXAMPLES["softmax"].arguments()
    assert_close(EXAMPLES["softmax"].function(x), scipy.special.softmax(x, axis=-1))


def test_attention_does_not_see_the_future():
    attention, (x, *rest) = EXAMPLES["attention"].function, EXAMPLES["attention"].arguments()
    before = attention(x, *rest)
    x[:, -1] += 1
    changed = np.abs(attention(x, *rest) - before).max(axis=(0, 2)) > 0
    assert changed.nonzero()[0].tolist() == [x.shape[1] - 1]
