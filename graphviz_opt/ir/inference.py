"""Type inference for one node, including what can be known of a computed shape's elements."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import dims
from .op import Op
from .spec import INT64, Spec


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
    if inferred.can_track_elements and not dynamic:
        elements = _elements(op, operands, attrs, inferred)
        if elements is not None:
            return (Spec(inferred.shape, inferred.dtype, elements),)
    return (inferred,)


def _as_attribute(spec: Spec) -> Any:
    if spec.elements is not None:
        return spec.elements[0] if spec.rank == 0 else spec.elements
    return (None,) * spec.sizes[0] if spec.rank == 1 and spec.can_track_elements else None


def _elements(
    op: Op, operands: Sequence[Spec], attrs: Mapping[str, Any], result: Spec
) -> tuple[Any, ...] | None:
    if all(spec.elements is None for spec in operands):
        return None
    if not all(spec.can_track_elements for spec in operands):
        return None
    arrays = [
        np.array(spec.elements or (None,) * (spec.size or 0), object).reshape(spec.sizes)
        for spec in operands
    ]
    if op.name == "Gather":
        if not dims.all_ints(operands[1].elements):
            return None
        arrays[1] = arrays[1].astype(INT64)
    if op.moves_data and op.evaluate is not None:
        return tuple(np.array(op.evaluate(np, *arrays, **attrs), object).flat)
    if op.name in _ARITHMETIC and result.dtype is not None and result.dtype.name in _SIZE_TYPES:
        columns = zip(*(array.flat for array in np.broadcast_arrays(*arrays)), strict=True)
        return tuple(_combine(op.name, column, result) for column in columns)
    return None


_SIZE_TYPES = ("int32", "int64")
_ARITHMETIC = ("Cast", "Add", "Mul", "FloorDiv", "TruncDiv")


def _combine(op: str, column: tuple[Any, ...], result: Spec) -> dims.Dim | None:
    if None in column:
        return None
    # A symbol stands for a size, so it must never come to stand for a negative number.
    if not dims.all_ints(column) and any(isinstance(item, int) and item < 0 for item in column):
        return None
    if op == "Cast":
        element = column[0]
    elif op in ("Add", "Mul"):
        element = dims.total(column) if op == "Add" else dims.product(column)
    else:
        element = dims.quotient(*column)
    limits = np.iinfo(np.dtype(result.dtype))
    overflows = isinstance(element, int) and not limits.min <= element <= limits.max
    return None if overflows else element
