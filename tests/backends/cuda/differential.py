"""Compares many small functions with NumPy as one program, which is compiled once."""

import copy

import numpy as np

import graphviz_opt as gvo
from tests.support import assert_same_bits


def whole_numbers(*shape, dtype="float32", seed=0):
    """Their sums are exact in any order, so a single element lost or repeated shows."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def check_cases(cases, compare=assert_same_bits, modes=("fused",), level="exact"):
    """Each case is a function and its arguments, and is compared in what it returns and writes."""
    functions, arguments = [case[0] for case in cases], [list(case[1:]) for case in cases]

    def program(arguments):
        return [function(*own) for function, own in zip(functions, arguments, strict=True)]

    written = copy.deepcopy(arguments)
    with np.errstate(all="ignore"):
        expected = program(written)
    graph = gvo.optimize(gvo.trace(program, arguments), level).graph
    for mode in modes:
        own = copy.deepcopy(arguments)
        actual = gvo.compile(graph, mode, "cuda")(own)
        for index in range(len(cases)):
            got, wanted = _listed(actual[index]), _listed(expected[index])
            for pair in zip([*got, *own[index]], [*wanted, *written[index]], strict=True):
                try:
                    compare(*pair)
                except AssertionError as error:
                    error.add_note(f"in case {index}, {mode}")
                    raise
    return graph


def _listed(result):
    return [] if result is None else list(result) if isinstance(result, tuple | list) else [result]
