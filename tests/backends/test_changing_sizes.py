"""One plan serves every size of the dimensions that change."""

import random

import numpy as np
import onnxruntime
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn
from graphviz_opt.ir import sizes
from graphviz_opt.run import executable
from graphviz_opt.targets.cpu import runner
from tests.backends.cuda.differential import whole_numbers
from tests.support import assert_close, normal, shared_data

W = normal(24, 70) / 5


def attention(q, k, v):
    return nn.softmax(q @ k.mT / 4) @ v


def update(w, x):
    w -= x / x.shape[0]


# A function and its arguments' shapes, in which a letter is a size that changes.
PROGRAMS = {
    "elementwise": (lambda x, y: np.tanh(x) * y[:, None] + 1, "n m", "n"),
    "flat": (lambda x: (x * 2).reshape(-1)[::-1] + 1, "n 3"),
    "transposed": (lambda x, y: x.T + y, "n m", "m n"),
    "rows": (lambda x: (nn.softmax(x), nn.layer_norm(x), x.mean(1), x.argmax(1)), "n m"),
    "columns": (lambda x: (x - x.mean(0), x.max(0), x.sum(), nn.softmax(x, 0)), "n m"),
    "short rows": (lambda x: x / np.sqrt((x * x).sum(1, keepdims=True) + 1), "n 3"),
    "dense": (lambda x: (nn.gelu(x @ W.copy() + 1), np.maximum(x @ W.copy(), 0)), "2 n 24"),
    "product": (lambda a, b: (a @ b, b.T @ a.T, a @ b[:, 0]), "n k", "k m"),
    "attention": (attention, "3 n 16", "3 m 16", "3 m 8"),
    "slices": (lambda x: (x[1:] - x[:-1], x[::2] * 2, x[-5:] + 1, x[3:20:3] + 0), "n 5"),
    "joined": (lambda x, y: np.concatenate([x, y * 2, x[:1]], 0).T + 1, "n 6", "m 6"),
    "mixed types": (lambda x: ((x > 0).sum(1), x.astype("f2") * 2, x.astype("i1").max(0)), "n m"),
    "update": (update, "n m", "n m"),
}


@pytest.fixture
def plans(monkeypatch):
    """The plans that are made."""
    made, make_plan = [], runner.make_plan
    monkeypatch.setattr(
        runner, "make_plan", lambda *a, **k: made.append(make_plan(*a, **k)) or made[-1]
    )
    return made


def compiled(name):
    function, *shapes = PROGRAMS[name]
    shapes = [[int(dim) if dim.isdigit() else dim for dim in text.split()] for text in shapes]
    program = gvo.compile(gvo.optimize(gvo.trace(function, *map(gvo.Spec, shapes))).graph)

    def check(order="C", **values):
        arrays = [
            np.asarray(whole_numbers(*(values.get(d, d) for d in shape), seed=seed), order=order)
            for seed, shape in enumerate(shapes)
        ]
        own = [array.copy(order="K") for array in arrays]
        results = program(*own), function(*arrays)
        actual, expected = (r if isinstance(r, tuple) else (r,) for r in results)
        for got, wanted in zip((*actual, *own), (*expected, *arrays), strict=True):
            if wanted is not None:
                assert_close(got, wanted)

    return check


@pytest.mark.parametrize("name", PROGRAMS)
def test_new_sizes_need_no_new_plan(name, plans):
    check, pick = compiled(name), random.Random(name)
    check(n=40, m=50, k=30)
    check(n=45, m=31, k=64)
    for _ in range(25):
        check(
            **{letter: pick.choice([24, 32, 64, 70, pick.randrange(21, 300)]) for letter in "nmk"}
        )
    assert len(plans) == 2 + (name == "columns")  # whose long sums go in parts


@pytest.mark.parametrize("name", PROGRAMS)
def test_any_size_and_layout_after_any_other(name):
    check, pick = compiled(name), random.Random(name)
    for _ in range(14):
        values = {letter: pick.choice([1, 2, 3, 4, 5, 7, 16, 17, 67]) for letter in "nmk"}
        check(pick.choice("CCCF"), **values)


def test_rows_that_outgrow_one_kernel_and_empty_ones():
    program = gvo.compile(gvo.trace(lambda x: (x * x).sum(1), gvo.Spec((3, "n"))))
    for n in (5, 9, 20000, 20480, 20481, 70001, 0, 6, 16384, 16385):
        x = whole_numbers(3, n)
        np.testing.assert_array_equal(program(x), (x * x).sum(1))


def test_a_size_that_keeps_coming_back_gets_its_own_kernels(plans):
    check = compiled("elementwise")
    check(n=3, m=4)
    for _ in range(executable._CALLS_WORTH_COMPILING + 1):
        check(n=9, m=7)
    assert [isinstance(plan.outputs[0].shape[0], sizes.Size) for plan in plans] == [0, 1, 0]


def test_a_decoder_with_a_growing_cache(plans):
    path = shared_data("zoo/llama_kv.onnx")
    reference = onnxruntime.InferenceSession(path)
    program = gvo.compile(gvo.optimize(gvo.load(path)).graph)
    feeds = dict(np.load(path.with_suffix(".npz")))
    caches = [name for name, array in feeds.items() if array.ndim == 4]
    for step in range(12):
        logits, *presents = program.run(feeds).values()
        assert_close(logits, reference.run(None, feeds)[0])
        batch, _, length, _ = presents[0].shape
        feeds |= dict(zip(caches, presents, strict=True))
        fresh = {
            "input_ids": np.full((batch, 1), step),
            "attention_mask": np.ones((batch, length + 1), "int64"),
            "position_ids": np.full((batch, 1), length),
        }
        feeds |= {name: array for name, array in fresh.items() if name in feeds}
    assert len(plans) <= 3


def test_sizes_compute_as_numbers_do():
    pick, a, b = random.Random(0), sizes.symbol("a"), sizes.symbol("b")
    formulas = [
        lambda a, b: (6 * a * b + 4 * b) // (3 * a + 2),
        lambda a, b: (a - 3 * b) // 4 + (5 * a + 7) % 3,
        lambda a, b: 100 // (a + 1) - (a * a) // (2 * b),
        lambda a, b: max(a, 9) - min(b, a) + abs(a - b) * bool(a - 1),
        lambda a, b: sizes.sliced(a, slice(b - 9, -2, 2))[1],
    ]
    for formula in formulas:
        for _ in range(20):
            with sizes.guarded_by(guards := sizes.Guards({x: pick.randint(1, 20) for x in "ab"})):
                size = formula(a, b)
            for values in [
                guards.example,
                *({x: pick.randint(1, 20) for x in "ab"} for _ in range(9)),
            ]:
                if all(eval(condition, {}, values) for condition in guards.conditions):
                    assert sizes.value_of(size, values) == formula(**values)
    for use in (int, float, np.float32, np.zeros, lambda size: size / 2):
        with pytest.raises((sizes.NotSymbolic, OverflowError, ValueError)):
            use(a)


def test_a_slice_is_pythons():
    bounds = [None, *range(-7, 8)]
    for size, step in [(0, 1), (1, -1), (5, 1), (5, 2), (5, -1), (6, -3)]:
        for part in (slice(start, stop, step) for start in bounds for stop in bounds):
            start, count, step = sizes.sliced(size, part)
            assert list(range(size)[part]) == [start + n * step for n in range(count)]


def test_rows_with_a_gap_between_them(plans):
    program = gvo.compile(gvo.trace(lambda x: x.sum(1), gvo.Spec((4, "n"))))
    for n in range(5, 20):
        x = whole_numbers(4, n)[:, 1:]
        assert_close(program(x), x.sum(1))
    assert len(plans) == 2
