import numpy as np
import pytest

import graphviz_opt as gvo
from tests.passes.trials import refusal_of, same_bits
from tests.support import normal, ops_of


def source_is_written(x, z):
    y = x * 1
    x += 1
    return y + x


def another_is_written(x, z):
    y = x * 1
    z += 1
    return y + x


def copy_is_written(x, z):
    y = x * 1
    y[0] += 1
    return y


def view_of_source_is_written(x, z):
    y = x * 1
    x.T[1] = 0
    return y[::-1]


def copy_of_a_constant_is_written(x, z):
    y = np.ones_like(x) * 1
    y[0] += x[0]
    return y


def temporary_is_read_after_its_copy_is_written(x, z):
    t = x + z
    y = t.copy()
    y[0] = 5
    return y + t


def written_after_the_last_read(x, z):
    total = x * 1 + z
    x += 1
    return total


def temporary_is_dead(x, z):
    y = (x + z).copy()
    y[0] = 5
    return y


def reshape_would_stop_being_a_view(x, z):
    y = (x.T + 1).copy()
    y.reshape(-1)[1] = 5
    return y


@pytest.mark.parametrize(
    "function",
    [
        source_is_written,
        copy_is_written,
        view_of_source_is_written,
        temporary_is_read_after_its_copy_is_written,
        reshape_would_stop_being_a_view,
    ],
)
def test_the_copy_stays_and_the_writer_is_named(function):
    result = same_bits(function, normal(2, 3), normal(2, 3, seed=1))
    assert "Snapshot" in ops_of(result.graph)
    assert refusal_of(result, "elide_copy").reason.startswith("assign overwrites")


@pytest.mark.parametrize(
    "function", [another_is_written, written_after_the_last_read, temporary_is_dead]
)
def test_the_copy_goes(function):
    result = same_bits(function, normal(2, 3), normal(2, 3, seed=1))
    assert "Snapshot" not in ops_of(result.graph)
    assert "elide_copy" in [step.rule for step in result.steps]


def test_a_constant_is_never_written():
    result = same_bits(copy_of_a_constant_is_written, normal(2, 3), normal(2, 3))
    program, x = gvo.compile(result.graph, "eager"), normal(2, 3)
    np.testing.assert_array_equal(program(x, x).copy(), program(x, x))


def test_a_write_to_a_temporary_goes_unless_a_view_sees_it():
    def update(x, keep_view):
        y = x * 2
        view = y[0]
        y += 1
        return view if keep_view else y

    x = normal(2, 3)
    assert "Assign" not in ops_of(same_bits(lambda x: update(x, False), x).graph)
    assert "Assign" in ops_of(same_bits(lambda x: update(x, True), x).graph)


def test_a_run_of_writes_goes_in_one_step_up_to_one_that_is_seen():
    def accumulate(x):
        total = x * 2
        for _ in range(4):
            total += np.sin(total)
        view = total.T
        total += 1
        return view

    result = same_bits(accumulate, normal(2, 3), passes=["copy_elision"])
    assert len(result.steps) == 1 and ops_of(result.graph).count("Assign") == 1


def test_forcing_identity_gives_the_wrong_answer():
    x = np.float32([1, 2])
    graph = gvo.trace(source_is_written, x, x.copy())
    forced = gvo.optimize(graph, passes=["neutral_elements", "force_identity"]).graph
    assert gvo.compile(forced, "eager")(x.copy(), x.copy()).tolist() == [4, 6]
    assert source_is_written(x, x).tolist() == [3, 5]
