"""NumPy's ufuncs on tracers. NumPy itself is asked which dtypes each one would compute in."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Op
from graphviz_opt.ir.scalar import COMPARISONS
from graphviz_opt.ir.spec import BOOL, FLOAT64, INT64, DType

from .dispatch import HANDLERS, handles
from .location import untraceable
from .tracer import Tracer, lift, record, recording_of, unlisted
from .writes import write

_OPS: dict[Any, Op] = {getattr(np, op.ufunc): op for op in Op.registry.values() if op.ufunc}
_OPS |= {np.fabs: ops.Abs, np.float_power: ops.Pow}
_LOGICAL = {
    np.logical_and: ops.And,
    np.logical_or: ops.Or,
    np.logical_xor: ops.Xor,
    np.logical_not: ops.Not,
}
_ON_BOOL = {ops.Add: ops.Or, ops.Mul: ops.And}
_UNCHANGED_IF_WHOLE = (ops.Floor, ops.Ceil, ops.Trunc)
_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min,
    np.logical_and: np.all, np.logical_or: np.any,
}  # fmt: skip


def _matmul(a: Tracer, b: Tracer) -> Any:
    if a.dtype == BOOL:
        return record(ops.MatMul, a.astype(INT64), b.astype(INT64)).astype(BOOL)
    return record(ops.MatMul, a, b)


_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.matmul: _matmul,
    np.vecdot: lambda x, y: np.any(x & y, -1) if x.dtype == BOOL else np.sum(x * y, -1, x.dtype),
    np.positive: lambda x: record(ops.Snapshot, x),
    np.conjugate: lambda x: record(ops.Snapshot, x),
    np.divmod: lambda x, y: (np.floor_divide(x, y), np.remainder(x, y)),
    np.fmax: lambda x, y: np.where((x >= y) | (y != y), x, y),
    np.fmin: lambda x, y: np.where((x <= y) | (y != y), x, y),
    np.signbit: lambda x: np.copysign(1.0, x) < 0,
    np.heaviside: lambda x, y: np.where(x == 0, y, np.maximum(np.sign(x), 0)),
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
}
# SciPy's ufuncs, known by name so that SciPy need not be imported.
_BY_NAME = {"erf": ops.Erf, "expit": ops.Sigmoid}


def promotion_type(item: Any) -> Any:
    """A dtype, or `int` or `float` for a Python number, which adapts to the other operand."""
    item = unlisted(item)
    if isinstance(item, Tracer):
        return {"f": float, "i": int}.get(item.dtype.kind, BOOL) if item.weak else item.dtype
    return type(item) if type(item) in (int, float) else np.asarray(item).dtype


def result_type(*items: Any) -> DType:
    def stand_in(item: Any) -> Any:
        if isinstance(item, np.dtype | type | str):
            return np.dtype(item)
        kind = promotion_type(item)
        return kind() if isinstance(kind, type) else kind

    return np.result_type(*map(stand_in, items))


@handles("ufunc")
def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], out: Any = None, **kwargs: Any
) -> Any:
    recording = recording_of(inputs, out)
    if out is not None and not all(isinstance(target, Tracer) for target in out):
        recording.refuse_concrete_target()
    if method == "at" and ufunc in (np.add, np.subtract):
        return HANDLERS["at"](ufunc, *inputs)
    inputs = list(map(unlisted, inputs))
    if method != "at" and not any(isinstance(item, Tracer) for item in inputs):
        result = lift(recording, getattr(ufunc, method)(*inputs, **kwargs))
    elif method == "reduce" and ufunc in _REDUCTIONS:
        result = _REDUCTIONS[ufunc](*inputs, **{"axis": 0, **kwargs})
    elif method == "accumulate" and ufunc in (np.add, np.multiply, np.maximum, np.minimum):
        result = HANDLERS["accumulate"](ufunc, *inputs, **kwargs)
    elif method == "outer":
        extra = tuple(range(-np.ndim(inputs[1]), 0))
        result = ufunc(np.expand_dims(inputs[0], extra), np.expand_dims(inputs[1], ()), **kwargs)
    elif method == "__call__" and set(kwargs) <= {"dtype", "casting", "where"}:
        result = _call(ufunc, inputs, kwargs.get("dtype"), kwargs.get("casting", "same_kind"))
    else:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return HANDLERS["library"](recording, function, inputs, kwargs | {"out": out})
    mask = kwargs.get("where", True)
    if out is None:
        if mask is not True and method == "__call__":
            raise untraceable("where= without out= leaves elements undefined. Use np.where.")
        return result
    if len(out) > 1:
        raise untraceable(f"np.{ufunc.__name__} with out= cannot be traced")
    _store(out[0], result, mask, kwargs.get("casting", "same_kind"))
    return out[0]


def _store(target: Tracer, result: Tracer, mask: Any, casting: Any) -> None:
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise untraceable(f"a {result.dtype} result cannot be written into a {target.dtype} array")
    if result.ndim > target.ndim:
        raise untraceable(f"a result of shape {result.dims} does not fit into {target.dims}")
    value = result.astype(target.dtype, copy=False)
    write(target, value if mask is True else np.where(mask, value, target))


def _call(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: Any) -> Any:
    recording = recording_of(*inputs)
    if ufunc in _LOGICAL:
        return record(_LOGICAL[ufunc], *(lift(recording, item, BOOL) for item in inputs))
    op = _OPS.get(ufunc) or _BY_NAME.get(ufunc.__name__)
    if op is None and ufunc not in _COMPOSED:
        named = {"casting": casting} | ({} if dtype is None else {"dtype": dtype})
        return HANDLERS["library"](recording, ufunc, inputs, named)
    is_comparison = op is not None and op.name in COMPARISONS
    if is_comparison and (answer := _mixed_comparison(ufunc, *inputs)) is not None:
        return answer
    kinds = tuple(map(promotion_type, inputs))
    fixed: dict[str, Any] = {}
    if dtype is not None:
        fixed["signature"] = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    try:
        loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), casting=casting, **fixed)
    except TypeError as error:
        raise untraceable(str(error)) from None
    loop = tuple(INT64 if kind.kind == "O" else kind for kind in loop)  # two Python integers
    operands = [lift(recording, item, kind) for item, kind in zip(inputs, loop, strict=False)]
    return _COMPOSED[ufunc](*operands) if op is None else _record_in_any_dtype(op, operands)


def _record_in_any_dtype(op: Op, operands: list[Tracer]) -> Any:
    """NumPy has loops for bool and integers that our ops leave out."""
    x = operands[0]
    if x.dtype == BOOL and op in _ON_BOOL:
        return record(_ON_BOOL[op], *operands)
    if x.dtype.kind != "f":
        if op in _UNCHANGED_IF_WHOLE or (op is ops.Abs and x.dtype == BOOL):
            return record(ops.Snapshot, x)
        if op in (ops.IsNaN, ops.IsInf, ops.IsFinite):
            return record(op, x.astype(FLOAT64))
        if op is ops.Reciprocal:
            return record(ops.TruncDiv, np.ones((), x.dtype), x)
    return record(op, *operands)


def _mixed_comparison(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    """NumPy compares integers exactly, even where no one dtype holds both. Otherwise None."""
    answer = _exact_comparison(ufunc, x, y)
    return _exact_comparison(lambda b, a: ufunc(a, b), y, x) if answer is None else answer


def _exact_comparison(compare: Callable[[Any, Any], Any], array: Any, other: Any) -> Any:
    """For an integer array, where the other operand may not fit its dtype."""
    kind, other_kind = promotion_type(array), promotion_type(other)
    if isinstance(kind, type) or kind.kind not in "iu":
        return None
    if type(other) is int and not np.iinfo(kind).min <= other <= np.iinfo(kind).max:
        return np.full_like(array, compare(np.zeros((), kind), other), BOOL)
    if other_kind is int and isinstance(other, Tracer) and kind.itemsize < 8:
        return compare(array.astype(INT64), other)
    if kind == np.uint64 and not isinstance(other_kind, type) and other_kind.kind == "i":
        signed: Any = other if isinstance(other, Tracer) else np.asarray(other)
        return np.where(signed < 0, compare(1, -1), compare(array, signed.astype(kind)))
    return None
