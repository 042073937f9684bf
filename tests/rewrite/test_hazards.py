"""A rule that has never heard of in-place writes is kept safe by the engine."""

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir.verify import verify
from graphviz_opt.rewrite import rule
from tests.rewrite.programs import random_program
from tests.support import assert_same_bits, normal


def twice(op):
    def cancel(node):
        (x,) = node.inputs
        is_pair = x.op is op and x.attrs == node.attrs
        return x.inputs[0] if is_pair else None

    return rule(op, pass_name="naive")(cancel)


@rule(ops.Mul, pass_name="naive")
def by_constant(node):
    x, c = node.inputs
    return x if c == 1 else x + x if c == 2 else None


@rule(ops.Snapshot, pass_name="naive")
def no_copy(node):
    return node.inputs[0]


@rule(ops.Abs, pass_name="naive")
def abs_of_negation(node):
    (x,) = node.inputs
    return abs(x.inputs[0]) if x.op is ops.Neg else None


@rule(ops.FullLike, pass_name="naive")
def as_constant(node):
    return node.fill


NAIVE = [twice(ops.Neg), twice(ops.Transpose), by_constant, no_copy, abs_of_negation, as_constant]


def optimized_like_numpy(program):
    def outcome(function):
        x, y = normal(3, 3), normal(3, 3, seed=1)
        return [*function(x, y), x, y]

    result = gvo.optimize(gvo.trace(program, normal(3, 3), normal(3, 3)), passes=[], rules=NAIVE)
    verify(result.graph)
    compiled = gvo.compile(result.graph, "eager")
    for _ in range(2):
        for got, wanted in zip(outcome(compiled), outcome(program), strict=True):
            assert_same_bits(got, wanted)
    return result


def operand_written_between(x, y):
    a = -x
    x += 1
    return (abs(a),)


def intermediate_written_between(x, y):
    a = -x
    a.T[...] = y
    return (abs(a),)


def source_written_later(x, y):
    a = x * 1
    x += 1
    return (a + x,)


def result_written_later(x, y):
    a = x.copy()
    a += 1
    return (a,)


def constant_written_later(x, y):
    a = np.ones_like(x)
    a += x
    return (a,)


@pytest.mark.parametrize(
    "program",
    [operand_written_between, source_written_later, result_written_later, constant_written_later],
)
def test_the_engine_refuses_and_names_the_writer(program):
    result = optimized_like_numpy(program)
    assert result.steps == []
    (refusal,) = result.refusals
    assert "assign" in refusal.reason


def test_a_write_through_a_view_of_an_intermediate_counts():
    assert optimized_like_numpy(intermediate_written_between).steps == []


def test_a_write_to_something_else_is_no_obstacle():
    def program(x, y):
        a = x * 1
        y += 1
        return (a + y,)

    assert [step.rule for step in optimized_like_numpy(program).steps] == ["by_constant"]


def test_a_write_that_the_caller_sees_is_never_dropped():
    def skip(checked):
        return rule(ops.Assign)(lambda node: node.rewrite(node.inputs[1], writes_checked=checked))

    graph = gvo.trace(source_written_later, normal(2), normal(2))
    (refusal,) = gvo.optimize(graph, passes=[], rules=[skip(False)]).refusals
    assert "in place" in refusal.reason
    with pytest.raises(gvo.Error, match="would drop the write"):
        gvo.optimize(graph, passes=[], rules=[skip(True)])


def test_random_programs_with_views_and_writes_keep_their_meaning():
    results = [optimized_like_numpy(random_program(seed, writes=0.3)) for seed in range(150)]
    assert sum(len(result.steps) for result in results) > 50
    assert sum(len(result.refusals) for result in results) > 50
