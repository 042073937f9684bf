"""Any legal transforms give NumPy's result, on the interpreter, the CPU and the GPU."""

import contextlib
import random

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.loops.interpret import interpret
from tests.backends.cuda.differential import whole_numbers
from tests.backends.cuda.emulator.install import emulated_gpu


def centred(x, scale):
    shifted = (x - x.max(-1, keepdims=True)) * scale
    return shifted - shifted.sum(-1, keepdims=True), shifted.min(-1)


def update(w, step, row):
    w -= step * abs(row)


# Each is one kernel, and exact on whole numbers. It gets its sizes, and says its arguments' shapes.
PROGRAMS = [
    (lambda a, b, c: np.maximum(a @ b + c, 0), lambda m, n: [(m, 23), (23, n), (n,)]),
    (lambda a, b: a @ b.mT, lambda m, n: [(2, m, 17), (2, n, 17)]),
    (centred, lambda m, n: [(m, n), (m, 1)]),
    (lambda x, y: (x.T * y).sum(1), lambda m, n: [(n, m), (n,)]),
    (lambda x, y: x[::-1, ::2] * y.T > x[0, 0], lambda m, n: [(m, 2 * n), (n, m)]),
    (update, lambda m, n: [(m, n), (m, n), (m, 1)]),
]


def random_step(loops, pick, device):
    variables = list(loops.nest.extents)
    one, array = pick.choice(variables), pick.choice(loops.nest.parameters).name
    outer = [loop.variable for loop in loops.nest.outer_loops] or variables
    on_gpu = [
        lambda: loops.bind(one, to=pick.choice(["thread.x", "thread.y"])),
        lambda: loops.split(one, pick.choice([2, 8, 32])).bind(f"{one}1", to="thread.x"),
        lambda: loops.bind(outer[0], to="block"),
        lambda: loops.cache(array, at=one, shared=True),
    ]
    anywhere = [
        *[lambda: loops.split(one, *pick.choices([1, 2, 3, 4, 8], k=pick.choice([1, 1, 2])))] * 2,
        *[lambda: loops.reorder(*pick.sample(variables, min(len(variables), 3)))] * 3,
        *[lambda: loops.vectorize(one)] * 2,
        lambda: loops.unroll(one, inside=pick.choice([None, *variables[:3]])),
        lambda: loops.parallelize(*outer[: pick.choice([1, 2])]),
        lambda: loops.split_reduction(one),
        lambda: loops.cache(array, at=one),
        lambda: loops.prefetch(pick.choice("ijk"), 2),
        loops.hoist,
        loops.keep,
    ]
    return pick.choice(anywhere + on_gpu * 2 * (device == "cuda"))()


def check_random_schedule(seed, device):
    pick = random.Random(seed)
    function, shapes = PROGRAMS[seed % len(PROGRAMS)]
    sizes = pick.choice([5, 8, 13]), pick.choice([7, 16, 35])
    dtype = pick.choice(["float32", "float64"])
    arrays = [whole_numbers(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes(*sizes))]
    graph = gvo.optimize(gvo.trace(function, *arrays)).graph
    (kernel,) = gvo.kernels(graph, device)
    loops = pick.choice([kernel.plain, kernel.plain, *[s.loops for s in kernel.steps[-1:]]])
    for _ in range(pick.randrange(4, 16)):
        with contextlib.suppress(gvo.Error):
            loops = random_step(loops, pick, device)
    given = {node.name: array for node, array in zip(graph.inputs, arrays, strict=True)}
    memory = kernel.memory((), given)
    interpret(loops.nest, memory.views(kernel.launch.arguments))
    interpreted = [memory.tensor(buffer) for buffer in kernel.launch.written]
    compiled = loops.run(**given)
    expected = function(*arrays)
    expected = [arrays[0]] if expected is None else expected
    for results in (interpreted, compiled):
        listed = [list(x) if isinstance(x, tuple | list) else [x] for x in (results, expected)]
        for got, wanted in zip(*(sorted(x, key=np.size) for x in listed), strict=True):
            np.testing.assert_array_equal(got, wanted, f"{loops.steps}\n{loops}")
    return len(loops.steps)


@pytest.mark.parametrize("first", [0, 30, 60, 90])
def test_on_the_cpu(first):
    assert sum(check_random_schedule(seed, "cpu") for seed in range(first, first + 30)) > 120


@pytest.mark.parametrize("first", [0, 18])
def test_on_the_emulated_gpu(first):
    with emulated_gpu(with_nvrtc=False):
        assert sum(check_random_schedule(seed, "cuda") for seed in range(first, first + 18)) > 70


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


SHAPED = [
    (lambda a, b, c: np.tanh(a @ b / 99 + c), "mk kn n"),
    (lambda a, b: a @ b.T, "mk nk"),
    (lambda a, b, c: np.maximum(a.mT @ b + c, 0), "2km kn mn"),
    (lambda a: a @ np.ones((a.shape[1], 37), a.dtype).cumsum(1), "mk"),
    (lambda x: softmax(x, 1), "mn"),
    (lambda x: softmax(x, 0), "mn"),
    (lambda x, y: x.sum(1) + y.max(1), "mn mk"),
    (lambda x, y: x.T * 2 + y, "nm mn"),
    (lambda x, y: (x - x.mean((0, 2), keepdims=True)) * y, "mkn n"),
]


def check_random_sizes(seed, device):
    pick = random.Random(seed)
    function, shapes = SHAPED[seed % len(SHAPED)]
    choices = [1, 2, 3, 5, 7, 8, 13, 16, 31, 64, 65, 100, 257, 600, 4097, 9000, 20001]
    sizes = {}
    while not 0 < np.prod([*sizes.values()] or 0) < 2 ** (22 if device == "cpu" else 18):
        sizes = {letter: pick.choice(choices) for letter in "mkn"}
    dtype = pick.choice(["float32", "float64"])
    arrays = [
        whole_numbers(*(sizes.get(letter, 2) for letter in shape), dtype=dtype, seed=number)
        for number, shape in enumerate(shapes.split())
    ]
    actual = gvo.jit(function, device=device)(*arrays)
    np.testing.assert_allclose(actual, function(*arrays), 1e-3, 1e-4, err_msg=str(sizes))


@pytest.mark.parametrize(("device", "count"), [("cpu", 90), ("cuda", 27)])
def test_our_own_schedules_on_random_sizes(device, count):
    with emulated_gpu():
        for seed in range(count):
            check_random_sizes(seed, device)
