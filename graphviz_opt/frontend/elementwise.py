"""NumPy's elementwise functions that are not ufuncs, on tracers."""

import functools
import math
import sys
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir.spec import BOOL, FLOAT32, FLOAT64

from .dispatch import handles
from .location import untraceable
from .tracer import as_arrays, lift, record, recording_of
from .ufuncs import result_type
from .writes import write_out

_LAST_EXACT_POWER_OF_TEN = 22

handles(np.real)(lambda val: val)
handles(np.imag)(lambda val: np.zeros_like(val)[()])
handles(np.iscomplexobj)(lambda x: False)
handles(np.isrealobj)(lambda x: True)
handles(np.fix)(lambda x: np.trunc(x))


@handles(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    recording, dtype = recording_of(condition, x, y), result_type(x, y)
    branches = [np.array(item).astype(dtype) if type(item) is int else item for item in (x, y)]
    result = record(
        ops.Where,
        lift(recording, condition, BOOL),
        *(lift(recording, item, dtype) for item in branches),
    )
    result.scalar = False
    return result


@handles(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    recording = recording_of(condlist, choicelist)
    result = lift(recording, default, result_type(*choicelist, default))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = np.where(condition, choice, result)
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
    (a,) = as_arrays(lift(recording_of(a, low, high), a))  # only the bounds adapt their dtype
    if a.dtype.kind in "iu":
        # NumPy ignores a bound that cannot be reached.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    dtype = result_type(*(item for item in (a, low, high) if item is not None))
    result: Any = lift(a.recording, a, dtype)
    result = result if low is None else np.maximum(result, low)
    result = result if high is None else np.minimum(result, high)
    return write_out(out, a.copy() if result is a else result)


def _power_of_ten(decimals: int) -> float:
    if abs(decimals) > sys.float_info.max_10_exp:
        raise untraceable(f"no float can be rounded to {decimals} decimals")
    return 10.0 ** abs(int(decimals))


@handles(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    if a.dtype == BOOL:
        if decimals:
            raise untraceable("a bool array cannot be rounded to decimals. Convert it first.")
        return np.rint(a)
    if a.dtype.kind != "f":
        return a.copy() if decimals >= 0 else round_(a.astype(FLOAT64), decimals).astype(a.dtype)
    scale = _power_of_ten(decimals)
    if decimals == 0:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@handles("round")
def round_python_float(x: Any, digits: int) -> Any:
    """Python rounds the exact value: 0.15 is a little less than it looks, and becomes 0.1.

    NumPy gives 0.2, because 0.15 * 10 is rounded to 1.5 first. What that lost breaks the tie here.
    """
    if digits <= 0:
        return round_(x, digits)
    scale = _power_of_ten(digits)
    scaled = x * scale
    if digits <= _LAST_EXACT_POWER_OF_TEN:
        is_tie = abs(scaled - np.rint(scaled)) == 0.5
        scaled = np.where(is_tie, scaled + np.sign(_lost_in_product(x, scale)) / 4, scaled)
    return np.where(abs(scaled) < 2.0**53, np.rint(scaled) / scale, x)[()]


def _lost_in_product(x: Any, y: float) -> Any:
    """Dekker's method: the halves of two floats are short enough to multiply without rounding."""
    x_high, y_high = x.astype(FLOAT32).astype(FLOAT64), float(np.float32(y))
    x_low, y_low = x - x_high, y - y_high
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low


@handles(np.nan_to_num)
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    finite = where(x == math.inf, largest if posinf is None else posinf, x)
    finite = where(x == -math.inf, -largest if neginf is None else neginf, finite)
    return where(np.isnan(x), nan, finite)


@handles(np.sinc)
def sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.where(x == 0, 1, np.sin(angle) / np.where(x == 0, 1, angle))


@handles(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = as_arrays(p, x)
    return functools.reduce(lambda total, term: total * x + term, p, np.zeros_like(x))


@handles(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b * 1.0  # an integer difference could wrap
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _python_bool(answer: Any) -> Any:
    answer.weak = True
    return answer


handles(np.allclose)(lambda *args, **kwargs: _python_bool(np.all(isclose(*args, **kwargs))))
handles(np.array_equal)(lambda a, b: np.shape(a) == np.shape(b) and _python_bool(np.all(a == b)))
handles(np.isin)(lambda x, options: np.any(np.expand_dims(x, -1) == np.ravel(options), -1))
