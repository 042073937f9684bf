"""Decides which assignments share a loop, and which of their axes is the row."""

import math
from collections.abc import Sequence

from .form import make_kernel, merged_axes
from .layout import NotAView, Sizes
from .lazy import Lazy, reads_in, varying_axes
from .steps import Assignment, Launch, Loop

_MOST_STORES = 24


def outer_axes(value: Lazy) -> list[int]:
    """The axes along which a value's reductions differ. Along the others they are shared."""
    return sorted({axis for reduction in value.reductions for axis in varying_axes(reduction)})


def as_rows(assignment: Assignment, outer: Sequence[int]) -> Assignment:
    """The assignment with shape (*outer, row). NotAView if the other axes are not one row."""
    value, target = assignment
    rest = [axis for axis in range(value.ndim) if axis not in outer]
    shape = (*(value.shape[axis] for axis in outer), math.prod(value.shape[axis] for axis in rest))
    order = [*outer, *rest]
    return value.transpose(order).reshape(shape), target.transpose(order).reshape(shape)


def _matching_rows(assignment: Assignment, first: Assignment) -> Assignment | None:
    """The assignment as rows of the first one's loop, if it fits there."""
    value, leader = assignment[0], first[0]
    axes = outer_axes(leader)
    sizes = [leader.shape[axis] for axis in axes]
    if value.reductions:
        axes = outer_axes(value)
    elif value.shape != leader.shape:
        axes = [axis for axis, size in enumerate(value.shape) if size > 1][: len(axes)]
    if [value.shape[axis] for axis in axes] != sizes:
        return None
    try:
        rows = as_rows(assignment, axes)
    except NotAView:
        return None
    lengths = {
        1,
        leader.size // math.prod(sizes),
        *(item.payload.length for item in leader.reductions),
    }
    return rows if value.reductions or rows[0].shape[-1] in lengths else None


def _sizes(value: Lazy) -> Sizes:
    return tuple(size for size in value.shape if size != 1)


def grouped(assignments: Sequence[Assignment]) -> list[list[Assignment]]:
    """Groups that each make one kernel. The largest comes last, next to what may consume it."""
    groups: list[list[Assignment]] = []
    for assignment in sorted(assignments, key=lambda item: (not item[0].reductions, -item[0].size)):
        for group in groups[-2:]:
            if len(group) < _MOST_STORES and _joins(assignment, group[0]):
                group.append(assignment)
                break
        else:
            groups.append([assignment])
    return sorted(groups, key=lambda group: max(value.size for value, _ in group))


def _joins(assignment: Assignment, first: Assignment) -> bool:
    if first[0].reductions:
        return _matching_rows(assignment, first) is not None
    return _sizes(assignment[0]) == _sizes(first[0])


def launch(loop: Loop) -> Launch:
    first = loop.assignments[0]
    if first[0].reductions:
        rows = [_matching_rows(assignment, first) for assignment in loop.assignments]
        return Launch(loop.node, *make_kernel([item for item in rows if item is not None]))
    return Launch(loop.node, *make_kernel(_in_memory_order(loop.assignments)))


def _in_memory_order(assignments: Sequence[Assignment]) -> list[Assignment]:
    """Without reductions any order will do: follow the first destination, in the longest rows."""
    sizes = _sizes(assignments[0][0])
    squeezed = [(value.reshape(sizes), target.reshape(sizes)) for value, target in assignments]
    order = sorted(range(len(sizes)), key=lambda axis: -abs(squeezed[0][1].strides[axis]))
    turned = [(value.transpose(order), target.transpose(order)) for value, target in squeezed]
    layouts = [read.layout for value, _ in turned for read in reads_in(value.expr)]
    runs = merged_axes(turned[0][0].shape, [*layouts, *(target for _, target in turned)])
    shape = [size for _, size in runs] or [1]
    return [(value.reshape(shape), target.reshape(shape)) for value, target in turned]
