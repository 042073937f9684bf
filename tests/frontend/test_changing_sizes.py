"""`jit` on sizes that change from call to call, against the function itself."""

import ast
import math

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn
from graphviz_opt.run import jit
from tests.frontend.test_numpy_semantics import ARGUMENTS, EXPRESSIONS, TABLE, Pair
from tests.frontend.twins import assert_alike, check_calls, check_twins, frozen
from tests.support import assert_close, normal

POSITIONS, WEIGHTS = normal(40, 8, seed=1), normal(8, 8, seed=2)
NAMES = {"np": np, "TABLE": TABLE, "Pair": Pair}
SIZES = (3, 5, 8, 2, 13, 21, 4, 34)


def heads(x):
    length, width = x.shape
    assert length <= len(POSITIONS), "too long"
    h = (x + POSITIONS[:length]).reshape(length, 2, width // 2).transpose(1, 0, 2)
    scores = h @ h.mT / math.sqrt(width) + np.triu(np.full((length, length), -1e9, x.dtype), 1)
    return (nn.softmax(scores) @ h).transpose(1, 0, 2).reshape(length, -1)


def reports(x):
    print(f"mean {x.mean():.2f}")
    return x.shape, len(x) / 2, {"count": x.size}


def guarded(x):
    try:
        return x.reshape(-1, 4), 1 / (len(x) - 4)
    except ZeroDivisionError:
        return -x


def in_place(x):
    x[1:] -= x[:-1].copy()
    x *= 2.0 ** -len(x)


GENERAL = {
    "heads": heads,
    "reports": reports,
    "in place": in_place,
    "mean": lambda x: (x @ WEIGHTS).sum(0) / len(x),
    "variance": lambda x: x.var(0, ddof=1) / np.sqrt(x.shape[0]),
    "gradient": lambda x: gvo.grad(lambda w: np.tanh(x @ w).sum() / len(x))(WEIGHTS),
    "labels": lambda x: x[np.arange(len(x)), x.argmax(1)],
    "bias": lambda x: np.hstack([np.ones((len(x), 1)), x]),
    "differences": lambda x: np.concatenate([x[:1], x[1:] - x[:-1], x[-1:]]).mean(0),
    "tri": lambda x: np.tri(len(x)) @ x + np.eye(len(x), k=1) @ x,
    "range": lambda x: x[np.arange(0, len(x), 2)] * np.arange(1, 9),
    "even": lambda x: x[: len(x) - len(x) % 2] * 2,
    "pooled": lambda x: nn.avg_pool(x.T[None], 2),
    "half": lambda x: x[: len(x) // 2].sum(0) * float(len(x)) if len(x) else 0,
}
OTHERS = {
    "loop": lambda x: sum(x[i] * i for i in range(len(x))),
    "rows": lambda x: [row.sum() for row in x],
    "parity": lambda x: x * 2 if len(x) % 2 else -x,
    "limit": lambda x: x[: min(len(x), 6)] * max(1, len(x) - 4),
    "share": lambda x: x[: int(0.7 * len(x))],
    "big": lambda x: (x * (7 ** len(x) % 11), x * (7 ** len(x[1:]) % 11), 10 ** len(x)),
    "squeeze": lambda x: x[2:].squeeze(),
    "library": lambda x: np.linalg.qr(x[:, :3].astype(float))[1].shape,
    "text": lambda x: x * len(repr(x.shape)),
    "caught": guarded,
    "key": lambda x: x * {"(13, 8)": 2}.get(str(x.shape), 1),
    "printed": lambda x: print(f"{len(x)} rows of {x.shape}"),
    "bytes": lambda x: np.clip((x > 0).astype("uint8") * 200, 0, len(x) * 8),
    "variance": lambda x: x.var(0, ddof=3),
    "table": lambda x: x * {3: 1.0, 5: 2.0}.get(len(x), 3.0),
    "noise": lambda x: x + np.random.normal(size=x.shape),
}


@pytest.mark.parametrize("name", GENERAL)
def test_the_second_size_is_the_last_to_be_traced(name):
    assert check_calls(GENERAL[name], *((normal(n, 8, seed=n),) for n in SIZES)) == 2


@pytest.mark.parametrize("name", OTHERS)
def test_code_that_needs_a_size_is_right_at_each(name):
    check_calls(OTHERS[name], *((normal(n, 8, seed=n),) for n in (4, 5, 3, 13, 2, 34)))


@pytest.mark.parametrize("line", EXPRESSIONS)
@np.errstate(all="ignore")
def test_numpys_functions_at_other_sizes(line, monkeypatch):
    """Run op by op, since it is the traces that are in question."""
    monkeypatch.setattr(jit, "Program", lambda graph, *_: gvo.compile(graph, "eager"))
    for expression in map(ast.unparse, ast.parse(f"({line},)", mode="eval").body.elts):
        names = [name for name in compile(expression, "", "eval").co_names if name in ARGUMENTS]
        function = eval(f"lambda {', '.join(names)}: {expression}", NAMES)
        jitted = gvo.jit(function)
        for sizes in ({}, {4: 8, 6: 12}, {4: 5, 6: 9}, {4: 2, 6: 2}, {6: 3}):
            arguments = [
                np.resize(x, [sizes.get(n, n) for n in x.shape]) if np.ndim(x) else x
                for x in map(ARGUMENTS.get, names)
            ]
            try:
                expected = function(*arguments)
            except (ValueError, IndexError):
                continue
            assert_alike(frozen(jitted(*arguments)), frozen(expected))


def test_sizes_that_part_company_or_broadcast():
    shapes = [(3, 3), (5, 5), (6, 6), (4, 1), (1, 4), (0, 0), (7, 7)]
    calls = [(normal(m, 2), normal(n, 2, seed=1)) for m, n in shapes]
    check_calls(lambda a, b: (a - b, a.shape == b.shape), *calls)
    calls = [(normal(m, 2), normal(n, 2)) for m, n in [*shapes[:2], (3, 4), (9, 2), (5, 8), (6, 6)]]
    assert check_calls(lambda a, b: a @ b.T / (len(a) + len(b)), *calls) == 3


def test_a_row_by_its_position_stays_a_view():
    last = gvo.jit(lambda x: x[len(x) - 1])
    assert all(np.shares_memory(last(x := normal(n, 2)), x) for n in SIZES)


def test_a_caught_error_in_pythons_arithmetic_is_for_that_number_alone():
    def scaled(x, rate):
        try:
            return x * (1 / rate)
        except ZeroDivisionError:
            return x

    check_calls(scaled, *((normal(3), rate) for rate in (0.0, 2.0, 0.0, 4.0)))


def test_other_layouts_and_dtypes():
    def function(x):
        flat = x.ravel()
        flat[0] = 7
        return flat * 2

    def story(wrap):
        wrapped = wrap(function)
        for x in (
            normal(3, 4),
            normal(5, 4),
            normal(6, 8)[:, ::2],
            normal(4, 7).T,
            np.ones((8, 4)),
        ):
            yield wrapped(x), x

    check_twins(story)


def test_a_loop_over_one_axis_leaves_the_other_general():
    def recurrent(xs):
        h = np.zeros((xs.shape[1], 8), xs.dtype)
        for x in xs:
            h = np.tanh(x + h @ WEIGHTS)
        return h

    assert check_calls(recurrent, *((normal(2 + n % 2, n, 8),) for n in range(4, 14))) <= 4


def test_a_cache_that_grows_and_one_that_fills():
    class Cache:
        def __init__(self):
            self.keys, self.room, self.used = normal(2, 8), np.zeros((60, 8), "float32"), 0

        def grow(self, x):
            self.keys = np.concatenate([self.keys, x])
            return nn.softmax(x @ self.keys.T) @ self.keys

        def fill(self, x):
            self.room[self.used : self.used + len(x)] = x
            self.used += len(x)

    def story(wrap):
        cache = Cache()
        grow, fill = wrap(cache.grow), wrap(cache.fill)
        for step in range(12):
            yield grow(normal(1, 8, seed=step)), fill(normal(2 + step % 2, 8, seed=step)), cache

    assert check_twins(story) == [2, 2]


def test_a_size_that_does_not_fit_gives_the_error_of_a_first_call():
    jitted = gvo.jit(heads)
    pairs = gvo.jit(lambda x: x.reshape(-1, 2).sum(1) / (8 / (len(x) - 10)))
    for n in (4, 6, 8):
        jitted(normal(n, 8)), pairs(normal(n))
    with pytest.raises(AssertionError, match="too long"):
        jitted(normal(41, 8))
    with pytest.raises(gvo.Error, match="test_changing_sizes.py"):
        pairs(normal(7))
    with pytest.raises(ZeroDivisionError):
        pairs(normal(10))
    assert_close(pairs(np.ones(12, "float32")), np.full(6, 0.5, "float32"))


def test_a_size_that_keeps_coming_gets_a_trace_of_its_own():
    jitted = gvo.jit(GENERAL["mean"])
    for n in (3, 5, *[7] * 200, 9, 7):
        assert_close(jitted(x := normal(n, 8)), GENERAL["mean"](x), 4)
    assert jitted.compilations == 3
