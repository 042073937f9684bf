"""Integer arithmetic as NumPy does it: exact, wrapping, and 0 for a division by zero.

ONNX Runtime stops at such a division, and computes sums, products and powers in float64. A graph
that came from ONNX means no more than ONNX does, so its nodes are written plainly.
"""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from graphviz_opt.ir import dims
from graphviz_opt.ir.spec import FLOATS, INT64, INTEGERS

from .draft import Wire, equal, rank_of, where
from .shapes import squeeze

_EXACT_BITS = 53  # of a float64
_MOST_TERMS = 2**31  # of a sum whose length is not known


def needs_emulation(x: Wire) -> bool:
    return x.dtype in INTEGERS and not x.draft.is_from_onnx


def _traps(divisor: Wire) -> Wire | None:
    """Where a division may stop the runtime: at 0, and at -1 if the quotient overflows."""
    numbers = (0, -1) if divisor.dtype is not None and divisor.dtype.kind == "i" else (0,)
    if not needs_emulation(divisor):
        return None
    if divisor.array is not None and not np.isin(divisor.array, numbers).any():
        return None
    return functools.reduce(operator.or_, (equal(divisor, number) for number in numbers))


def safe_divisor(y: Wire) -> Wire:
    """A divisor that leaves the same remainders."""
    traps = _traps(y)
    return y if traps is None else where(traps, 1, y)


def quotient(x: Wire, y: Wire) -> Wire:
    """Rounded towards zero. To divide by 0 or by -1 is to multiply by it."""
    traps = _traps(y)
    result: Wire = x / y if traps is None else x / where(traps, 1, y) * where(traps, y, 1)
    return result


def power(x: Wire, exponent: int) -> Wire:
    """By repeated squaring, for an exponent of 1 or more."""
    if exponent == 1:
        return x
    half = power(x * x, exponent // 2)
    return half * x if exponent % 2 else half


def total(x: Wire, add_up: Callable[[Wire], Wire]) -> Wire:
    """Adds up groups of bits that are short enough for their sum to be exact."""
    cast = x.made_by("Cast")
    first = cast.inputs[0] if cast else None
    is_widened = first is not None and first.dtype is not None and first.dtype not in FLOATS
    bits = 8 * min(x.dtype.itemsize, first.dtype.itemsize if first and is_widened else 8)
    group = _EXACT_BITS - (x.spec.size or _MOST_TERMS).bit_length()

    def from_bit(start: int, rest: Wire) -> Wire:
        if bits - start <= group:
            return add_up(rest)
        high = rest / 2**group
        result: Wire = add_up(rest - high * 2**group) + from_bit(start + group, high) * 2**group
        return result

    return from_bit(0, x.cast(INT64)).cast(x.dtype)


def product(x: Wire, axes: Sequence[int], keepdims: bool) -> Wire:
    out, axes, sizes = x.draft, dims.axes_in(rank_of(x), axes), x.spec.shape or ()
    result = x.cast(INT64)
    for axis in axes:
        size = sizes[axis]
        if isinstance(size, int) and size > 0:
            result = _multiply_halves(result, axis, size)
        else:
            shape = out.add("Shape", result)
            is_axis = out.constant(np.arange(len(sizes)) == axis)
            ones = out.add("Expand", INT64.type(1), where(is_axis, 1, shape))
            places = out.add("Expand", INT64.type(0), shape)
            result = out.add("ScatterElements", ones, places, result, axis=axis, reduction="mul")
    return (result if keepdims else squeeze(out, result, axes)).cast(x.dtype)


def _multiply_halves(x: Wire, axis: int, size: int) -> Wire:
    def part(start: int, stop: int) -> Wire:
        return x.draft.apply("Slice", x, starts=(start,), stops=(stop,), steps=(1,), axes=(axis,))

    if size == 1:
        return x
    half = size // 2
    result = _multiply_halves(part(0, half) * part(half, 2 * half), axis, half)
    return result * part(size - 1, size) if size % 2 else result
