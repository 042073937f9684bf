"""Type inference for one node, including what can be known of a computed shape's elements."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import dims
from .dims import Dim
from .op import Op
from .sizes import Size
from .spec import BOOL, INT64, MOST_TRACKED_ELEMENTS, Elements, Spec

_SIZE_TYPES = (np.dtype("int32"), INT64)


def infer(
    op: Op, inputs: Sequence[Spec], attrs: Mapping[str, Any], dynamic: Sequence[str] = ()
) -> tuple[Spec, ...]:
    count = len(inputs) - len(dynamic)
    operands = inputs[:count]
    if dynamic:
        attrs = {**attrs, **dict(zip(dynamic, map(_as_attribute, inputs[count:]), strict=True))}
    inferred = op.infer(*operands, **attrs)
    if not isinstance(inferred, Spec):
        return tuple(inferred)
    if _is_short(inferred) and all(dims.all_ints(spec.elements) for spec in inputs[count:]):
        elements = _elements(op, operands, attrs, inferred)
        if elements is not None:
            return (Spec(inferred.shape, inferred.dtype, elements),)
    return (inferred,)


def _as_attribute(spec: Spec) -> Any:
    if spec.elements is not None:
        return spec.elements[0] if spec.rank == 0 else spec.elements
    return (None,) * spec.sizes[0] if spec.rank == 1 and spec.can_track_elements else None


def _is_short(spec: Spec) -> bool:
    """Whether a tensor could be a shape, or the result of comparing two."""
    if spec.dtype is None or spec.dtype != BOOL:
        return spec.can_track_elements
    return spec.rank in (0, 1) and type(spec.size) is int and spec.size <= MOST_TRACKED_ELEMENTS


def _elements(
    op: Op, operands: Sequence[Spec], attrs: Mapping[str, Any], result: Spec
) -> Elements | None:
    if all(spec.elements is None for spec in operands) or not all(map(_is_short, operands)):
        return None
    arrays = [
        np.array(spec.elements or (None,) * (spec.size or 0), object).reshape(spec.sizes)
        for spec in operands
    ]
    if op == "Gather":
        if not dims.all_ints(operands[1].elements):
            return None
        arrays[1] = arrays[1].astype(operands[1].dtype)
    if op.moves_data and op.evaluate is not None:
        return tuple(np.array(op.evaluate(np, *arrays, **attrs), object).flat)
    if not any(result.dtype == dtype for dtype in (*_SIZE_TYPES, BOOL)):
        return None
    if op == "Prod" and len(attrs["axes"]) == 1:
        return (_fitted(_product(*arrays[0].flat), result),)
    if op not in _ELEMENTWISE or (op == "Cast" and result.dtype == BOOL):
        return None
    columns = zip(*(array.flat for array in np.broadcast_arrays(*arrays)), strict=True)
    return tuple(_fitted(_ELEMENTWISE[op](*column), result) for column in columns)


def _fitted(element: Dim | None, result: Spec) -> Dim | None:
    if isinstance(element, Size):
        return None  # `specialize` works these out, where a shape depends on them
    if not isinstance(element, int) or result.dtype == BOOL:
        return element
    limits = np.iinfo(str(result.dtype))
    return int(element) if limits.min <= element <= limits.max else None


def _is_negative(item: Dim | None) -> bool:
    return isinstance(item, int) and item < 0


def _on_sizes(combine: Callable[[Sequence[Dim]], Dim | None]) -> Callable[..., Dim | None]:
    """A symbol stands for a size, so it must never come to stand for a negative number."""

    def guarded(*items: Any) -> Dim | None:
        if None in items or (not dims.all_ints(items) and any(map(_is_negative, items))):
            return None
        return combine(items)

    return guarded


def _equal(a: Dim | None, b: Dim | None) -> bool | None:
    if a is None or b is None:
        return None
    is_decided = a == b or dims.all_ints((a, b)) or _is_negative(a) or _is_negative(b)
    return a == b if is_decided else None


def _where(condition: Dim | None, a: Dim | None, b: Dim | None) -> Dim | None:
    if condition is None:
        return None
    return a if condition else b


_product = _on_sizes(dims.product)
_quotient = _on_sizes(lambda items: dims.quotient(*items))
_ELEMENTWISE: dict[str, Callable[..., Dim | None]] = {
    "Cast": lambda item: item,
    "Add": _on_sizes(dims.total),
    "Sub": _on_sizes(lambda items: dims.difference(*items)),
    "Mul": _product,
    "FloorDiv": _quotient,
    "TruncDiv": _quotient,
    # PyTorch writes `expand` as Where(Equal(shape, -1), 1, shape).
    "Equal": _equal,
    "Where": _where,
}
