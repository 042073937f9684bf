"""What tracing cannot keep is an error that names the user's line and the remedy."""

import copy
import math

import numpy as np
import pytest
import scipy.special

import graphviz_opt as gvo
from tests.support import normal

TABLE = normal(9)


def accumulate(x):
    total = np.zeros(x.shape)
    total += x


def store_into_concrete(x):
    out = np.zeros(x.shape)
    out[0] = x[0]


def store_element(x):
    out = np.zeros(3)
    out[0] = x.sum()


def write_to_uncertain_reshape(x):
    doubled = x.T * 2
    flat = doubled.reshape(-1)
    flat += 1


def write_to_picked_row(x):
    row = x[x[0].argmax() % 2]
    row += 1


def write_to_broadcast(x):
    np.broadcast_to(x, (2, 2, 3))[0] = 1


def integer_result_into_float(x):
    whole = x.astype(int)
    whole += 0.5


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x: x if x.sum() > 0 else -x, "np.where"),
        (lambda x: np.asarray(x), "np.asarray"),
        (lambda x: np.array([x, x]), "np.stack"),
        (lambda x: float(x.sum()), "Python number"),
        (lambda x: x.sum().item(), "item"),
        (lambda x: math.sqrt(x.sum()), "np.sqrt"),
        (lambda x: TABLE[x.astype(int)], "as an argument"),
        (lambda x: TABLE[x.argmax()], "as an argument"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: x[x > 0].sum(), "mask's values"),
        (lambda x: x + x[x > 0], "mask's values"),
        (lambda x: len(x[x > 0]), "mask's values"),
        (lambda x: x.__setitem__(x < 0, x[x > 0]), "mask's values"),
        (lambda x: x.__setitem__(m := x > 0, x[m].__iadd__(x.ravel())), "mask's values"),
        (lambda x: x.__setitem__(m := x > 0, copy.copy(x[m])), "mask's values"),
        (lambda x: np.round(x > 0, 1), "bool"),
        (lambda x: np.round(x, 400), "400 decimals"),
        (lambda x: np.linalg.inv(x), "numpy.linalg.inv"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: x.reshape(2.0, 3), "integer"),
        (lambda x: x[1.5:], "integer"),
        (lambda x: np.einsum("ij,ij->", x, x.T), "both size"),
        (lambda x: x.__iadd__(x[None]), "does not fit"),
        (lambda x: scipy.special.softmax(x), "concrete array"),
        (lambda x: np.sum(x, initial=1), "initial"),
        (lambda x: x + np.ones(4), "do not broadcast"),
        (lambda x: x @ x, "cannot multiply"),
        (lambda x: x.reshape(4), "cannot reshape"),
        (lambda x: x[2], "out of range"),
        (lambda x: x.sum(5), "axis 5"),
        (lambda x: x * 1j, "complex"),
        (lambda x: x.astype("uint8") + 300, "300"),
        (accumulate, "np.zeros_like"),
        (store_into_concrete, "written into"),
        (store_element, "value"),
        (write_to_uncertain_reshape, "copy"),
        (write_to_picked_row, r"x\[i\] ="),
        (write_to_broadcast, "read-only"),
        (integer_result_into_float, "cannot be written"),
    ],
)
def test_untraceable(function, remedy):
    with pytest.raises(gvo.Error, match=remedy) as caught:
        gvo.trace(function, normal(2, 3))
    assert "test_errors.py:" in str(caught.value)


def test_a_tracer_does_not_outlive_its_trace():
    leaked = []
    gvo.trace(leaked.append, normal(2))
    with pytest.raises(gvo.Error, match="outlived"):
        leaked[0] + 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gvo.trace(np.exp, np.ones(2, complex)), "complex128"),
        (lambda: gvo.trace(lambda x, y: x, normal(2)), "missing"),
        (lambda: gvo.trace("model.onnx"), "takes a function"),
        (lambda: gvo.trace(lambda x: {x.dtype}, normal(2)), "not a set"),
        (lambda: gvo.Spec((2, -1)), "not a dimension"),
        (lambda: gvo.Spec((2,), "flaot32"), "not a dtype"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(gvo.Error, match=cause):
        call()
