"""What tests share: outside data, and comparing a compiled function with NumPy."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.ir.tree import flatten
from graphviz_opt.ir.verify import verify

ROOT = Path(__file__).parent.parent
MODES = ("eager", "fused")


def require(available, reason):
    """Skip where something outside the project is missing, except in CI, which must have it."""
    if not available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    require(path.exists(), f"the outside test data {name} is not beside the checkout")
    return path


def minilm_path():
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except Exception as error:
        require(False, f"MiniLM could not be downloaded: {error}")


def normal(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def ops_of(graph):
    return [node.op for node in graph.nodes if node.op not in ("Input", "Const")]


def assert_same_bits(actual, expected):
    """Equal in type, value and the sign of zero. Any NaN equals any NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def assert_close(actual, expected, scale=1):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected, strict=True)
    tolerance = scale * {2: 4e-3, 4: 2e-5, 8: 1e-12}[expected.itemsize]
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


def check_against_numpy(
    fn, *args, level="default", modes=MODES, compare=assert_close, device="cpu"
):
    """Results and written arguments agree with NumPy's, before and after optimizing."""
    original = gvo.trace(fn, *args)
    result = gvo.optimize(original, level)
    verify(result.graph)
    expected_args = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = _arrays((fn(*expected_args), expected_args))
    for graph in (original, result.graph):
        for mode in modes:
            own_args = copy.deepcopy(args)
            actual = _arrays((gvo.compile(graph, mode, device)(*own_args), own_args))
            assert [path for path, _ in actual] == [path for path, _ in expected]
            for (_, got), (_, wanted) in zip(actual, expected, strict=True):
                compare(got, wanted)
    return result


def _arrays(value):
    return flatten(value, lambda item: isinstance(item, np.ndarray | np.generic))[0]
