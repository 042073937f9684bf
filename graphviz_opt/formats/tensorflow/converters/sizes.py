"""Arithmetic on sizes and axes, each a Python integer if it is known and a scalar Value if not.

A converter that is written with these gives fixed attributes for a static graph, and the nodes
that compute them for a dynamic one.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphviz_opt import ops
from graphviz_opt.formats.importing import Unsupported, static_rank
from graphviz_opt.ir import Error, Value, dims
from graphviz_opt.ir.spec import INT64, INTEGERS, Array
from graphviz_opt.ops.indexing import INTEGER_TESTS

from ..records import MOST_OUTPUTS
from .context import GraphDefBuilder, is_integer

Size: TypeAlias = Any  # an int or a Value


def known(x: Value) -> Array | None:
    assert isinstance(x.builder, GraphDefBuilder)
    return x.builder.known.get(x.tensor)


def _check_integers(x: Value) -> None:
    if x.dtype is not None and not is_integer(x):
        raise Error(f"{x.name} must hold integers, not {x.dtype}")
    if (x.spec.size or 0) > MOST_OUTPUTS:
        raise Error(f"{x.name} is too long for a list of sizes or axes: it is {x.spec}")


def checked(x: Value, role: str, must_be: str) -> Value:
    """Integers that are an error in TensorFlow where they have a meaning in NumPy."""
    array = known(x)
    if x.dtype not in INTEGERS or (array is not None and INTEGER_TESTS[must_be](array).all()):
        return x
    return ops.CheckIntegers(x, role=role, must_be=must_be)


def scalar(x: Value) -> Size:
    """The one integer that a tensor holds."""
    _check_integers(x)
    x = x if x.shape == () else ops.Reshape(x, shape=())
    array = known(x)
    return x.cast(INT64) if array is None else array.item()


def flat(x: Value) -> Any:
    """A tensor of integers as an attribute: a tuple if it is known, and a vector if not."""
    _check_integers(x)
    if (array := known(x)) is not None:
        return tuple(array.ravel().tolist())
    return x if x.spec.rank == 1 else ops.Reshape(x, shape=(-1,))


def items(x: Value, count: int | None = None) -> list[Size]:
    """A tensor's integers one by one. `count` says how many to expect, where its type does not."""
    vector = flat(x)
    if isinstance(vector, tuple):
        return list(vector)
    count = count if vector.spec.size is None else vector.spec.size
    if count is None:
        raise Unsupported
    return [item(vector, index) for index in range(count)]


def item(vector: Value, index: Size) -> Size:
    position = index if isinstance(index, Value) else np.int64(index)
    return scalar(ops.Gather(vector, position, axis=0))


def packed(sizes: Iterable[Size]) -> Any:
    """Sizes as one attribute."""
    sizes = tuple(sizes)
    if dims.all_ints(sizes):
        return sizes
    parts = [
        ops.ExpandDims(size, axes=(0,)) if isinstance(size, Value) else np.array([size], INT64)
        for size in sizes
    ]
    return parts[0] if len(parts) == 1 else ops.Concat(*parts, axis=0)


def choose(condition: Any, if_true: Size, if_false: Size) -> Size:
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    options = (x if isinstance(x, Value) else np.int64(x) for x in (if_true, if_false))
    return ops.Where(condition, *options)


def size_along(x: Value, axis: Size) -> Size:
    if x.shape is not None and isinstance(axis, int):
        size = x.shape[dims.axis_in(len(x.shape), axis)]
        if isinstance(size, int):
            return size
    return item(ops.Shape(x), axis)


def sizes_of(x: Value) -> list[Size]:
    return [size_along(x, axis) for axis in range(static_rank(x))]


def rank_of(x: Value) -> Size:
    return size_along(ops.Shape(x), 0) if x.spec.rank is None else x.spec.rank


def product(sizes: Sequence[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = size if result == 1 else result * size
    return result


def quotient(size: Size, divisor: Size) -> Size:
    return size // divisor if dims.all_ints([size, divisor]) else ops.TruncDiv(size, divisor)


def with_trailing_axes(x: Value, count: Size) -> Value:
    """`x` with so many more axes of size 1, which lines it up with the start of a longer shape."""
    if isinstance(count, int):
        return ops.ExpandDims(x, axes=tuple(range(-count, 0))) if count > 0 else x
    shape = ops.Shape(x)
    ones = ops.BroadcastTo(shape.lift(1), shape=packed([count]))
    return ops.Reshape(x, shape=ops.Concat(shape, ones, axis=0))


def as_value(size: Size, like: Value) -> Value:
    """A size as a number with the dtype of `like`."""
    return size.cast(like.dtype) if isinstance(size, Value) else like.lift(size)


def static(size: Size) -> int:
    if not isinstance(size, int):
        raise Unsupported
    return size


def arange(stop: Size, like: Value) -> Value:
    """0, 1, ... up to `stop`, in the graph that `like` belongs to."""
    attrs = {"start": 0, "stop": stop, "step": 1, "dtype": INT64}
    return like.builder.emit(ops.Range, (), attrs)[0]
