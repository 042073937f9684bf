"""Seeded random programs with views, writes and special values, checked at every step."""

import os
import random

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.ir.verify import verify
from tests.passes.trials import UNFUSED, outcome, special
from tests.support import assert_close, assert_same_bits, normal

PROGRAMS = int(os.environ.get("GRAPHVIZ_OPT_RANDOM_PROGRAMS", 45))
# Every array is 4 x 4, so that any operand fits anywhere.
VALUES = """
    {a} * 1; 1 * {a}; {a} / 1; {a} + 0; {a} - 0; 0 - {a}; {a} * 0; {a} * np.ones_like({b})
    {a} + {b}; {a} + {a}; {a} - {b}; {a} * {b}; {a} + 1; 1 - {a}; {a} * 2; {a} * 1.5; {a} * ROW
    {a} / 4; {a} / 3; -{a}; -{a} + {b}; abs({a}); np.power({a}, 2); {a}.copy(); {a}.max(axis=())
    np.zeros_like({a}); np.ones_like({a}); np.full_like({a}, -0.0); {a}[0] * np.ones_like({b})
    {a}.T; {a}[::-1]; {a}[:, ::-1].T; {a}.reshape(2, 8).reshape(4, 4); {a}[None][0]
    {a}.reshape(4, 4); {a}.T.T; np.concatenate(np.split({a}, 2)); np.concatenate([{a}])
    {a}.astype("float64").astype({a}.dtype); np.where({a} > 0, {a}, {a} * 0.5)
    np.where({a} > 0, {a}, 0); np.where({a} <= 0, 0, {a}); {a} * {b} + {a} * 2
"""
# Exact, but they would magnify a difference in rounding.
SINGULAR = "1 / {a}; {a} / {b}; 0 / {a}; 1 / np.sqrt({a}); np.floor({a} / 3); np.sign({a})"
# Their last bits depend on the layout in memory.
SUMS = """
    {a} @ W; {a}.T @ W + ROW; np.maximum({a} @ {b} + 1, 0); ({a} @ W) * ROW; np.tanh({a})
    {a} - {a}.mean(1, keepdims=True); 1 / (1 + np.exp(-{a}))
    (e := np.exp({a} - {a}.max(1, keepdims=True))) / e.sum(1, keepdims=True)
"""
WRITES = """
    {a} += 1; {a} *= 2; {a} += {b}; {a} /= 4; {a} *= 1; {a}[0] = 3; {a}[...] = {b}
    {a}.T[1] += {b}[2]; {a}.reshape(-1)[5] = 7
"""


def choices(*texts):
    return [part.strip() for part in ";".join(texts).replace("\n", ";").split(";") if part.strip()]


def random_program(seed, templates, dtype):
    """The function, and its source for the message of a failure."""
    rng = random.Random(seed)
    names, lines, writes = ["x", "y"], [], rng.choice([0, 0.15, 0.35])
    favourites = rng.sample(templates, 6)  # repeats make duplicates, and pairs that cancel
    for _ in range(rng.randint(4, 14)):
        operands = {"a": rng.choice(names[-3:] * 2 + names), "b": rng.choice(names)}
        if rng.random() < writes:
            lines.append(rng.choice(choices(WRITES)).format(**operands))
        else:
            names.append(f"v{len(lines)}")
            lines.append(f"{names[-1]} = {rng.choice(favourites).format(**operands)}")
    returned = dict.fromkeys([names[-1], *rng.sample(names, 2)])
    source = "\n    ".join(["def program(x, y):", *lines, f"return {', '.join(returned)},"])
    scope = {"np": np, "W": normal(4, 4, dtype=dtype) / 2, "ROW": normal(4, dtype=dtype)}
    exec(source, scope)
    return scope["program"], source


def check_every_step(program, source, args, level, compare):
    try:
        graph = gvo.trace(program, *args)
    except gvo.Error:  # a write through a reshape that may or may not be a view
        return 0
    result, expected = gvo.optimize(graph, level), outcome(program, args)
    for step, editor in zip(["tracing", *result.steps], result.replay(), strict=True):
        verify(editor.graph())
        try:
            actual = outcome(gvo.compile(editor.graph(), "eager"), args)
            for got, wanted in zip(actual, expected, strict=True):
                compare(got, wanted)
        except (AssertionError, gvo.Error, ValueError) as error:
            pytest.fail(f"{step}\n{source}\n{editor.graph()}\n{error}")
    return len(result.steps)


def test_exact_keeps_every_bit_at_every_step():
    steps = 0
    for seed in range(PROGRAMS):
        dtype = ("float16", "float32", "float64")[seed % 3]
        args = [np.random.default_rng([seed, i]).choice(special(dtype), (4, 4)) for i in (0, 1)]
        program, source = random_program(seed, choices(VALUES, SINGULAR), dtype)
        steps += check_every_step(program, source, args, "exact", assert_same_bits)
    assert steps > 3 * PROGRAMS


@pytest.mark.parametrize("level", ["default", "aggressive"])
def test_other_levels_stay_close_at_every_step(level):
    def close(got, wanted):
        assert_close(got, wanted, scale=1e4)

    steps = 0
    for seed in range(PROGRAMS):
        args = [normal(4, 4, dtype="float64", seed=2 * seed + i) for i in (0, 1)]
        if level == "default" and seed % 2:
            args[0][0] = np.inf, -np.inf, np.nan, -0.0
        program, source = random_program(f"{level}{seed}", choices(VALUES, SUMS, SUMS), "float64")
        steps += check_every_step(program, source, args, level, close)
    assert steps > 3 * PROGRAMS


def random_layer(rng, x):
    """One more step of a small network, with a constant that broadcasts in some way."""

    def constant(*shape):
        return normal(*shape, dtype="float64", seed=rng.randrange(99))

    size = x.shape[-1] if x.ndim else 0
    fitting = [n if rng.random() < 0.5 else 1 for n in x.shape[rng.randint(0, x.ndim) :]]
    c = constant(*[1] * (rng.random() < 0.1), *fitting)
    steps = [lambda: x * c, lambda: c * x, lambda: x + c, lambda: x - c, lambda: c - x] * 2
    steps += [lambda: x / 3, lambda: x.T, lambda: x[None], lambda: np.maximum(x, 0)]
    if size:
        steps += [
            lambda: x @ constant(size, size),
            lambda: x @ constant(size, 1),
            lambda: x @ constant(2, size, 3) if x.ndim < 3 else x @ constant(size),
            lambda: x.reshape(-1, size),
        ]
    if x.ndim > 1:
        rows = x.shape[-2]
        steps += [
            lambda: constant(rows, rows) @ x,
            lambda: x @ (x @ constant(size, size)).mT,
            lambda: gvo.nn.fused_matmul(x, constant(3, size), False, True, constant(3)),
            lambda: gvo.nn.fused_matmul(x, constant(rows, 3), True, False, constant(size, 1)),
        ]
    return rng.choice(steps)()


def test_scales_and_shifts_fold_correctly_whatever_they_broadcast_over():
    rules = set()
    for seed in range(3 * PROGRAMS):

        def network(x, seed=seed):
            rng = random.Random(seed)
            for _ in range(6):
                x = random_layer(rng, x)
            return x

        x = normal(*[(3,), (3, 3), (2, 3), (3, 3, 3)][seed % 4], dtype="float64")
        result = gvo.optimize(gvo.trace(network, x), passes=UNFUSED)
        verify(result.graph)
        assert_close(gvo.compile(result.graph, "eager")(x), network(x), scale=1e3)
        rules.update(step.rule for step in result.steps)
    assert {"fold_scale", "fold_input_scale", "fold_shift", "merge_scales_and_shifts"} <= rules
