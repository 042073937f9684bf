"""What tracing cannot keep is an error that names the user's line and the remedy."""

import json
import time

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.frontend import recording
from tests.support import normal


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
        (lambda x: np.linalg.inv(x), "np.linalg.inv.*square"),
        (lambda x: np.fft.fft(x), "gives complex"),
        (lambda x: [1, 2, 3][x.argmax()], "np.array"),
        (lambda x: x * len(f"{x.sum():.2f}"), "text of a traced value"),
        (lambda x: print(str(x.argmax()).zfill(3)), "pads or inspects"),
        (lambda x: print(f"{x.sum():.2f}".replace(".", ",")), "text of a traced value"),
        (lambda x: json.dumps(float(x.sum())), "outside the function"),
        (lambda x: np.errstate(all="raise"), "np.isfinite"),
        (lambda x: {0.5: x}[x.sum()], "key"),
        (lambda x: x * time.time(), "only run once"),
        (lambda x: np.piecewise(x, [x < 0], [lambda y: -y]), "call your function"),
        (lambda x: x.reshape(2.0, 3), "integer"),
        (lambda x: x[1.5:], "integer"),
        (lambda x: np.einsum("ij,ij->", x, x.T), "both size"),
        (lambda x: x.__iadd__(x[None]), "does not fit"),
        (lambda x: x + np.ones(4), "do not broadcast"),
        (lambda x: x @ x, "cannot multiply"),
        (lambda x: x.reshape(4), "cannot reshape"),
        (lambda x: x[2], "out of range"),
        (lambda x: x.sum(5), "axis 5"),
        (lambda x: x * 1j, "complex"),
        (lambda x: x.astype("uint8") + 300, "300"),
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


def test_a_refusal_is_not_hidden_by_the_users_except():
    def guarded(x):
        try:
            return x if x.sum() > 0 else -x
        except Exception:
            return np.zeros(2)

    with pytest.raises(gvo.Error, match=r"test_errors.py:.*np\.where"):
        gvo.jit(guarded)(normal(2))


def relax(x, sweeps):
    for _ in range(sweeps):
        for i in range(1, len(x)):
            x[i] += x[i - 1]


def test_a_long_loop_is_named_early_and_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(recording, "MANY_NODES", 100)
    monkeypatch.setattr(recording, "MOST_NODES", 1000)
    line = rf"test_errors.py:{relax.__code__.co_firstlineno + 1} \(`for _ in range"
    with pytest.warns(UserWarning, match=f"{line}.*over 100 nodes"):
        gvo.trace(relax, normal(10), 3)
    with pytest.warns(UserWarning), pytest.raises(gvo.Error, match=f"{line}.*1,000 nodes"):
        gvo.jit(relax)(x := np.ones(10), 10**9)
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gvo.trace(np.exp, np.ones(2, complex)), "complex128"),
        (lambda: gvo.trace(lambda x, y: x, normal(2)), "missing"),
        (lambda: gvo.trace("model.onnx"), "takes a function"),
        (lambda: gvo.Spec((2, -1)), "not a dimension"),
        (lambda: gvo.Spec((2,), "flaot32"), "not a dtype"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(gvo.Error, match=cause):
        call()
