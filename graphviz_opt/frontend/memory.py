"""The memory of traced arrays: what NumPy's strides would be, and in-place writes."""

from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value, dims
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import Array

from .dispatch import handles
from .location import untraceable
from .tracer import Tracer, lift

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


def write(target: Tracer, value: Any) -> None:
    """`target[...] = value`"""
    recording = target.recording
    source = lift(recording, value, target.dtype)
    if source.ndim > target.ndim:
        source = np.squeeze(source, tuple(range(source.ndim - target.ndim)))
    if recording.depth:
        _check_writable(target)
        new = recording.read(source)
        ops.Assign.infer(target.value.spec, new.spec)
        if new.shape != target.value.shape:
            new = ops.BroadcastTo(new, shape=ops.shape_of(target.value))
        _replace_contents(target, new)
    else:
        write_with(ops.Assign, target, source)


def write_out(out: Any, result: Tracer) -> Any:
    """What a function with an `out=` argument returns."""
    if out is None:
        return result
    if not isinstance(out, Tracer):
        result.recording.refuse_concrete_target()
    write(out, result)
    return out


def write_with(op: Op, target: Tracer, *operands: Tracer, **attrs: Any) -> None:
    _check_writable(target)
    recording, memory = target.recording, target.memory
    values = [recording.read(item) for item in (target, *operands)]
    (target.value,) = recording.emit(op, values, attrs)
    memory.last_write = target.value.tensor.node
    target.writes_seen = memory.writes = memory.writes + 1


def _check_writable(target: Tracer) -> None:
    memory, recording = target.memory, target.recording
    if target.scalar:
        raise untraceable("a scalar cannot be written to")
    if memory.unwritable:
        raise untraceable(memory.unwritable)
    if memory.depth > recording.depth:  # it may share a tensor with another
        raise untraceable("an array that was made under grad is read-only after it. Use .copy().")
    if memory.depth < recording.depth:
        raise untraceable(
            "a function that is differentiated may only write to arrays that it made. Update the"
            " parameters after grad has returned, or write x = x + y for x += y."
        )
    view: Tracer | None = target
    while view is not None:
        if view.value.op is ops.BroadcastTo and view.parent is not None:
            raise untraceable("a broadcast view is read-only. Write to a .copy() of it.")
        view = view.parent
    if target.view_of is not None:
        recording.unsaved[memory] = untraceable(
            "this writes to a view that is traced as a copy. Write x[i] = ... instead."
        )


def _replace_contents(target: Tracer, new: Value) -> None:
    """Under grad, a write makes a new tensor, because the backward pass needs the old one.

    The change is carried up to the array that owns the memory. Its views are remade when read.
    """
    recording, owner = target.recording, target
    while owner.parent is not None:
        new = _written_through(recording.read(owner), recording.read(owner.parent), new)
        owner = owner.parent
    owner.value = ops.Snapshot(new) if new.op.aliases or new.op.is_source else new
    owner.writes_seen = owner.memory.writes = owner.memory.writes + 1


def _written_through(view: Value, whole: Value, new: Value) -> Value:
    """What `whole` holds once its view holds `new`."""
    attrs = view.attrs
    if view.op is ops.Slice:
        return ops.SetSlice(whole, new, **view.node.attrs_given(view.inputs))
    if view.op is ops.Split:
        parts = [Value(view.builder, tensor) for tensor in view.node.outputs]
        return ops.Concat(*(new if part == view else part for part in parts), axis=attrs["axis"])
    if view.op is ops.Transpose:
        return ops.Transpose(new, perm=dims.inverse_order(attrs["perm"]))
    return ops.Reshape(new, shape=ops.shape_of(whole))
