import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.ir import Builder, Spec
from tests.passes.trials import (
    FLOATS,
    INTEGERS,
    agrees,
    build,
    optimized,
    producer,
    refusal_of,
    run,
    same_bits,
    special,
    spelt,
)
from tests.support import assert_same_bits, normal, ops_of

ALONE = ["neutral_elements"]
BOTH = ("finite", "signed_zeros")
# The function, the op that it becomes, and the permissions that floats need.
ROWS = {
    "x*1": (lambda x: x * 1, "Identity", ()),
    "1*x": (lambda x: 1 * x, "Identity", ()),
    "x*ones": (lambda x: x * np.ones(x.shape, x.dtype), "Identity", ()),
    "x*ones_like": (lambda x: x * np.ones_like(x), "Identity", ()),
    "x/1": (lambda x: x / 1 if x.dtype.kind == "f" else x // 1, "Identity", ()),
    "x-0": (lambda x: x - 0, "Identity", ()),
    "x+-0": (lambda x: x + np.array(-0.0).astype(x.dtype), "Identity", ()),
    "x--0": (lambda x: x - np.array(-0.0).astype(x.dtype), "Identity", ("signed_zeros",)),
    "x+0": (lambda x: x + 0, "Identity", ("signed_zeros",)),
    "0+x": (lambda x: 0 + x, "Identity", ("signed_zeros",)),
    "bias": (lambda x: x + np.zeros(x.shape[-1], x.dtype), "Identity", ("signed_zeros",)),
    "x+zeros_like": (lambda x: x + np.zeros_like(x), "Identity", ("signed_zeros",)),
    "0-y": (lambda y: 0 - y, "Neg", ("signed_zeros",)),
    "x*0": (lambda x: x * 0, "Const", BOTH),
    "0*x": (lambda x: 0 * x, "Const", BOTH),
    "x@0": (lambda x: x @ np.zeros((x.shape[-1], 3), x.dtype), "Const", BOTH),
    "0@x": (lambda x: np.zeros((3, 1), x.dtype) @ x, "Const", BOTH),
    "0/y": (lambda y: 0 / y if y.dtype.kind == "f" else 0 // y, "Const", BOTH),
    "max of none": (lambda x: x.max(axis=()), "Identity", ()),
    "min of one": (lambda x: x.min(0, keepdims=True), "Identity", ()),
    "prod of one": (lambda x: x.prod(0, x.dtype, keepdims=True), "Identity", ()),
    "sum of none": (lambda x: x.sum((), x.dtype), "Identity", ("signed_zeros",)),
    "sum of one": (lambda x: x.sum(0, x.dtype, keepdims=True), "Identity", ("signed_zeros",)),
    "reshape": (lambda x: x.reshape(1, -1), "Identity", ()),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("row", ROWS)
def test_floats_need_exactly_these_permissions(row, dtype):
    function, op, needed = ROWS[row]
    strict = same_bits(function, special(dtype)[None], passes=ALONE)
    assert [refusal.missing for refusal in strict.refusals] == [needed] * bool(needed)
    assert all(name in strict.refusals[0].reason for name in needed)
    tame = np.array([[1, -2, 3]], dtype)
    for withheld in needed:
        allow = {"rounding", "reassociate", *BOTH} - {withheld}
        assert not optimized(function, tame, level="exact", passes=ALONE, allow=allow).steps
    allowed = agrees(function, tame, level="exact", passes=ALONE, allow=needed)
    assert producer(allowed.graph).op == op
    assert producer(allowed.graph).name == producer(allowed.original).name


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_need_none(dtype):
    for function, op, _ in ROWS.values():
        assert producer(same_bits(function, special(dtype)[None], passes=ALONE).graph).op == op


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: x & True, "Identity"),
        (lambda x: False | x, "Identity"),
        (lambda x: x & False, "Const"),
        (lambda x: x | True, "Const"),
        (lambda x: x.all(axis=()), "Identity"),
    ],
)
def test_logic(function, op):
    assert producer(same_bits(function, np.array([True, False]), passes=ALONE).graph).op == op


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_over_y_is_a_correctly_rounded_reciprocal(dtype):
    y = np.concatenate([special(dtype), normal(500, dtype=dtype)])
    assert ops_of(same_bits(lambda y: 1 / y, y, passes=ALONE).graph) == ["Reciprocal"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x // 1,
        lambda x: x.astype("int32") & 1,
        lambda x: x * np.float32([1, 1, 1.0000001]),
        lambda x: x + 1e-45,
        lambda x: x.mean(-1, keepdims=True),
        lambda x: x.max(0),
    ],
)
def test_what_only_looks_neutral_stays(function):
    assert not optimized(function, normal(1, 3), level="aggressive", passes=ALONE).steps


def test_the_mean_of_one_element_needs_signed_zeros():
    result = same_bits(lambda x: x.mean(0, keepdims=True), special()[None], passes=ALONE)
    assert refusal_of(result, "reduce_nothing").missing == ("signed_zeros",)


def reference_case(dtype, assign):
    builder = Builder()
    x = builder.input("x", Spec((2, 2), dtype))
    zeros = builder.constant(np.zeros((2, 2), dtype), "zeros")
    ones = builder.constant(np.ones((2, 2), dtype), "ones")
    mul, add = (ops.And, ops.Or) if dtype == "bool" else (ops.Mul, ops.Add)
    rows = {"mul1": (mul, zeros), "mul2": (mul, ones), "add1": (add, zeros), "add2": (add, ones)}
    outputs = {name: builder.emit(op, [x, c], {}, name=name)[0] for name, (op, c) in rows.items()}
    if assign:
        (variable,) = builder.emit(ops.Variable, [], {"spec": x.spec}, name="v")
        builder.emit(ops.Assign, [variable, builder.constant(np.ones((2, 2), dtype))], {})
    return builder.finish(outputs)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_reference_case(dtype, assign):
    result = optimized(reference_case(dtype, assign), level="aggressive", passes=ALONE)
    graph, forward = result.graph, "Snapshot" if assign else "Identity"
    assert spelt(graph, "mul1") == "Const(^x, ^zeros)"
    assert spelt(graph, "mul2") == f"{forward}(x, ^ones)"
    assert spelt(graph, "add1") == f"{forward}(x, ^zeros)"
    assert spelt(graph, "add2") == ("Const(^ones, ^x)" if dtype == "bool" else "Add(x, ones)")
    assert ("assign writes in place" in result.steps[1].reason) == assign
    x = np.array([[0, 1], [2, 3]]).astype(dtype)
    expected = [np.zeros_like(x), x, x, x + np.ones_like(x)]
    for final in (graph, optimized(result.original, level="aggressive").graph):
        for got, wanted in zip(run(final, x=x).values(), expected, strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize(("may_write", "op"), [(True, "Snapshot"), (False, "Identity")])
def test_an_unknown_op_may_write(may_write, op):
    def body(x):
        ops.Opaque(x, label="Mystery", specs=(x.spec,), may_write=may_write)
        return x * 1

    assert producer(optimized(build(body, x=normal(2)), passes=ALONE).graph).op == op


def test_a_smaller_operand_is_broadcast():
    def written(x):
        y = x * np.ones((2, 3), "float32")
        y[0] += 1
        return y

    def source_written(x):
        y = x * np.ones((2, 3), "float32")
        x += 1
        return y

    for function in (written, source_written, lambda x: x * np.ones((2, 3), "float32")):
        assert "BroadcastTo" in ops_of(same_bits(function, normal(3), passes=ALONE).graph)
        same_bits(function, normal(3))


def test_an_unproven_shape_is_refused():
    specs = Spec(("n",)), Spec(("m",))
    result = optimized(lambda x, y: x * np.ones_like(y), *specs, passes=ALONE)
    assert "not provably" in refusal_of(result, "multiply_by_one").reason


def test_zeros_of_a_partly_known_shape_forward_the_zero_operand():
    result = optimized(
        lambda x: x * np.zeros_like(x), Spec(("n", 2)), level="aggressive", passes=ALONE
    )
    assert spelt(result.graph, "mul") == "Identity(fulllike, ^x)"
    assert_same_bits(gvo.compile(result.graph, "eager")(normal(3, 2)), np.zeros((3, 2), "float32"))
