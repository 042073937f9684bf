import itertools

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import Spec, ops
from tests.passes.trials import build, optimized, producer, refusal_of, run, same_bits, special
from tests.support import assert_close, assert_same_bits, normal, ops_of


def symbolic(function):
    """The optimized graph for symbolic sizes, once it is seen to work at several."""
    result = optimized(function, Spec(("batch", "length", 6)), level="exact")
    program = gvo.compile(result.graph, "eager")
    for x in (normal(2, 3, 6), normal(1, 1, 6), normal(0, 3, 6), normal(2, 0, 6)):
        assert_same_bits(program(x), function(x))
    return result


@pytest.mark.parametrize(
    ("function", "target"),
    [
        (lambda x: x.reshape(x.shape[0], x.shape[1], 2, 3), (0, 0, 2, 3)),
        (lambda x: x.reshape(x.shape[0] * x.shape[1], x.shape[2]), (-1, 6)),
        (lambda x: x.reshape(*x.shape, 1), (0, 0, 6, 1)),
    ],
)
def test_a_computed_target_becomes_fixed(function, target):
    graph = symbolic(function).graph
    assert ops_of(graph) == ["Reshape"] and producer(graph).attrs["shape"] == target


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[1], x.shape[0], 6),
        lambda x: x.reshape(x.shape[0], x.shape[1] * 6),
    ],
)
def test_a_target_that_needs_the_sizes_is_refused(function):
    assert "computed at run time" in refusal_of(symbolic(function), "fix_reshape_target").reason


def test_sizes_that_are_taken_apart_and_joined_are_read_directly():
    def swapped(x):
        return np.broadcast_to(x.sum((0, 1))[:1], (x.shape[1], x.shape[0]))

    assert "Concat" not in ops_of(symbolic(swapped).graph)


def test_sizes_that_are_overwritten_are_not_folded():
    def body(x):
        sizes = ops.Concat(ops.Shape(x), np.array([1]), axis=0)
        write = ops.Assign(sizes, np.array([1, 1, -1])).tensor.node
        shape = {"shape": sizes}
        return x.builder.emit(ops.Reshape, [x], shape, control=[write], specs=[Spec(None)])[0]

    result = optimized(build(body, x=Spec(("n", "m"))))
    assert run(result.graph, x=normal(2, 3))["out"].shape == (1, 1, 6)


def test_every_pair_of_transposes():
    x = normal(2, 3, 4)
    for first, second in itertools.product(itertools.permutations(range(3)), repeat=2):
        graph = build(lambda x: ops.Transpose(ops.Transpose(x, perm=first), perm=second), x=x)  # noqa: B023
        graph, expected = (
            optimized(graph, level="exact").graph,
            x.transpose(first).transpose(second),
        )
        assert_same_bits(run(graph, x=x)["out"], expected)
        assert len(ops_of(graph)) == (expected.shape != x.shape)


def test_reshapes_merge_and_cancel():
    x = normal(2, 3, 4)
    merged = same_bits(lambda x: x.reshape(6, 4)[None].reshape(4, 6), x)
    cancelled = same_bits(lambda x: -np.squeeze(x.reshape(1, -1)).reshape(2, 3, 4), x)
    assert ops_of(merged.graph) == ["Reshape"] and ops_of(cancelled.graph) == ["Neg"]
    assert ops_of(symbolic(lambda x: x[:, None][:, :, None]).graph) == ["ExpandDims"]


def test_copied_zeros_keep_their_meaning():
    def body(x):
        return ops.Reshape(ops.ExpandDims(x, axes=(0,)), shape=(0, 0, -1), copy_zeros=True)

    graph = optimized(build(body, x=Spec(("n", "m", 2)))).graph
    assert run(graph, x=normal(3, 4, 2))["out"].shape == (1, 3, 8)


def test_a_reshape_that_copies_is_not_cancelled_before_a_write():
    def function(x):
        copy = x.T.reshape(-1).reshape(3, 2)
        x += 1
        return copy + 1

    same_bits(function, normal(2, 3))


def test_every_pair_of_casts():
    names = ["bool", "int8", "uint8", "int16", "int64", "uint64", "float16", "float32", "float64"]
    merged = 0
    for first, middle, last in itertools.product(names, repeat=3):
        x = np.array([True, False]) if first == "bool" else special(first)
        if x.dtype.kind == "f":  # NumPy does not say what becomes of a float that is out of range
            x = x[(x >= 0) & (x < 100)]
        graph = build(lambda x: x.cast(np.dtype(middle)).cast(np.dtype(last)), x=x)  # noqa: B023
        result = optimized(graph, level="exact", passes=["data_movement"])
        merged += len(result.steps)
        if result.steps:
            with np.errstate(all="ignore"):
                assert_same_bits(run(result.graph, x=x)["out"], x.astype(middle).astype(last))
    assert merged > 150


@pytest.mark.parametrize(
    ("first", "middle"), [("float32", "float16"), ("int64", "float64"), ("float32", "int32")]
)
def test_a_round_trip_that_loses_something_stays(first, middle):
    result = optimized(
        lambda x: x.astype(middle).astype(first), np.ones(2, first), level="aggressive"
    )
    assert "comes back as" in refusal_of(result, "merge_casts").reason


def test_split_parts_join_only_in_their_order_and_along_their_axis():
    x = normal(4, 4)
    assert not ops_of(same_bits(lambda x: np.concatenate(np.split(x, 2)), x).graph)
    same_bits(lambda x: np.concatenate(np.split(x, 2)[::-1]), x)
    same_bits(lambda x: np.concatenate(np.split(x, 2), 1), x)


def test_transposes_between_channels_last_convolutions_cancel():
    def layer(x):
        y = ops.Conv(ops.Transpose(x, perm=(0, 3, 1, 2)), normal(3, 3, 2, 2))
        y = ops.Transpose(y, perm=(0, 2, 3, 1)) + normal(3)
        vectors = [abs(normal(3, seed=seed)) + 0.5 for seed in range(4)]
        return ops.Relu(ops.BatchNorm(y, *vectors, epsilon=1e-3, channel_axis=-1))

    x = normal(1, 5, 4, 3)
    result = optimized(build(lambda x: layer(layer(x)), x=x))
    assert ops_of(result.graph) == ["Transpose", "Conv", "Conv", "Transpose"]
    assert_close(run(result.graph, x=x)["out"], run(result.original, x=x)["out"])
