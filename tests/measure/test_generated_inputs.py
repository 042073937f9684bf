"""Generated inputs have sizes that fit together, and indices that cover their tables."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphviz_opt as gvo
from graphviz_opt import Spec
from graphviz_opt.measure.inputs import complete_inputs, with_size
from graphviz_opt.measure.numerics.probes import resized_probes
from tests.support import normal

DECODER = """<ir_version: 9, opset_import: ["": 17]>
decoder (float[b, n] new, float[b, t] mask, float[b, p] old) => (float[b, ?] y) {
    both = Concat <axis = 1> (old, new)
    y = Mul(both, mask)
}"""


def loaded(folder, text):
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return gvo.load(folder / "model.onnx")


@pytest.mark.parametrize("sizes", [{}, {"p": 100}, {"t": 8}, {"t": 8, "n": 3}, {"n": 1, "b": 3}])
def test_a_size_that_is_the_sum_of_two_others_is_found(tmp_path, sizes):
    inputs, notes = complete_inputs(loaded(tmp_path, DECODER), None, sizes)
    n, t, p = (inputs[name].shape[1] for name in ("new", "mask", "old"))
    found = {"n": n, "t": t, "p": p, "b": len(inputs["new"])}
    assert t == n + p and sizes.items() <= found.items() and "Chosen to fit" in notes[-1]
    onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)


@pytest.mark.parametrize(("dim", "size"), [("p", 1), ("p", 9000), ("t", 8), ("t", 64)])
def test_the_other_sizes_follow_one_that_is_swept(tmp_path, dim, size):
    graph = loaded(tmp_path, DECODER)
    inputs = with_size(graph, complete_inputs(graph)[0], dim, size)
    n, t, p = (inputs[name].shape[1] for name in ("new", "mask", "old"))
    assert t == n + p and {"t": t, "p": p}[dim] == size


def test_a_decoder_is_checked_at_other_sizes_too(tmp_path):
    graph = loaded(tmp_path, DECODER)
    assert gvo.check(gvo.optimize(graph)).ok
    assert next(resized_probes(graph, {}, {})).inputs["mask"].shape[0] == 2


def test_sizes_that_cannot_be_found_are_named_with_the_option_that_sets_them(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17]>
    rows (float[n] x) => (float[7, 11] y) <int64[2] shape = {7, 11}> { y = Reshape(x, shape) }"""
    result = gvo.optimize(loaded(tmp_path, text))
    with pytest.raises(gvo.Error, match="assuming n = 16.*--dim n="):
        gvo.check(result)
    assert gvo.check(result, dims={"n": 77}).ok


def test_indices_cover_the_smallest_of_their_tables_and_other_integers_stay_small():
    large, small = normal(90, 4), normal(50, 4)

    def embed(tokens, mask):
        return (large[tokens] + small[tokens.reshape(-1)]) * large[mask * 2]

    graph = gvo.trace(embed, Spec((2000,), "int64"), Spec((2000,), "int64"))
    for item in (graph, gvo.optimize(graph).graph):
        inputs, _ = complete_inputs(item)
        assert set(inputs["tokens"]) == set(range(50)) and set(inputs["mask"]) == {0, 1}


def test_a_switch_is_on_whatever_the_sizes():
    graph = gvo.trace(lambda x, on: np.where(on, x, 0), Spec(("n",)), Spec((), "bool"))
    assert all(complete_inputs(graph, None, {"n": n})[0]["on"] for n in range(1, 12))


def test_indices_that_are_also_shifted_stay_in_range():
    table = normal(50, 4)
    graph = gvo.trace(lambda i: table[i] - table[i + 40], Spec((99,), "int64"))
    assert complete_inputs(graph)[0]["i"].max() + 40 < len(table)


def test_a_fault_in_a_late_row_of_a_table_is_found():
    table = normal(300, 4)
    cut = np.concatenate([table[:280], np.zeros((20, 4), "float32")])
    first, second = (gvo.trace(lambda i, t=t: t[i], Spec((99,), "int64")) for t in (table, cut))
    assert "random inputs" in gvo.diff(first, second, timed=False).check.problems[0]
