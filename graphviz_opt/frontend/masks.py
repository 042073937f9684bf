"""`x[mask]` with a traced mask, whose length is only known when the program runs."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Value, constants, dims

from .dispatch import (
    ELEMENTWISE,
    HANDLERS,
    IN_PLACE,
    Args,
    Kwargs,
    Member,
    Proxy,
    handles,
    leaves,
    lower,
    lowered,
    mapped,
)
from .elementwise import result_type
from .location import untraceable
from .memory import write
from .tracer import Tracer, lift, record

_ELEMENTWISE = {*ELEMENTWISE, np.where, np.clip, np.round, *map(Member, ("clip", "astype", "copy"))}
_MOST_COMPARED = 200  # pairs of nodes, to tell that two masks are one
_AN_ARRAY = np.empty(0)  # what a Selection passes for


def is_traced_mask(index: Any) -> bool:
    return isinstance(index, Tracer) and index.dtype.kind == "b"


@handles(np.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    """The program is cut where the count becomes known, and the rest is compiled for each count."""
    mask = a if a.dtype.kind == "b" else a != 0
    if mask.may_fix:
        return tuple(np.nonzero(mask.known()))
    flat = record(ops.Reshape, mask, shape=(-1,))
    positions = np.argsort(~flat)[: flat.sum()].copy()
    if mask.ndim == 1:
        return (positions,)
    return tuple(
        positions // math.prod(a.shape[axis + 1 :]) % a.shape[axis] for axis in range(a.ndim)
    )


handles(np.flatnonzero)(lambda a: nonzero(record(ops.Reshape, a, shape=(-1,)))[0])
handles(np.argwhere)(lambda a: np.stack(nonzero(a), 1))


class Selection(Proxy):
    """`x[mask]`, held as all of `x` beside the mask, so that no shape depends on the values.

    Arithmetic, reductions and `y[mask] = ...` keep it so. Any other use gathers the elements.
    """

    _meets_arrays = True

    def __init__(self, example: Any, whole: Tracer, mask: Tracer) -> None:
        self._whole, self._mask = whole, mask
        self._chosen = mask[(..., *[None] * (whole.ndim - mask.ndim))]
        self._gathered: Tracer | None = None

    @staticmethod
    def of(x: Tracer, mask: Tracer) -> "Selection":
        if mask.ndim > x.ndim or any(map(dims.differ, mask.dims, x.dims)):
            raise untraceable(
                f"a mask of shape {dims.show(mask.dims)} does not match {dims.show(x.dims)}"
            )
        return Selection(_AN_ARRAY, x.copy(), mask.copy())

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        return HANDLERS["call"](self._whole.recording, function, args, kwargs)

    def _lower(self) -> Any:
        if self._gathered is None:
            self._gathered = self._whole[nonzero(self._mask)]
        return self._gathered

    def _filled(self, value: Any) -> Any:
        return np.where(self._chosen, self._whole, np.asarray(value, self._whole.dtype))


def on_selections(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The result of a call that needs no gathering, or NotImplemented."""
    first, *others = (part for part in leaves((args, kwargs)) if isinstance(part, Selection))
    for each in (first, *others):
        if each._gathered is not None or not _is_alike(each, first._mask, first._whole.ndim):
            return NotImplemented
    name = function.name if isinstance(function, Member) else getattr(function, "__name__", "")
    is_subject = args[0] is first and not isinstance(getattr(function, "__self__", None), np.ufunc)
    if function is operator.setitem and args[2] is first:
        return _set(*args)
    if is_subject and name in _MEASURES and len(args) == 1:
        return _MEASURES[name](first)
    if is_subject and name in _REDUCTIONS:
        return _reduce(first, name, *args[1:], **kwargs)
    return _elementwise(first, function, args, kwargs)


def _elementwise(first: Selection, function: Any, args: Args, kwargs: Kwargs) -> Any:
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None and function.nout == 1
    in_place = function in IN_PLACE and function is not operator.imatmul and args[0] is first
    is_listed = function in _ELEMENTWISE and (function is not np.where or len(args) == 3)
    if not (is_ufunc or in_place or is_listed) or {"out", "where"} & kwargs.keys():
        return NotImplemented
    rest = [x for x in (*args, *kwargs.values()) if not isinstance(x, Selection | type | np.dtype)]
    if any(np.ndim(lowered(x)) > len(_row(first)) for x in rest):
        return NotImplemented  # it would have to fit the number of selected elements
    args, kwargs = mapped(lambda part: _operand(first, part), (args, kwargs))
    result = function(*args, **kwargs)
    if not in_place:
        return Selection(_AN_ARRAY, result, first._mask)
    first._whole = result
    return first


def _operand(first: Selection, part: Any) -> Any:
    operand = part._whole if isinstance(part, Selection) else lower(part)
    if not isinstance(operand, Tracer) or operand.dtype.kind != "f" or not operand.recording.depth:
        return operand
    # The other elements are cut out of the gradient, where even 0 times their NaN is NaN.
    dtype = result_type(first._whole, operand) if operand.weak else operand.dtype
    return np.where(first._chosen, operand.astype(dtype, copy=False), dtype.type(1))


def _set(target: Any, index: Any, selection: Selection) -> Any:
    if not is_traced_mask(index := lower(index)):
        return NotImplemented
    target = target._promote() if hasattr(type(target), "_promote") else lower(target)
    return None if write_back(selection, target, index) else NotImplemented


@handles("write_back")
def write_back(value: Any, target: Tracer, mask: Any) -> bool:
    """`target[mask] = value` as a Where, if the value was selected by the same mask."""
    if not isinstance(value, Selection) or value._gathered is not None or not is_traced_mask(mask):
        return False
    if not _is_alike(value, mask, target.ndim) or any(map(dims.differ, mask.dims, target.dims)):
        return False
    write(
        target, np.where(value._chosen, lift(target.recording, value._whole, target.dtype), target)
    )
    return True


def _is_alike(selection: Selection, mask: Tracer, rank: int) -> bool:
    read = mask.recording.read
    return selection._whole.ndim == rank and _are_equal(read(selection._mask), read(mask), set())


def _are_equal(a: Value, b: Value, checked: set[Any]) -> bool:
    """Whether the same ops made both from the same values: `x > 0` may be written twice."""
    a, b = (value.inputs[0] if _is_copy(value) else value for value in (a, b))
    if a.tensor == b.tensor or (a.tensor, b.tensor) in checked:
        return True
    checked.add((a.tensor, b.tensor))
    if a.is_constant and b.is_constant:
        return constants.fingerprint(a.constant) == constants.fingerprint(b.constant)
    first, second = (
        (v.op, v.tensor.slot, v.node.attrs, v.node.control, len(v.inputs)) for v in (a, b)
    )
    if a.op is not b.op or not a.op.pure or len(checked) > _MOST_COMPARED or first != second:
        return False
    return all(_are_equal(x, y, checked) for x, y in zip(a.inputs, b.inputs, strict=True))


def _is_copy(value: Value) -> bool:
    return value.op is ops.Snapshot


def _count(selection: Selection) -> Any:
    return HANDLERS["convert"](selection._mask.sum(), int)


def _row(selection: Selection) -> tuple[Any, ...]:
    return selection._whole.shape[selection._mask.ndim :]


_MEASURES: dict[str, Callable[[Selection], Any]] = {
    "dtype": lambda selection: selection._whole.dtype,
    "ndim": lambda selection: 1 + len(_row(selection)),
    "shape": lambda selection: (_count(selection), *_row(selection)),
    "size": lambda selection: _count(selection) * math.prod(_row(selection)),
}
_NEUTRAL = {"sum": 0, "prod": 1, "any": 0, "all": 1, "count_nonzero": 0}
_REDUCTIONS = {*_NEUTRAL, "max", "min", "amax", "amin", "mean", "var", "std"}


def _reduce(selection: Selection, name: str, axis: Any = None, *more: Any, **options: Any) -> Any:
    whole, ddof = selection._whole, options.pop("ddof", 0)
    if more or options or not (axis is None or (type(axis) is int and axis == 0)):
        return NotImplemented
    axes = tuple(range(whole.ndim if axis is None else selection._mask.ndim))
    if name in _NEUTRAL:
        return getattr(np, name)(selection._filled(_NEUTRAL[name]), axes)
    if name not in ("mean", "var", "std"):
        neutral = ops.extreme(whole.dtype, highest=name.endswith("min"))
        extreme = getattr(np, name)(selection._filled(neutral), axes)
        some = HANDLERS["library"](whole.recording, _not_empty, (selection._mask.any(),), {})
        return np.where(some, extreme, extreme.dtype.type(0))[()]
    count = _count(selection) * math.prod(_row(selection) if axis is None else ())
    dtype = whole.dtype if whole.dtype.kind == "f" else np.dtype("float64")
    wide = np.promote_types(dtype, "float32")
    mean = selection._filled(0).sum(axes, wide) / count
    if name != "mean":
        squares = np.square(np.where(selection._chosen, whole - mean, wide.type(0)))
        variance = squares.sum(axes) / np.maximum(count - ddof, 0).astype(wide)
        mean = variance if name == "var" else np.sqrt(variance)
    return mean.astype(dtype, copy=False)


def _not_empty(any_selected: Any) -> Any:
    if not any_selected:
        raise ValueError("the mask selects nothing, so there is no maximum or minimum")
    return any_selected
