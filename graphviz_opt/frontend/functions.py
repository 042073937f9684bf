"""NumPy's reductions and selections, on tracers."""

import math
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op
from graphviz_opt.ir.spec import BOOL, FLOAT64

from .indexing import arange
from .location import untraceable
from .shaping import axes_of, reshape
from .tracer import Tracer, handles, lift, record, recording_of
from .ufuncs import result_type
from .writes import write


def _reduce(op: Op, a: Tracer, axis: Any, keepdims: bool, dtype: Any = None) -> Any:
    axes = () if a.ndim == 0 and axis in (0, -1) else axes_of(a.ndim, axis)
    kept = {"keepdims": True} if keepdims else {}
    return record(op, lift(a.recording, a, dtype), axes=axes, **kept)


def _accumulator(a: Tracer, dtype: Any) -> Any:
    return np.zeros(0, a.dtype).sum().dtype if dtype is None else dtype


def _into(out: Any, result: Any) -> Any:
    if out is None:
        return result
    if not isinstance(out, Tracer):
        result.__array__()
    write(out, result)
    return out


@handles(np.sum)
def sum_(
    a: Tracer,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    a = a if where is True else np.where(where, a, a.dtype.type(0))  # type: ignore[assignment]
    return _into(out, _reduce(ops.Sum, a, axis, keepdims, _accumulator(a, dtype)))


@handles(np.prod)
def prod(
    a: Tracer, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    return _into(out, _reduce(ops.Prod, a, axis, keepdims, _accumulator(a, dtype)))


@handles(np.mean)
def mean(
    a: Tracer, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    dtype = (a.dtype if a.dtype.kind == "f" else FLOAT64) if dtype is None else dtype
    return _into(out, _reduce(ops.Mean, a, axis, keepdims, dtype))


def _extremum(op: Op, pairwise: np.ufunc) -> Any:
    def handler(
        a: Tracer, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
    ) -> Any:
        result = _reduce(op, a, axis, keepdims)
        if initial is not None:
            return _into(out, pairwise(result, a.dtype.type(initial)))
        if any(a.dims[index] == 0 for index in result.value.attrs["axes"]):
            raise untraceable(f"an empty axis has no {pairwise.__name__}. Give initial=.")
        return _into(out, result)

    return handler


handles(np.max, np.amax)(_extremum(ops.Max, np.maximum))
handles(np.min, np.amin)(_extremum(ops.Min, np.minimum))
handles(np.all)(lambda a, axis=None, *, keepdims=False: _reduce(ops.All, a, axis, keepdims, BOOL))
handles(np.any)(lambda a, axis=None, *, keepdims=False: _reduce(ops.Any_, a, axis, keepdims, BOOL))
handles(np.ptp)(lambda a, axis=None, **kw: np.max(a, axis, **kw) - np.min(a, axis, **kw))
handles(np.count_nonzero)(lambda a, axis=None, **kw: np.sum(a != 0, axis, **kw))
handles(np.std)(lambda *args, **kwargs: np.sqrt(var(*args, **kwargs)))


@handles(np.var)
def var(
    a: Tracer, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    squares = np.square(a - mean(a, axis, dtype, keepdims=True))
    if ddof == 0:
        return mean(squares, axis, dtype, keepdims=keepdims)
    count = math.prod(a.shape[index] for index in axes_of(a.ndim, axis)) - ddof
    return sum_(squares, axis, dtype, keepdims=keepdims) / (
        count if isinstance(count, Tracer) else max(count, 0)
    )


def _position(op: Op) -> Any:
    def handler(a: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if axis is not None and a.ndim:
            return record(op, a, axis=axes_of(a.ndim, axis)[0], keepdims=keepdims)
        flat = record(op, record(ops.Reshape, a, shape=(-1,)), axis=0)
        return reshape(flat, [1] * a.ndim) if keepdims else flat

    return handler


handles(np.argmax)(_position(ops.ArgMax))
handles(np.argmin)(_position(ops.ArgMin))


@handles(np.cumsum)
def cumsum(a: Tracer, axis: int | None = None, dtype: Any = None) -> Any:
    a, axis = (record(ops.Reshape, a, shape=(-1,)), 0) if axis is None else (a, axis)
    return record(
        ops.CumSum, lift(a.recording, a, _accumulator(a, dtype)), axis=axes_of(a.ndim, axis)[0]
    )


@handles(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    before = [slice(None)] * axes_of(a.ndim, axis)[0]
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


@handles(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(FLOAT64)
    is_vector = len(axes_of(x.ndim, axis)) == 1
    if ord in (None, "fro") or (ord == 2 and is_vector):
        return np.sqrt(sum_(x * x, axis, keepdims=keepdims))
    if not is_vector or ord == 0:
        raise untraceable(f"np.linalg.norm with ord={ord!r} cannot be traced here")
    if ord in (1, math.inf, -math.inf):
        return {1: np.sum, math.inf: np.max, -math.inf: np.min}[ord](
            abs(x), axis, keepdims=keepdims
        )  # type: ignore[operator]
    return sum_(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@handles(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise untraceable("the shape of np.where(mask) depends on the mask's values. Give x and y.")
    recording, dtype = recording_of(condition, x, y), result_type(x, y)
    branches = [np.array(item).astype(dtype) if type(item) is int else item for item in (x, y)]
    result = record(
        ops.Where,
        lift(recording, condition, BOOL),
        *(lift(recording, item, dtype) for item in branches),
    )
    result.scalar = False
    return result


@handles(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if (
        isinstance(a, Tracer) and a.dtype.kind in "iu"
    ):  # NumPy ignores a bound that cannot be reached
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    dtype = result_type(*(item for item in (a, low, high) if item is not None))
    result: Any = lift(recording_of(a, low, high), a, dtype)
    result = result if low is None else np.maximum(result, low)
    result = result if high is None else np.minimum(result, high)
    return _into(out, a.copy() if result is a else result)


@handles(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind != "f":
        return a.copy() if decimals >= 0 else round_(a.astype(FLOAT64), decimals).astype(a.dtype)
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@handles(np.nan_to_num)
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    finite = where(x == math.inf, largest if posinf is None else posinf, x)
    finite = where(x == -math.inf, -largest if neginf is None else neginf, finite)
    return where(np.isnan(x), nan, finite)


def _triangle(keep: np.ufunc) -> Any:
    def handler(m: Tracer, k: int = 0) -> Any:
        rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2
        return where(keep(arange(columns) - k, arange(rows)[:, None]), m, m.dtype.type(0))

    return handler


handles(np.triu)(_triangle(np.greater_equal))
handles(np.tril)(_triangle(np.less_equal))
