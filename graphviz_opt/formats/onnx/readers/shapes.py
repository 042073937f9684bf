"""Constants, and ops that ask about shapes or change them."""

from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto

from graphviz_opt import ops
from graphviz_opt.formats.importing import require, static_rank
from graphviz_opt.ir import Error, Value
from graphviz_opt.ir.spec import FLOAT32, INT64

from ..tensors import DTYPE_OF, array_of, dense_array_of
from .table import Call, dtype_of, integer, integers, known, reads, scalar

_LITERALS = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


@reads("Constant")
def _constant(call: Call, **attrs: Any) -> Value:
    if len(attrs) != 1:
        raise Error("it needs exactly one value")
    ((kind, value),) = attrs.items()
    if isinstance(value, SparseTensorProto):
        return call.builder.constant(dense_array_of(value, call.path))
    if isinstance(value, TensorProto):
        require(value.data_type in DTYPE_OF)
        return call.builder.constant(array_of(value, call.path))
    require(kind in _LITERALS and np.array(value).dtype.kind in "if")
    return call.builder.constant(np.array(value, _LITERALS[kind]))


@reads("ConstantOfShape")
def _constant_of_shape(call: Call, shape: Value, value: TensorProto | None = None) -> Value:
    require(value is None or value.data_type in DTYPE_OF)
    fill = np.zeros((), FLOAT32) if value is None else array_of(value, call.path)
    return ops.BroadcastTo(scalar(call.builder.constant(fill)), shape=integers(shape))


@reads("Range")
def _range(call: Call, start: Value, stop: Value, step: Value, stash_type: int = 1) -> Value:
    dtype = dtype_of(start, stop, step)
    return ops.Range(start=scalar(start), stop=scalar(stop), step=scalar(step), dtype=dtype)


@reads("Shape")
def _shape(call: Call, x: Value, start: int = 0, end: int = ops.AFTER_LAST) -> Value:
    if (start, end) == (0, ops.AFTER_LAST):
        return ops.Shape(x)
    return ops.Slice(ops.Shape(x), starts=(start,), stops=(end,), steps=(1,), axes=(0,))


reads("Size")(lambda call, x: ops.Prod(ops.Shape(x), axes=(0,)))
reads("Unsqueeze")(lambda call, x, axes: ops.ExpandDims(x, axes=integers(axes)))
reads("Expand")(lambda call, x, shape: ops.BroadcastTo(x, shape=integers(shape)))
reads("Tile")(lambda call, x, repeats: ops.Tile(x, repeats=integers(repeats)))


@reads("Reshape")
def _reshape(call: Call, x: Value, shape: Value, allowzero: int = 0) -> Value:
    sizes = known(shape)
    if allowzero or (sizes is not None and 0 not in sizes):
        return ops.Reshape(x, shape=integers(shape))
    return ops.Reshape(x, shape=integers(shape), copy_zeros=True)


@reads("Flatten")
def flatten(call: Call, x: Value, axis: int = 1) -> Value:
    halves = ops.Flatten.infer(x.spec, axis).shape  # type: ignore[union-attr]
    shape = tuple(size if isinstance(size, int) else -1 for size in halves or ())
    if shape in ((-1, -1), (-1, 0), (0, -1)):
        return ops.Flatten(x, axis=axis)
    return ops.Reshape(x, shape=shape)


@reads("Squeeze")
def _squeeze(call: Call, x: Value, axes: Any = None) -> Value:
    require(axes is None or known(axes) != ())  # runtimes disagree about an empty list
    return ops.Squeeze(x) if axes is None else ops.Squeeze(x, axes=integers(axes))


@reads("Transpose")
def _transpose(call: Call, x: Value, perm: Any = None) -> Value:
    return ops.Transpose(x, perm=tuple(reversed(range(static_rank(x)))) if perm is None else perm)


@reads("Pad")
def _pad(
    call: Call, x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Value:
    attrs = {"pads": integers(pads)}
    attrs |= {} if mode == "constant" else {"mode": mode}
    attrs |= {} if axes is None else {"axes": integers(axes)}
    if isinstance(value, float):
        value = x.lift(np.array(value, dtype_of(x)))
    is_used = value is not None and mode == "constant" and value.spec.size != 0
    return ops.Pad(x, *([scalar(value)] if is_used else []), **attrs)


@reads("Trilu")
def _trilu(call: Call, x: Value, k: Value | None = None, upper: int = 1) -> Value:
    return ops.Triangle(x, upper=bool(upper), diagonal=0 if k is None else integer(k))
