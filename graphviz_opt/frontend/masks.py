"""`x[mask] *= c` with a traced mask, although the shape of `x[mask]` is not known."""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphviz_opt.ir import Error, dims

from .location import untraceable
from .recording import Memory
from .tracer import Tracer
from .ufuncs import result_type
from .writes import write


def is_traced_mask(index: Any) -> bool:
    return isinstance(index, Tracer) and index.dtype.kind == "b"


def mask_error() -> Error:
    return untraceable(
        "the shape of x[mask] depends on the mask's values. Use np.where(mask, x, 0)."
    )


class Selection(NDArrayOperatorsMixin):
    """`x[mask]`, which can only be updated in place and then assigned to `x[mask]`.

    It holds all of `x`, and the mask picks from that when it is written back.
    """

    def __init__(self, source: Tracer, mask: Tracer) -> None:
        self._error = mask_error()
        if not 0 < mask.ndim <= source.ndim or any(map(dims.differ, mask.dims, source.dims)):
            raise self._error
        self._source, self._mask, self._mask_writes = source, mask, mask.memory.writes
        self._row_rank = source.ndim - mask.ndim
        self._chosen = mask[(..., *[None] * self._row_rank)]
        self._whole = source.copy()
        self._key = Memory(source.recording.depth)
        source.recording.unsaved[self._key] = self._error

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        first, *others = inputs
        is_in_place = first is self and kwargs.keys() == {"out"} and kwargs["out"][0] is self
        is_elementwise = method == "__call__" and ufunc.signature is None
        if not is_in_place or not is_elementwise:
            raise self._error
        if any(np.ndim(other) > self._row_rank for other in others):
            raise self._error  # it would have to fit the number of selected elements
        if self._source.recording.depth:
            self._whole, *others = map(self._chosen_only, (self._whole, *others))
        if ufunc is np.power:  # the operator takes shortcuts that the function does not
            self._whole **= others[0]
        else:
            ufunc(self._whole, *others, out=self._whole)
        return self

    def _chosen_only(self, operand: Any) -> Any:
        """Cuts the other elements out of the gradient, where even 0 times their NaN is NaN."""
        if not isinstance(operand, Tracer) or operand.dtype.kind != "f":
            return operand
        dtype = result_type(self._whole, operand)
        return np.where(self._chosen, operand.astype(dtype, copy=False), dtype.type(1))

    def write_back(self, target: Tracer, mask: Any) -> None:
        same_mask = mask is self._mask and mask.memory.writes == self._mask_writes
        if target is not self._source or not same_mask:
            raise self._error
        write(target, np.where(self._chosen, self._whole, target))
        target.recording.unsaved.pop(self._key, None)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self._error

    __array__ = __array_function__ = __getitem__ = __setitem__ = __iter__ = __len__ = _refuse
    __bool__ = __float__ = __int__ = __index__ = __round__ = __copy__ = __deepcopy__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else self._error
