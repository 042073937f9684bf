"""Inputs as people save them, through every call that takes inputs."""

import warnings

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.measure.inputs import by_name

X = np.array([[0.1, 2, -3]], "float32")


@pytest.fixture
def model(tmp_path):
    gvo.save(gvo.trace(lambda x: x * 2 + 1, X), tmp_path / "m.onnx")
    return gvo.load(tmp_path / "m.onnx")


def graph_of(**specs):
    return gvo.trace(lambda d: list(d.values()), {n: gvo.Spec(*s) for n, s in specs.items()})


CALLS = {
    "run": lambda graph, inputs: gvo.compile(graph).run(inputs),
    "keywords": lambda graph, inputs: gvo.compile(graph)(**inputs),
    "kernels": lambda graph, inputs: gvo.kernels(graph, inputs=inputs),
    "check": lambda graph, inputs: gvo.check(gvo.optimize(graph), inputs),
    "diff": lambda graph, inputs: gvo.diff(graph, graph, inputs, timed=False),
    "explore": lambda graph, inputs: gvo.explore(graph, inputs=inputs),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"x": X.astype(float)}, "'x' from float64 to float32"),
        ({"arr_0": X}, "'arr_0' as the input 'x'"),
        ({"x": X, "labels": X}, "Ignored 'labels'"),
    ],
)
def test_every_call_takes_them_and_says_so_once(model, call, inputs, said):
    with pytest.warns(UserWarning, match=said) as caught:
        CALLS[call](model, inputs)
    assert sum(said in str(item.message) for item in caught) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_files_and_bare_arrays_give_the_same_values(model, tmp_path):
    np.save(tmp_path / "in.npy", X.astype(float))
    np.savez(tmp_path / "in.npz", x=X.astype(">f8"), about={"pickled": 1})
    with np.load(tmp_path / "in.npz") as loaded:
        for inputs in (tmp_path / "in.npy", str(tmp_path / "in.npz"), loaded, X, [X.tolist()]):
            np.testing.assert_array_equal(by_name(model, inputs)["x"], X, strict=True)
    program = gvo.compile(model)
    for _ in range(3):
        np.testing.assert_array_equal(program(X.astype(float)), X * 2 + 1, strict=True)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.int32([-1, 7]), "int64"),
        (np.int64([0, 255]), "uint8"),
        (np.float64([3, -4]), "int32"),
        (np.int64([0, 1]), "bool"),
        (np.uint8([0, 255]), "float16"),
        (np.float64([np.nan, -np.inf]), "float32"),
    ],
)
def test_values_that_fit_are_converted(given, dtype):
    with pytest.warns(UserWarning, match=f"to {dtype}"):
        (array,) = by_name(graph_of(x=((2,), dtype)), {"d.x": given}).values()
    assert array.dtype == dtype
    np.testing.assert_array_equal(array, given)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.int64([2**31]), "int32"),
        (np.int64([-1]), "uint64"),
        (np.float32([1.5]), "int64"),
        (np.float32([np.nan]), "int64"),
        (np.int64([2]), "bool"),
        (np.int32([70000]), "float16"),
        (np.float64([1e-60]), "float32"),
        ([1e300], "float32"),
    ],
)
def test_a_change_beyond_rounding_is_refused(given, dtype):
    with pytest.raises(gvo.Error, match=f"dtype {dtype}, which would turn"):
        by_name(graph_of(x=((1,), dtype)), {"d.x": given})


def test_unnamed_arrays_are_placed_only_where_their_shapes_decide():
    short, long = np.ones(2, "float32"), np.ones(3, "float32")
    with pytest.warns(UserWarning, match="Took"):
        found = by_name(graph_of(a=((2,),), b=((3,),)), {"arr_0": long, "arr_1": short})
    assert (found["d.a"].shape, found["d.b"].shape) == ((2,), (3,))
    twins = graph_of(a=((2,),), b=((2,),))
    for inputs, cause in [
        ({"arr_0": short, "arr_1": short}, "which array is which"),
        ({"arr_0": short}, "which array is which"),
        ({"d.a": short, "labels": short}, "Unknown input 'labels'"),
        ({"d.a": short, "d.bb": long}, "Did you mean 'd.b'"),
        ({"d.a": short, "d.a:0": short}, "given twice"),
    ]:
        with pytest.raises(gvo.Error, match=cause):
            by_name(twins, inputs)


def test_an_array_that_is_written_is_never_converted():
    program = gvo.compile(gvo.trace(lambda x: np.add(x, 1, out=x), X))
    with warnings.catch_warnings(action="error"), pytest.raises(gvo.Error, match="dtype float32"):
        program.run({"x": X.astype(float)})
