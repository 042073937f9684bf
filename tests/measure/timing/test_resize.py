import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.api import subject_of
from graphviz_opt.examples import EXAMPLES
from graphviz_opt.measure.timing.sweep import dimension_to_sweep
from tests.support import assert_close, normal


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("tour", "x.shape[0]"),
        ("chain", "x.shape[0]"),
        ("attention", "x.shape[0]"),
        ("linear_regression", "x.shape[0]"),
        ("mlp", "x.shape[0]"),
        ("lstm", "sequence.shape[1]"),
        ("lstm_training", "sequence.shape[1]"),
    ],
)
def test_the_batch_is_what_grows(name, label):
    subject = subject_of(name, passes=[])
    graph, inputs = subject.result.original, subject.inputs()
    dimension = dimension_to_sweep(graph, inputs)
    assert dimension.label(graph) == label
    resized = dimension.inputs(graph, inputs, 5)
    leaves = iter(resized.values())
    arguments = [
        tree.build(np.array(leaf) if leaf.ndim else leaf.item() for leaf in leaves)
        for tree in graph.signature.arguments.values()
    ]
    (actual,) = gvo.compile(dimension.graph(graph, 5), "eager").run(resized).values()
    assert_close(actual, EXAMPLES[name].function(*arguments))


def test_a_symbol_is_preferred_and_indices_stay_in_range():
    specs = gvo.Spec((1000, 8)), gvo.Spec(("words",), "int64")
    graph = gvo.trace(lambda table, ids: table[ids] * 2, *specs)
    inputs = {"table": normal(1000, 8), "ids": np.array([999, 3])}
    dimension = dimension_to_sweep(graph, inputs)
    assert dimension.label(graph) == "words"
    assert dimension.inputs(graph, inputs, 5)["ids"].tolist() == [999, 3, 999, 3, 999]


def test_fixed_sizes_are_an_error():
    weights = normal(6, 6)
    with pytest.raises(gvo.Error, match="named dimension"):
        dimension_to_sweep(gvo.trace(lambda x: weights @ x, normal(6)), {"x": normal(6)})
