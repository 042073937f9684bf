"""NumPy's functions that read or write at given indices, on tracers."""

from typing import Any

import numpy as np

from graphviz_opt import ops

from .creation import arange
from .dispatch import handles
from .location import untraceable
from .shaping import axes_of, flat_or_along
from .tracer import Tracer, lift, record, recording_of


@handles(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a = lift(recording_of(a, indices), a)
    a, axis = flat_or_along(a, axis)
    return record(ops.Gather, a, lift(a.recording, indices), axis=axis)


def _along_axis(arr: Tracer, indices: Any, axis: int) -> tuple[Any, ...]:
    (axis,) = axes_of(arr.ndim, axis)
    if np.ndim(indices) != arr.ndim:
        raise untraceable("the indices must have as many dimensions as the array")
    return tuple(
        indices if index == axis else arange(size)[(..., *[None] * (arr.ndim - 1 - index))]
        for index, size in enumerate(arr.shape)
    )


@handles(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    arr = lift(recording_of(arr, indices), arr)
    return arr[_along_axis(arr, indices, axis)]


@handles(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    if not isinstance(arr, Tracer):
        recording_of(indices, values).refuse_concrete_target()
    arr[_along_axis(arr, indices, axis)] = values


@handles("at")
def at(ufunc: np.ufunc, target: Any, index: Any, values: Any = None) -> None:
    """`np.add.at(target, index, values)`, where repeated indices add up."""
    if not isinstance(target, Tracer):
        recording_of(index, values).refuse_concrete_target()
    recording = target.recording
    values = lift(recording, values, target.dtype)
    values = values if ufunc is np.add else -values
    if isinstance(index, Tracer | np.ndarray) and index.dtype.kind != "b":
        base: Any = target
        places = lift(recording, index)
        shape = (*places.shape, *target.shape[1:])
    else:
        base, places = np.ravel(target), record(ops.Positions, target)[index]
        shape = places.shape
    total = record(ops.ScatterAdd, base, places, np.broadcast_to(values, shape), axis=0)
    target[...] = total if base is target else total.reshape(target.shape)


@handles(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if not minlength:
        raise untraceable("the length of np.bincount depends on the values. Give minlength=.")
    x = lift(recording_of(x, weights), x)
    counts = np.zeros_like(x, "int64" if weights is None else "float64", shape=minlength)
    # A negative index is an error here, so it must not count from the end.
    places = np.where(x < 0, minlength, x.astype("int64"))
    at(np.add, counts, places, 1 if weights is None else weights)
    return counts
