"""What NumPy's strides would be, which decides whether a reshape is a view or a copy."""

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Value, dims
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import Array

from .dispatch import handles
from .location import untraceable
from .tracer import Tracer

_LAYOUT_DECIDES = (
    "whether a reshape of this array is a view or a copy depends on its layout in memory, so a"
    " write to it cannot be traced. Reshape a .copy() of it."
)


def note_reshape(source: Tracer, result: Tracer) -> None:
    """A reshape is traced as a view. Where NumPy may have copied instead, writes are ruled out."""
    if _long_axes(source) == _long_axes(result):
        return
    memory, under_grad = source.memory, source.recording.depth > 0
    if memory.layout_unsure:
        memory.unwritable = _LAYOUT_DECIDES
        return
    if not (source.permuted or under_grad) or (_is_whole(source) and memory.example is None):
        return
    like = _laid_out_like(source) if result.value.spec.is_static else None
    is_view = like is not None and _reshapes_in_place(like, result.dims)
    if like is not None and not is_view:
        result.permuted = False  # the copy is row-major
    if under_grad and not is_view:  # there, a write is carried through every view
        memory.unwritable = _LAYOUT_DECIDES


def ravel_is_view(a: Tracer) -> bool:
    """Where that cannot be told, it counts as a view, and writes are ruled out."""
    like = _laid_out_like(a)
    if a.memory.layout_unsure or (like is None and not _is_whole(a)):
        a.memory.unwritable = _LAYOUT_DECIDES
    return like is None or like.flags.c_contiguous


@handles("strides")
def strides(a: Tracer) -> tuple[int, ...]:
    like = None if a.memory.layout_unsure or a.view_of else _laid_out_like(a)
    if like is None:
        raise untraceable("this array's strides are not known. Take np.ascontiguousarray of it.")
    return tuple(stride // like.itemsize * a.itemsize for stride in like.strides)


def _long_axes(a: Tracer) -> list[dims.Dim]:
    return [size for size in a.dims if size != 1]


def _reshapes_in_place(array: Array, shape: dims.Shape) -> bool:
    try:
        array.reshape(shape, copy=False)
    except ValueError:
        return False
    return True


def _views(a: Tracer) -> tuple[Value, list[Value]]:
    """The tensor that owns an array's memory, and the views that lead from it to the array."""
    views, value = [], a.recording.read(a)
    while value.op.aliases:
        views += [value] if value.op.is_view and value.op is not ops.Identity else []
        value = value.inputs[0]
    return value, views[::-1]


def _is_whole(a: Tracer) -> bool:
    return all(view.op in (ops.Reshape, ops.Squeeze, ops.ExpandDims) for view in _views(a)[1])


def _laid_out_like(a: Tracer) -> Array | None:
    """A real array with the strides that NumPy would give this one. None if a symbol decides."""
    owner, views = _views(a)
    if not owner.spec.is_static or any(view.node.dynamic for view in views):
        return None
    array = np.empty(owner.spec.sizes, bool) if a.memory.example is None else a.memory.example
    for view in views:
        array = evaluate(view.node, [array], np)[view.tensor.slot]
    return array
