"""Seeded random programs, optimized and fused, against NumPy."""

import os
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import graphviz_opt as gvo
from graphviz_opt.ir.verify import verify
from tests.frontend.twins import check_twins

SIZES = [1, 2, 3, 5, 8, 17, 33, 70]
# Small whole numbers and halves make every sum exact, so results must be equal, not just close.
STATEMENTS = [
    "a + b",
    "a - b * 2",
    "np.maximum(a, b) / 2",
    "np.where(a > b, a, -1)",
    "a * 1",
    "a + 0",
    "abs(a) + np.zeros_like(b)",
    "np.clip(a, -2, 2) * np.sign(b)",
    "np.floor(np.clip(a, -9, 9))",
    "a.astype('float32').astype(a.dtype)",
    "a.sum(axis, keepdims=keep)",
    "a.max(axis, keepdims=keep)",
    "a - a.min(axis, keepdims=True)",
    "a - a.max(-1, keepdims=True)",
    "(a > 0).sum() + a",
    "a.sum((0, -1))",
    "a.T",
    "a.swapaxes(axis, 0)",
    "a[..., ::-1]",
    "a[::2]",
    "a[..., 1:] - a[..., :-1]",
    "a[-1]",
    "a[..., None]",
    "a.reshape(-1)",
    "a.reshape(a.shape[0], -1)",
    "np.array_split(a, 2, axis)[keep]",
    "np.concatenate([a, a + 1], axis)",
    "np.sign(a) @ np.sign(b).swapaxes(-1, -2)",
    "np.maximum(np.sign(a).mT @ np.sign(a) + a.shape[-1], 0)",
    "a.copy()",
    "a += b",
    "a *= -1",
    "a[...] = b",
    "a[..., :1] -= 1",
]


def run_statement(statement, a, b, axis, keep):
    names = {"np": np, "a": a, "b": b, "axis": axis % max(a.ndim, 1), "keep": keep}
    if statement.startswith(("a +=", "a *=", "a[...] =", "a[..., :1] -=")):
        exec(statement, names)
        return names["a"]
    return eval(statement, names)


def laid_out(array, layout):
    if layout == "transposed":
        return np.array(array, order="F")
    return np.repeat(array, 2, -1)[..., ::-2][..., ::-1] if layout == "strided" else array.copy()


@settings(
    max_examples=int(os.environ.get("RANDOM_PROGRAMS", 120)),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=True))
def test_random_programs(random):
    shape = [random.choice(SIZES) for _ in range(random.randint(1, 3))]
    shapes = [
        shape,
        shape,
        [random.choice([1, size]) for size in shape][random.randint(0, len(shape) - 1) :],
    ]
    generator, dtype = (
        np.random.default_rng(random.getrandbits(32)),
        random.choice(["f4", "f8", "i4"]),
    )
    values = [generator.integers(-3, 4, item).astype(dtype) for item in shapes]
    layouts = [random.choice(["plain", "plain", "transposed", "strided"]) for _ in shapes]

    def arguments():
        return list(map(laid_out, values, layouts))

    steps = []

    def program(*pool):
        pool = list(pool)
        for statement, a, b, axis, keep in steps:
            pool.append(run_statement(statement, pool[a], pool[b], axis, keep))
        return pool

    for _ in range(random.randint(3, 16)):
        count = 3 + len(steps)
        first = random.choice([count - 1, random.randrange(count)])
        steps.append(
            (
                random.choice(STATEMENTS),
                first,
                random.randrange(count),
                random.randrange(3),
                random.random() < 0.5,
            )
        )
        try:
            pool = program(*arguments())
            usable = all(0 < x.size < 400_000 and np.abs(x).sum() < 2**17 for x in pool[3:])
        except (ValueError, IndexError, TypeError, AttributeError, MemoryError):
            usable = False
        if not usable:
            steps.pop()
    returned = [2 + len(steps), *random.sample(range(3 + len(steps)), 2)]

    def function(x, y, z):
        pool = program(x, y, z)
        return [pool[index] for index in returned]

    try:
        graph = gvo.trace(function, *arguments())
    except gvo.Error as error:
        assume("depends on its layout" not in str(error))
        raise
    expected_arguments = arguments()
    expected = [*function(*expected_arguments), *expected_arguments]
    optimized = gvo.optimize(graph, random.choice(["exact", "default", "aggressive"])).graph
    verify(optimized)
    for mode in ("eager", "fused"):
        own = arguments()
        for actual, wanted in zip(
            [*gvo.compile(optimized, mode)(*own), *own], expected, strict=True
        ):
            np.testing.assert_array_equal(
                actual, wanted, strict=True, err_msg=f"{mode} {steps}\n{optimized}"
            )


# What a method may do with its state, where `a` and `b` name attributes, and what its caller may.
STEPS = [
    "self.{a} = self.{b} + x",
    "self.{a} = np.clip(self.{a} * self.scale - self.{b}, -9, 9)",
    "self.{a} += x",
    "self.{a}[self.count % 3] = self.{b}[0] + self.count",
    "self.{a}[self.{b} > 0] = 1",
    "self.{a}, self.{b} = self.{b}, self.{a}",
    "self.{a} = self.{b}",
    "self.{a} = x",
    "self.{a} = np.zeros(x.shape); self.{a}[1:] = self.{b}[:2]",
    "self.{a} -= np.random.randint(3, size=x.shape)",
    "x = x + self.{a} if self.flag else x - self.generator.integers(5)",
    "x = self.{a}",
    "x *= -1",
    "self.count += 1",
    "self.scale = -self.scale",
    "self.flag = not self.flag",
    "self.history.append(self.{a}.sum())",
    "self.history.append(self.{a})",
    "self.table[self.count % 2] = x + self.table.get(0, 1)",
    "print(self.count, self.{a}[0])",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_PROGRAMS", 120)) // 3))
def test_random_methods_whose_state_changes_between_calls(seed):
    random = Random(seed)

    def made_of(count):
        names = [{key: random.choice("uvw") for key in "ab"} for _ in range(count)]
        lines = [random.choice(STEPS).format(**chosen) for chosen in names]
        source = "\n    ".join(["def step(self, x):", *lines, "return x * 1, self.u"])
        exec(source, scope := {"np": np})
        print(source)
        return scope["step"]

    method, between = made_of(random.randint(2, 9)), [made_of(2) for _ in range(5)]

    def story(wrap):
        arrays = {name: np.random.randint(-3, 4, (3, 5)).astype(float) for name in "uvw"}
        model = SimpleNamespace(**arrays, count=0, scale=2.0, flag=True, history=[], table={})
        model.generator, step = np.random.default_rng(seed), wrap(method)
        for change in between:
            x = np.random.randint(-3, 4, (3, 5)).astype(float)
            yield step(model, x), x, model
            change(model, x.copy())

    check_twins(story)
