"""`x[...]`, `x[...] = value`, and NumPy's functions that read or write at indices, on tracers."""

import operator
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import dims
from graphviz_opt.ir.spec import INT64

from .dispatch import handles
from .location import untraceable
from .masks import Selection, is_traced_mask, nonzero
from .memory import write, write_with
from .shaping import (
    arange,
    axes_of,
    expand_dims,
    flat_or_along,
    full_like,
    moveaxis,
    reshape,
    size_vector,
)
from .standins import answer
from .tracer import Tracer, lift, record, recording_of, unlisted

_EVERYTHING = slice(None)


def _is_array(item: Any) -> bool:
    return isinstance(item, Tracer | np.ndarray)


def _as_index_array(items: Any) -> Any:
    if isinstance(traced := unlisted(items), Tracer):
        return traced
    return np.array(items, None if np.size(items) else INT64)


def _entries(x: Tracer, index: Any) -> list[Any]:
    """The index as a list of slices, integers, None, integer arrays and at most one `...`."""
    entries: list[Any] = []
    masks = []
    for item in index if isinstance(index, tuple) else (index,):
        if isinstance(item, list | tuple | range | bool | np.bool_) and not isinstance(
            item, Tracer
        ):
            item = _as_index_array(item)
        if _is_array(item) and item.dtype.kind == "b":
            if item.ndim == 0:
                raise untraceable("a single True or False cannot be an index. Use np.where.")
            is_traced = isinstance(item, Tracer)
            masks.append((len(entries), item.dims if is_traced else item.shape))
            entries += nonzero(item) if is_traced else item.nonzero()
        elif (_is_array(item) and item.dtype.kind in "iu") or item is None or item is ...:
            entries.append(item)
        elif isinstance(item, int | np.integer | slice):
            entries.append(item if isinstance(item, slice) else int(item))
        else:
            item = item.value.spec if isinstance(item, Tracer) else repr(item)
            raise untraceable(f"{item} is not a valid index: use integers, slices, ... or None")
    if _axes_skipped(x, entries) < 0 or sum(item is ... for item in entries) > 1:
        raise untraceable(f"too many indices for an array of shape {dims.show(x.dims)}")
    for position, shape in masks:
        axis = sum(_axes_taken(x, entries, item) for item in entries[:position])
        if any(map(dims.differ, shape, x.dims[axis:])):
            raise untraceable(f"a mask of shape {shape} does not match {dims.show(x.dims)}")
    return entries


def _axes_skipped(x: Tracer, entries: list[Any]) -> int:
    """How many of the array's axes no entry names, which is what `...` stands for."""
    return x.ndim - sum(item is not None and item is not ... for item in entries)


def _axes_taken(x: Tracer, entries: list[Any], item: Any) -> int:
    if item is ...:
        return _axes_skipped(x, entries)
    return 0 if item is None else 1


def _basic_view(x: Tracer, entries: list[Any]) -> tuple[Tracer, dict[int, Any]]:
    """Apply the slices, integers and None. Return the view, and the index arrays by its axes."""
    advanced = any(map(_is_array, entries))
    bounds, dropped, added, arrays = [], [], [], {}
    axis = place = 0  # in the array, and in the view
    for item in entries:
        taken = _axes_taken(x, entries, item)
        made = taken if item is ... else 1
        if item is None:
            added.append(place)
        elif isinstance(item, slice):
            if not _is_whole(item):
                bounds.append((axis, *_bounds(item)))
        elif item is not ... and advanced:
            arrays[place] = item
        elif item is not ...:
            bounds.append((axis, item, item + 1 or ops.AFTER_LAST, 1))
            dropped.append(axis)
            made = 0
        axis, place = axis + taken, place + made
    if bounds:
        axes, starts, stops, steps = map(size_vector, zip(*bounds, strict=True))
        drop = {"drop": tuple(dropped)} if dropped else {}
        x = record(ops.Slice, x, starts=starts, stops=stops, steps=steps, axes=axes, **drop)
    return expand_dims(x, added) if added else x, arrays


def _is_whole(part: slice) -> bool:
    return part.start is None and part.stop is None and _bounds(part)[2] == 1


def _bounds(part: slice) -> tuple[Any, Any, int]:
    step = 1 if part.step is None else operator.index(part.step)
    first, last = (0, ops.AFTER_LAST) if step > 0 else (ops.AFTER_LAST, ops.BEFORE_FIRST)
    return (
        first if part.start is None else part.start,
        last if part.stop is None else part.stop,
        step,
    )


def _windows(x: Tracer, entries: list[Any]) -> tuple[list[Any], dict[int, Any]]:
    """`cache[t : t + 1]` keeps its length as `t` moves on, so one program serves every `t`.

    Such slices become whole ones, and the positions that they cover are given by axis of the view.
    """
    moving = [item for item in entries if type(item) is slice and _number(item.start) is not None]
    if not moving or any(_is_array(item) and _number(item) is None for item in entries):
        return entries, {}
    plain, windows, axis, place = [], {}, 0, 0
    for item in entries:
        taken = _axes_taken(x, entries, item)
        if any(item is part for part in moving):
            bounds = [item.start, item.stop, item.step, x.shape[axis]]
            bounds = [bound if _number(bound) is None else bound.number for bound in bounds]
            is_known = not any(isinstance(bound, Tracer) for bound in bounds)
            if length := is_known and answer(_length_inside, *bounds):
                windows[place] = item.start.astype(INT64, copy=False) + np.arange(length)
                x.recording.suspects |= item.start.number._roots
                item = _EVERYTHING
        plain.append(operator.index(item) if isinstance(item, Tracer) else item)
        axis += taken
        place += taken if item is ... else int(not isinstance(plain[-1], int))
    return plain, windows


def _number(item: Any) -> Any:
    return item.number if isinstance(item, Tracer) else None


def _length_inside(start: int, stop: int | None, step: int | None, size: int) -> int:
    """0 for a slice that counts from the end, skips, or is cut short."""
    fits = stop is not None and step in (None, 1) and 0 <= start < stop <= size
    return int(stop - start) if fits else 0  # type: ignore[operator]


def _side_by_side(view: Tracer, entries: list[Any], axes: list[int]) -> tuple[Tracer, int]:
    """NumPy moves index arrays to the front unless they stand next to one another."""
    places = [at for at, item in enumerate(entries) if _is_array(item) or isinstance(item, int)]
    if places[-1] - places[0] == len(places) - 1:
        return view, axes[0]
    return moveaxis(view, axes, range(len(axes))), 0


@handles("getitem")
def getitem(x: Tracer, index: Any) -> Any:
    if is_traced_mask(index) and index.ndim:
        return Selection.of(x, index)
    entries, windows = _windows(x, _entries(x, index))
    view, arrays = _basic_view(x, entries)
    if windows:
        for axis, positions in windows.items():
            view = record(ops.Gather, view, positions, axis=axis)
        view.view_of = (x.memory, x.memory.writes)
        return view
    if not arrays:
        if view.ndim or any(item is ... for item in entries):
            return view
        return record(ops.Snapshot, view)  # an element is a scalar, which later writes do not reach
    view, axis = _side_by_side(view, entries, list(arrays))
    indices = [lift(x.recording, item) for item in arrays.values()]
    result = _gather(view, indices, axis)
    are_integers = all(
        item.scalar or (item.value.is_constant and not item.ndim) for item in indices
    )
    if result.ndim and are_integers:
        result.view_of = (x.memory, x.memory.writes)  # NumPy would have given a view
        x.recording.suspects.update(
            *(item.number._roots for item in indices if item.number is not None)
        )
    return result


def _gather(x: Tracer, indices: list[Tracer], axis: int) -> Any:
    if len(indices) == 1:
        return record(ops.Gather, x, indices[0], axis=axis)
    sizes = x.shape[axis : axis + len(indices)]
    flat, count = record(ops.WrapIndex, indices[0], size=sizes[0]), sizes[0]
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat, count = flat * size + record(ops.WrapIndex, index, size=size), count * size
    shape = size_vector((*x.shape[:axis], count, *x.shape[axis + len(indices) :]))
    return record(ops.Gather, record(ops.Reshape, x, shape=shape), flat, axis=axis)


@handles("setitem")
def setitem(x: Tracer, index: Any, value: Any) -> None:
    items = index if isinstance(index, tuple) else (index,)
    if np.ndim(value) == 0 and sum(map(_is_array, items)) == 1:  # scores[mask] = -inf
        items = tuple(lift(x.recording, i) if _is_plain_mask(i) else i for i in items)
    if any(map(is_traced_mask, items)) and _set_where(x, items, lift(x.recording, value, x.dtype)):
        return None
    entries, windows = _windows(x, _entries(x, index))
    view, arrays = _basic_view(x, entries)
    if isinstance(value, Tracer):
        x.recording.unsaved.pop(value.memory, None)
    if windows:
        _put_windows(view, lift(x.recording, value, x.dtype), windows)
    elif arrays:
        view, axis = _side_by_side(view, entries, list(arrays))
        indices = [lift(x.recording, item) for item in arrays.values()]
        _put(view, lift(x.recording, value, x.dtype), indices, axis)
    elif not _is_same_view(view, value):
        write(view, value)
    return None


def _is_plain_mask(item: Any) -> bool:
    return type(item) is np.ndarray and item.dtype.kind == "b" and item.ndim > 0


def _set_where(x: Tracer, items: tuple[Any, ...], value: Tracer) -> bool:
    """`x[:, mask] = value` as a Where, which it is if the value does not vary along the mask."""
    mask: Any
    mask, *others = (item for item in items if _is_array(item) or isinstance(item, list))
    place = next(place for place, item in enumerate(items) if item is mask)
    if others:
        return False
    before, after = items[:place], items[place + 1 :]
    view, _ = _basic_view(x, _entries(x, (*before, *[_EVERYTHING] * np.ndim(mask), *after)))
    if any(item is ... for item in before):
        trailing = sum(item is None or isinstance(item, slice) for item in after)
    else:
        leading = sum(item is None or isinstance(item, slice) for item in before)
        trailing = view.ndim - leading - np.ndim(mask)
    covered = view.dims[view.ndim - trailing - np.ndim(mask) :]
    if value.ndim > trailing or any(map(dims.differ, mask.dims, covered)):
        return False
    write(view, np.where(mask[(..., *[None] * trailing)], value, view))
    return True


def _put_windows(view: Tracer, value: Any, windows: dict[int, Any]) -> None:
    shape = [
        len(windows[axis]) if axis in windows else size for axis, size in enumerate(view.shape)
    ]
    if value.ndim > view.ndim:
        value = np.squeeze(value, tuple(range(value.ndim - view.ndim)))
    axes, first = list(windows), min(windows)
    together = range(first, first + len(axes))
    mesh = [at[(..., *[None] * (len(axes) - 1 - n))] for n, at in enumerate(windows.values())]
    value = np.broadcast_to(value, shape)
    if axes != list(together):
        view, value = moveaxis(view, axes, together), moveaxis(value, axes, together)
    _put(view, value, mesh, first)


def _put(target: Tracer, value: Tracer, indices: list[Tracer], axis: int) -> None:
    if not target.recording.depth:
        return write_with(ops.Put, target, value, *indices, axis=axis)
    # Under grad, find which element of the value lands where, and gather: that has a gradient.
    sources = full_like(target, -1, INT64)
    write_with(ops.Put, sources, record(ops.Positions, value), *indices, axis=axis)
    return write(target, np.where(sources >= 0, reshape(value, -1)[sources], target))


def _is_same_view(view: Tracer, value: Any) -> bool:
    """`x[1:] += 1` ends by assigning the slice to itself."""
    if not isinstance(value, Tracer) or value.parent is None or value.parent is not view.parent:
        return value is view
    made = value.value.inputs[0] if value.value.op is ops.Assign else value.value
    return (
        made.op is view.value.op is ops.Slice
        and not made.node.dynamic
        and made.attrs == view.value.attrs
    )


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
