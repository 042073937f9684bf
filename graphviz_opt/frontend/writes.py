"""In-place writes to traced arrays."""

from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op, Value, dims

from .location import untraceable
from .tracer import Tracer, lift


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
