"""diff tells what became what, whatever the names, and whether the numbers agree."""

import json
from dataclasses import replace

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import Spec, nn, ops
from graphviz_opt.formats import load
from graphviz_opt.ir import Builder
from graphviz_opt.ir.verify import verify
from graphviz_opt.measure.diff import diff
from tests.rewrite.programs import EXACT, ROUNDING, random_program
from tests.support import assert_same_bits, normal, shared_data

X = normal(4, 4)


def compare(first, second, *args):
    args = args or (X,)
    return diff(gvo.trace(first, *args), gvo.trace(second, *args), args, timed=False)


def test_a_dropped_epsilon_is_named_with_an_input_that_shows_it():
    found = diff(gvo.trace(lambda x: np.log(x + 1e-8), X), gvo.trace(lambda x: np.log(x), X))
    assert [(change.before, change.after) for change in found.changes] == [(("add",), ())]
    assert found.ok is False and found.check.first_bad_step is found.result.steps[0]
    x = found.check.counterexample.inputs["x"]
    with np.errstate(all="ignore"):
        assert not np.allclose(np.log(x + 1e-8), np.log(x), equal_nan=True)
    assert "add (Add) is removed" in repr(found) and min(found.seconds) > 0
    data = json.loads(json.dumps(found.to_json(), allow_nan=False))
    assert (data["format_version"], data["check"]["ok"]) == (1, False)


def layers(names, label=None, slope=2):
    builder = Builder()
    x = builder.input(names[0], Spec((4, 4)))
    if label:
        (x,) = builder.emit(ops.Opaque, [x], {"label": label, "specs": (x.spec,)})
    (y,) = builder.emit(ops.Tanh, [x * slope], {}, name=names[1])
    (z,) = builder.emit(ops.Exp, [y], {}, name=names[2])
    return builder.finish({names[3]: z + y})


def test_renaming_is_no_change():
    found = diff(layers("abcd"), layers("dcba"), timed=False)
    assert found.ok and found.changes == ()
    assert {("a", "d"), ("b", "c"), ("c", "b")} <= {(m.a, m.b) for m in found.matches}


def test_graphs_that_cannot_run_are_still_matched():
    found = diff(layers("abcd", "Mystery"), layers("wxyz", "Mystery", slope=3))
    assert (found.ok, found.check, found.seconds) == (None, None, None)
    assert [change.text for change in found.changes] == [
        "mul reads opaque and 3 instead of opaque and 2."
    ]
    assert "Mystery" in found.notes[-1]


def test_several_nodes_become_one_and_neighbouring_changes_stay_apart():
    def spelt_out(x):
        y = 1 / (1 + np.exp(-x))
        return np.sin(np.maximum(y @ x + 1, 0))

    def fused(x):
        return np.sin(nn.fused_matmul(nn.sigmoid(x), x, bias=np.float32(1), activation="relu"))

    found = compare(spelt_out, fused)
    assert found.ok
    assert [(change.before, change.after) for change in found.changes] == [
        (("neg", "exp", "add", "div"), ("sigmoid",)),
        (("matmul", "add_1", "maximum"), ("fusedmatmul",)),
    ]


def test_the_one_wrong_change_among_harmless_ones_is_blamed():
    found = compare(
        lambda x: np.exp(np.sin(np.tanh(x / 4) * 3) / 2),
        lambda x: np.exp(np.sin(np.tanh(x * 0.25) * 3.01) * 0.5),
    )
    assert len(found.changes) == 3 and "3.01" in found.check.first_bad_step.reason


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x - x.T, lambda x: x.T - x),
        (lambda x: x.sum(0), lambda x: x.sum(1)),
        (lambda x: x @ X, lambda x: x @ (X + np.float32(0.01))),
        (lambda x: x + 1, lambda x: (x + 1).astype("float64")),
        (lambda x: x + 1, lambda x: (x + 1)[:2]),
        (lambda x: x, lambda x: -x),
        (lambda x: (x + 1, x * 2), lambda x: (x * 2, x + 1)),
    ],
)
def test_a_small_edit_is_a_change_and_the_results_differ(first, second):
    found = compare(first, second)
    assert found.changes and found.ok is False


def test_a_lost_output_is_not_ok():
    found = compare(lambda x: {"p": x + 1, "q": x * 2}, lambda x: {"p": x + 1})
    assert found.ok is False and "Only the first graph returns q." in found.notes


def test_graphs_with_no_output_in_common_are_not_called_identical():
    found = compare(lambda x: (x + 1, x * 2), np.sin)
    assert found.ok is False and found.check is None
    assert "no output in common" in found.notes[-1]


@pytest.mark.parametrize("other", [Spec((4, 4), "int32"), Spec((2,), "float32")])
@pytest.mark.parametrize("function", [lambda x, y: x + 1, lambda x, y: x + y.sum()])
def test_an_input_of_another_type_prevents_only_the_check(function, other):
    found = diff(gvo.trace(function, X, X), gvo.trace(function, X, other))
    assert found.changes and found.ok is None
    assert f"takes y as {other}, not float32[4, 4]" in found.notes[-1]


@pytest.mark.parametrize("shape", [(), (1,), (4,)])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x // 2, lambda x: (x / 2).astype("int32")),
        (lambda x: x % 2, lambda x: np.fmod(x, 2)),
        (lambda x: np.minimum(x, 3), lambda x: x + 0),
    ],
)
def test_a_few_integers_are_tried_with_each_sign_and_parity(first, second, shape):
    graphs = (gvo.trace(function, Spec(shape, "int32")) for function in (first, second))
    assert diff(*graphs, timed=False).ok is False


@pytest.mark.parametrize("sign", [1, -1])
def test_a_flag_is_tried_both_ways(sign):
    both = gvo.trace(lambda x, flag: np.where(flag, x, x * -1), X, Spec((), "bool"))
    one = gvo.trace(lambda x, flag: x * sign, X, Spec((), "bool"))
    assert diff(both, one, timed=False).ok is False


def test_a_read_that_crosses_a_write_is_a_change():
    def read_first(x):
        y = np.exp(x.T)
        x += 1
        return y

    def write_first(x):
        view = x.T
        x += 1
        return np.exp(view)

    x = X.copy()
    found = compare(read_first, write_first, x)
    assert found.changes and found.ok is False
    assert_same_bits(x, X)


def test_a_size_that_only_the_second_graph_fixes_is_used():
    graphs = (gvo.trace(np.exp, Spec(shape)) for shape in (("n", 3), (5, 3)))
    assert diff(*graphs, timed=False).ok


def test_an_input_that_only_the_second_graph_takes_prevents_the_check():
    found = diff(gvo.trace(lambda x: x + 1, X), gvo.trace(lambda x, y: x + y, X, X))
    assert found.ok is None and "takes y" in found.notes[-1]


@pytest.mark.parametrize("seed", range(20))
def test_the_history_is_valid_and_the_verdict_is_numpys(seed):
    options = {"steps": EXACT + ROUNDING, "length": 6, "writes": 0.2 * (seed % 2)}
    programs = [random_program(seed, altered=line, **options) for line in (None, 3 + seed % 3)]
    found = compare(*programs, X, X.T + 1)
    for count in range(len(found.changes) + 1):
        verify(replace(found.result.graph_at(count), effects=()))
    results = [np.stack([*f(x := X.copy(), y := X.T + 1), x, y]) for f in programs]
    if not np.allclose(*results, atol=1e-3):
        assert found.ok is False and found.changes
    if not found.result.original.effects and not options["writes"]:
        retold = gvo.compile(found.result.graph, "eager")(X, X.T + 1)
        np.testing.assert_allclose(retold, results[1][:2], atol=1e-5)


def test_two_exporters_of_one_model_agree_and_gelu_is_seen():
    a, b = (load(shared_data(f"onnx/gpt2_block_{name}.onnx")) for name in ("legacy17", "dynamo"))
    found = diff(a, b, timed=False)
    assert found.ok
    (gelu,) = [change for change in found.changes if "(Gelu)" in change.text]
    assert len(gelu.before) > 5 and len(gelu.after) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"b": np.exp}, "two graphs"), ({"inputs": {"y": X}}, "Unknown input"), ({"dims": 2}, "dims")],
)
def test_bad_arguments_are_errors(arguments, message):
    graph = gvo.trace(np.exp, X)
    with pytest.raises(gvo.Error, match=message):
        diff(**{"a": graph, "b": graph, **arguments})


@pytest.mark.parametrize(
    ("second", "text"),
    [
        (lambda x: np.exp(np.cos(x) * 2 - x), "has Cos instead of Sin in its body"),
        (lambda x: np.exp(np.sin(x) * 2), "has lost Sub in its body"),
        (lambda x: np.exp(np.tanh(np.sin(x) * 2 - x)), "has gained Tanh in its body"),
        (lambda x: np.exp(np.sin(x) * 3 - x), "has a constant with value=3 instead of value=2 in"),
        (lambda x: np.exp(x - np.sin(x) * 2), "in another order or with other operands"),
    ],
)
def test_a_change_inside_a_kernel_is_spelt_out(second, text):
    programs = lambda x: np.exp(np.sin(x) * 2 - x), second
    (change,) = diff(*(gvo.optimize(gvo.trace(f, X)).graph for f in programs), timed=False).changes
    assert text in change.text


def test_settings_that_print_alike_are_not_set_against_each_other():
    def normalized(epsilon):
        return lambda x: nn.layer_norm(x, x[0], x[1], epsilon=epsilon)

    (change,) = compare(normalized(1e-5), normalized(1.0000001e-5)).changes
    assert change.text.endswith("has another epsilon.")


@pytest.mark.parametrize("program", [lambda x: np.split(x * 2, 2), lambda x: (x, x + 1, x)])
def test_a_graph_has_exactly_its_nodes_in_common_with_itself(program):
    found = compare(program, program)
    names = sorted(node.name for node in found.a.nodes if node.op != "Const")
    assert sorted(match.a for match in found.matches) == names
    assert f" {len(found.a.nodes)} nodes in common" in found.summary


def test_the_rounding_of_kernels_is_not_put_down_to_the_graphs():
    graph = gvo.optimize(gvo.trace(lambda x: np.tanh(np.exp(x) + x), normal(4096))).graph
    checked = diff(graph, graph, timed=False).check
    assert "results are identical" in checked.summary
    assert ("kernels differ" in checked.summary) == (checked.stages[-1].absolute > 0)
