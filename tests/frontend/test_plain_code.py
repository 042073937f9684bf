"""Arrays made inside the function, masks, and calls that are left to the library."""

import math

import numpy as np
import pytest
import scipy.special
from scipy.special import logsumexp

import graphviz_opt as gvo
from tests.frontend.twins import check_calls
from tests.support import assert_close, check_against_numpy, normal, ops_of

TABLE = normal(9, 2)


def calls():
    for seed, size in ((0, 4), (1, 4), (2, 5)):
        labels = np.random.default_rng(seed).integers(0, size, 6)
        yield normal(size, size, dtype="float64", seed=seed), labels


def filled(x, k):
    out, total = np.empty((2, len(x))), np.zeros(len(x))
    for i, row in enumerate(x):
        out[0, i], out[1, i] = row.sum(), math.pi * i
        total += row
    return out, total


def written_through_a_view(x, k):
    padded = np.zeros((len(x) + 2, len(x)))
    inner = padded[1:-1]
    inner += x
    padded[0] = 1
    return padded, inner.sum()


def concrete_until_touched(x, k):
    sizes = np.cumsum(np.array([1, 2]))
    return [x[:size] for size in sizes if size > 1], np.ones(sizes[-1]).tolist()


def one_hot(x, k):
    out = np.zeros((len(k), len(x)))
    out[np.arange(len(k)), k] = 1
    counts = np.zeros(len(x))
    np.add.at(counts, k, 1)
    return out, counts, np.eye(10)[k]


def masked_update(x, k):
    positive = x > 0
    x[positive] = np.log(x[positive]) * 2
    out = np.zeros_like(x)
    out[~positive] = np.exp(x[~positive])
    x[x < -1] += 1
    return out


def swallowed(x, k):
    try:
        return np.linalg.inv(x)
    except Exception:
        return np.zeros_like(x)


@pytest.mark.parametrize(
    "function",
    [
        filled,
        written_through_a_view,
        concrete_until_touched,
        one_hot,
        masked_update,
        swallowed,
        lambda x, k: (np.asarray(x), np.array([x, x * 2]), np.array([[x[0, 0], 1], [2, k[0]]])),
        lambda x, k: (TABLE[k], TABLE[k[0]], TABLE.T.dot(np.resize(x, 9)), TABLE.take(k, 0)),
        lambda x, k: (np.r_[1, x[0], x[1, :2]], np.c_[np.ones(len(x)), x]),
        lambda x, k: (float(x.sum()), x.max().item(), int(k[0]), math.sqrt(abs(x[0, 0]))),
        lambda x, k: (x[x > 0].sum(), x[x > 0].mean(), x[x < 0].max(), x[x[:, 0] < 9].std(0)),
        lambda x, k: (x[x > 0], np.nonzero(k), np.where(x > 0)),
        lambda x, k: (np.einsum("ii->", x), np.einsum("iij->ij", x[:, :, None] * x)),
        lambda x, k: (np.median(x[:, :, None] * x, (0, 2)), x == None),  # noqa: E711
        lambda x, k: (np.linalg.solve(x, x[0]), np.linalg.cholesky(x @ x.T + np.eye(len(x)))),
        lambda x, k: (np.cov(x), np.histogram(x, 3), np.interp(x, [-1, 1], [0, 5])),
        lambda x, k: (np.linalg.slogdet(x), np.linalg.eigh(x + x.T)[0], np.percentile(x, 30)),
        lambda x, k: (logsumexp(x, axis=1), scipy.special.softmax(x, 0), scipy.special.gammaln(x)),
        lambda x, k: (np.sum(x, initial=1), np.apply_along_axis(lambda r: r - r.max(), 1, x)),
    ],
)
def test_unchanged_code(function):
    assert check_calls(function, *calls()) == 2
    x, k = next(calls())
    check_against_numpy(function, x, k, compare=lambda *pair: assert_close(*pair, 100))


def solve(x):
    return np.exp(np.linalg.solve(x * 2 + 1, x[0])) + 1


def test_a_library_call_is_one_node_that_ends_fusion():
    result = gvo.optimize(gvo.trace(solve, normal(3, 3)))
    assert ops_of(result.graph).count("Library") == 1
    assert "calls np.linalg.solve" in str(result.why_not("fuse_loops", "solve"))


def test_diff_tells_library_calls_apart_by_their_arguments():
    graphs = [gvo.trace(lambda x, q=q: np.percentile(x, q), normal(5)) for q in (10, 10, 90)]
    assert not gvo.diff(graphs[0], graphs[1], timed=False).changes
    assert gvo.diff(graphs[0], graphs[2], timed=False).changes


def test_a_library_call_runs_at_any_symbolic_size():
    program = gvo.compile(gvo.trace(solve, gvo.Spec(("n", "n"), "float64")))
    for size in (2, 7):
        assert_close(program(x := normal(size, size, dtype="float64")), solve(x), 100)


def test_a_result_of_another_shape_is_an_error():
    unique = gvo.jit(lambda x: np.unique(x) * 2)
    assert unique(np.array([1.0, 2, 2])).tolist() == [2, 4]
    with pytest.raises(gvo.Error, match=r"test_plain_code.py:\d+.*np.unique gave float64\[3\]"):
        unique(np.array([1.0, 2, 3]))


def test_grad_and_save_name_the_library_call(tmp_path):
    with pytest.raises(gvo.Error, match=r"test_plain_code.py:\d+.*np.percentile has no gradient"):
        gvo.grad(lambda x: np.percentile(x, 30))(normal(5))
    with pytest.raises(gvo.Error, match="np.linalg.solve"):
        gvo.save(gvo.trace(solve, normal(3, 3)), tmp_path / "solve.onnx")
