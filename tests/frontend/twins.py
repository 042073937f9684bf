"""Runs one program twice from the same start, plainly and under `jit`, and compares all it did."""

import collections
import contextlib
import io
import random
import types

import numpy as np

import graphviz_opt as gvo
from tests.support import assert_close


def frozen(value, seen=()):
    """A deep copy as plain nested tuples, with each type, so that a stand-in cannot pass."""
    kind = type(value)
    if any(value is other for other in seen):
        return "cycle"
    inner = lambda item: frozen(item, (*seen, value))  # noqa: E731
    if isinstance(value, np.random.Generator):
        return inner(value.bit_generator.state)
    if isinstance(value, np.random.RandomState | random.Random):
        return inner(value.getstate() if isinstance(value, random.Random) else value.get_state())
    if issubclass(kind, np.ndarray | np.generic | float):
        return kind.__name__, np.array(value)
    if issubclass(kind, dict):
        return kind.__name__, *((inner(key), inner(item)) for key, item in value.items())
    if issubclass(kind, list | tuple | collections.deque):
        return kind.__name__, *map(inner, value)
    if isinstance(value, types.FunctionType | types.MethodType | type | types.ModuleType):
        return kind.__name__, value.__name__
    if hasattr(value, "__dict__"):
        return kind.__name__, inner(vars(value))
    if hasattr(kind, "__slots__"):
        return kind.__name__, *(inner(getattr(value, name)) for name in kind.__slots__)
    return kind.__name__, repr(value)


def assert_alike(actual, expected, scale=100):
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        assert len(actual) == len(expected), (actual, expected)
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair, scale)
    elif isinstance(expected, np.ndarray):
        assert_close(actual, expected, scale)
    else:
        assert actual == expected


def global_streams():
    return np.random.get_state(), random.getstate()


def check_twins(story):
    """`story(wrap)` yields what it sees as it goes. Returns the compilations of each function."""
    wrapped = []

    def jit(function):
        wrapped.append(gvo.jit(function))
        return wrapped[-1]

    def told(wrap):
        np.random.seed(1)
        random.seed(2)
        with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
            seen = tuple(map(frozen, story(wrap)))
        assert seen
        return seen, printed.getvalue(), frozen(global_streams())

    expected = told(lambda function: function)
    assert_alike(told(jit), expected)
    return [function.compilations for function in wrapped]


def check_calls(function, *calls):
    """Each call is a tuple of arguments, which are copied."""

    def story(wrap):
        call = wrap(function)
        for arguments in calls:
            own = [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments]
            yield call(*own), own

    return check_twins(story)[0]
