"""Seeded random programs, optimized and fused, against NumPy."""

import os

import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import graphviz_opt as gvo
from graphviz_opt.ir.verify import verify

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
