"""NumPy's functions that copy, convert or fill arrays, on tracers."""

from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import INT64, checked_dtype

from .dispatch import handles
from .location import untraceable
from .tracer import Tracer, lift, record, recording_of
from .ufuncs import result_type
from .writes import write


@handles("astype", np.astype)
def astype(x: Tracer, dtype: Any, copy: bool = True) -> Any:
    try:
        dtype = checked_dtype(dtype)
    except Error as error:
        raise untraceable(str(error)) from None
    if dtype == x.dtype and not copy:
        return x
    result = record(ops.Snapshot, x) if dtype == x.dtype else record(ops.Cast, x, dtype=dtype)
    result.scalar = x.scalar
    return result


@handles(np.copy)
def copy(a: Tracer, order: str = "K") -> Any:
    result = record(ops.Snapshot, a)
    result.scalar = a.scalar and order == "C"
    result.permuted = result.memory.layout_unsure = order == "F" or (order != "C" and a.permuted)
    return result


@handles(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Tracer):
        recording_of(src, where).refuse_concrete_target()
    write(dst, src if where is True else np.where(where, src, dst))


@handles(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if isinstance(fill_value, Tracer) or np.ndim(fill_value):
        value = lift(a.recording, fill_value, dtype)
        return copy(np.broadcast_to(value, a.shape if shape is None else shape), "C")
    if shape is not None:
        a = np.broadcast_to(lift(a.recording, 0, dtype), shape)
    result = record(ops.FullLike, a, value=np.array(fill_value).astype(dtype).item(), dtype=dtype)
    result.scalar = False
    return result


handles(np.zeros_like, np.empty_like)(
    lambda a, dtype=None, shape=None: full_like(a, 0, dtype, shape)
)
handles(np.ones_like)(lambda a, dtype=None, shape=None: full_like(a, 1, dtype, shape))


def _new(like: Tracer, shape: Any, fill: Any, dtype: Any) -> Any:
    return full_like(like, fill, dtype or result_type(fill), shape=shape)


# With `like=x`, NumPy hands over its functions that make new arrays.
handles(np.array)(lambda a, dtype=None, *, like: copy(lift(like.recording, a, dtype)))
handles(np.full)(lambda shape, fill, dtype=None, *, like, **_: _new(like, shape, fill, dtype))
handles(np.zeros, np.empty)(lambda shape, dtype=None, *, like, **_: _new(like, shape, 0.0, dtype))
handles(np.ones)(lambda shape, dtype=None, *, like, **_: _new(like, shape, 1.0, dtype))
handles(np.eye)(lambda *args, like, **kw: lift(like.recording, np.eye(*args, **kw)).copy())


def arange(size: Any) -> Any:
    if isinstance(size, Tracer):
        return record(ops.Range, start=0, stop=size, step=1, dtype=INT64)
    return np.arange(size)


@handles(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, *, like: Tracer) -> Any:
    array = lift(like.recording, a, dtype)
    is_new = array.scalar or not isinstance(a, np.ndarray)  # as from a number or a list
    return copy(array) if is_new else array


@handles(np.arange)
def arange_like(*bounds: Any, like: Tracer, dtype: Any = None) -> Any:
    if len(bounds) == 1 and isinstance(bounds[0], Tracer) and bounds[0].dtype.kind == "i":
        return lift(like.recording, arange(bounds[0]), dtype)
    return lift(like.recording, np.arange(*bounds, dtype=dtype)).copy()
