"""NumPy's functions that copy, convert or fill arrays, on tracers."""

from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import INT64, checked_dtype

from . import layout
from .dispatch import HANDLERS, handles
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


@handles("convert")
def convert(x: Tracer, kind: Any) -> Any:
    """`np.float32(x)`, or `float(x)`, whose result adapts to other operands as Python's does."""
    if issubclass(kind, np.generic):
        result = astype(x, kind, copy=x.ndim == 0)
        result.scalar = x.ndim == 0
        return result
    if any(size != 1 for size in x.dims):
        raise untraceable("only an array with one element can become a Python number")
    result = astype(x.reshape(()) if x.ndim else x, kind)
    if kind is int and (x.dtype.kind == "f" or x.dtype == np.uint64):
        result = HANDLERS["library"](x.recording, _whole_number, (x.reshape(()),), {})
    result.scalar = result.weak = True
    return result


def _whole_number(x: Any) -> int:
    """Unlike a cast, it raises on NaN and on what does not fit."""
    return int(np.int64(int(x)))


def _new(like: Tracer, shape: Any, fill: Any, dtype: Any, order: str = "C") -> Any:
    if order != "C":
        return copy(_new(like, shape, fill, dtype), order)
    dtype = (
        result_type(np.asarray(fill, like=like) if isinstance(fill, Tracer) else fill)
        if dtype is None
        else dtype
    )
    return full_like(like, fill, dtype, shape=shape)


@handles(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, like: Tracer) -> Any:
    return _new(like, shape, fill_value, dtype, order)


handles(np.zeros, np.empty)(lambda shape, *args, **kwargs: full(shape, 0.0, *args, **kwargs))
handles(np.ones)(lambda shape, *args, **kwargs: full(shape, 1.0, *args, **kwargs))
handles(np.eye)(lambda *args, like, **kw: lift(like.recording, np.eye(*args, **kw)).copy())


def arange(size: Any) -> Any:
    if isinstance(size, Tracer):
        return record(ops.Range, start=0, stop=size, step=1, dtype=INT64)
    return np.arange(size)


@handles(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Tracer,
) -> Any:
    result = lift(like.recording, object, dtype)
    is_new = result.scalar or not isinstance(object, np.ndarray)  # as from a number or a list
    in_order = order in (None, "K", "A") or result.ndim == 0
    if not (copy or is_new or in_order):
        in_order = layout.ravel_is_view(result if order == "C" else result.T)
    if copy or is_new or not in_order:
        result = np.copy(result, order or "K")  # type: ignore[call-overload]
        result.scalar = False
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@handles(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, like: Tracer) -> Any:
    return array(a, dtype, copy=copy, order=order, like=like)


handles(np.ascontiguousarray)(
    lambda a, dtype=None, *, like: array(a, dtype, copy=None, order="C", ndmin=1, like=like)
)


@handles(np.arange)
def arange_like(*bounds: Any, like: Tracer, dtype: Any = None) -> Any:
    if (
        len(bounds) == 1
        and isinstance(bounds[0], Tracer)
        and bounds[0].dtype.kind == "i"
        and not bounds[0].may_fix
    ):
        return lift(like.recording, arange(bounds[0]), dtype)
    if any(isinstance(bound, Tracer) for bound in bounds):
        return HANDLERS["library"](like.recording, np.arange, bounds, {"dtype": dtype})
    return lift(like.recording, np.arange(*bounds, dtype=dtype)).copy()
