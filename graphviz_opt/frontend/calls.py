"""Decides what a call of a NumPy function or an operator does, from the kinds of its operands.

- On concrete values alone, NumPy runs it now.
- On numbers that vary, the script runs it before each call.
- On anything traced, a handler records it. Where there is none, it becomes a library node.
"""

import copy
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt.ir.spec import DTYPES

from .dispatch import HANDLERS, dispatch, handles
from .library import library_call, name_of, writes_first_argument
from .location import TracingError, withdraw
from .masks import Selection, on_selections
from .proxy import (
    IN_PLACE,
    OPERATIONS,
    Args,
    Kwargs,
    Member,
    Proxy,
    as_ndarray,
    detached,
    leaves,
    lower,
    lowered,
    mapped,
)
from .recording import Reach, Recording, TooLong
from .standins import LocalArray, Number, StandIn, is_traceable_number, new_input, repeated
from .tracer import TAKE_LIKE, Tracer, lift, unlisted
from .values import Source

_TAKE_SIZES = {np.empty, np.eye, np.identity, np.ones, np.zeros}
_TAKE_LISTS = {
    np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack, np.select,
    np.linalg.multi_dot, np.zeros, np.ones, np.empty, np.full,
}  # fmt: skip
_ASK_THE_TYPE: set[Any] = {np.isscalar, np.iterable}
# A library node would see the executor's layout in memory, which need not be NumPy's.
_SEE_THE_LAYOUT = {np.reshape, np.ravel, np.lib.stride_tricks.as_strided}


@handles("call")
def call(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if function in _ASK_THE_TYPE:
        return function(*args, **kwargs)
    parts = list(leaves((args, kwargs)))
    if any(isinstance(part, Selection) for part in parts):
        result = on_selections(function, args, kwargs)
        if result is not NotImplemented:
            return result
    numbers = [part for part in parts if isinstance(part, Number)]
    if is_traced([part for part in parts if not isinstance(part, Number)]):
        return _record(recording, function, args, kwargs)
    if not numbers:
        return run_now(recording, function, args, kwargs)
    if function in _TAKE_SIZES:
        return run_now(recording, function, *_with_values((args, kwargs)))
    if any(isinstance(part, np.ndarray) for part in parts):
        return _record(recording, function, args, kwargs)
    return _on_numbers(recording, function, args, kwargs, numbers)


def is_traced(value: Any) -> bool:
    """Whether any of these nested arguments may differ from one call to the next."""
    return any(
        isinstance(item, Tracer | Selection) or (isinstance(item, StandIn) and item._is_traced)
        for item in leaves(value)
    )


def _with_values(value: Any) -> Any:
    return mapped(lambda item: item.known() if isinstance(item, Tracer) else item, lowered(value))


def run_now(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The arrays that come of it get stand-ins, since a traced value may yet be written to them."""
    function = np.zeros if function is np.empty else function  # the same graph on every trace
    result = function(*lowered(args), **lowered(kwargs))
    operands = [part for part in leaves((args, kwargs)) if isinstance(part, np.ndarray | Proxy)]
    if function is as_ndarray or recording.choices.reach is Reach.WEIGHTS:
        return result
    found = -1

    def stand_in(array: Any) -> Any:
        nonlocal found
        found += 1
        if type(array) is not np.ndarray or array.dtype not in DTYPES:
            return array
        for operand in operands:
            real = operand._real if isinstance(operand, Proxy) else operand
            if array is real:
                return operand
            if (
                array.base is not None
                and isinstance(real, np.ndarray)
                and np.may_share_memory(array, real)
            ):
                if not isinstance(operand, LocalArray):
                    return array
                again = _same_view(recording, function, detached((args, kwargs)), operand, found)
                return LocalArray(array, recording, operand, again)
        return LocalArray(array, recording)

    return mapped(stand_in, result)


def _same_view(
    recording: Recording, function: Any, given: Any, parent: LocalArray, position: int
) -> Callable[[Tracer], Any]:
    def view(tracer: Tracer) -> Any:
        args, kwargs = mapped(lambda item: tracer if item is parent else item, given)
        return list(leaves(_record(recording, function, args, kwargs)))[position]

    return view


def _on_numbers(
    recording: Recording, function: Any, args: Args, kwargs: Kwargs, numbers: list[Number]
) -> Any:
    script, roots = recording.script, set().union(*(number._roots for number in numbers))
    path = max((number._source.path for number in numbers), key=len)

    def stand_in(value: Any, variable: str) -> Any:
        source = Source(path, variable, value, may_fix=True)
        if type(value) is tuple:
            return tuple(map(stand_in, value, script.unpack(variable, len(value))))
        script.guard_type(variable, type(value))
        if is_traceable_number(value):
            return Number(value, recording, source, roots)
        if type(value) is np.ndarray and value.dtype in DTYPES:
            return value if recording.choices.is_snapshot else new_input(recording, source).copy()
        script.guard_value(variable, copy.deepcopy(value))
        recording.values.looked_at |= roots
        return value

    result = stand_in(*repeated(recording, function, args, kwargs))
    if not recording.choices.is_snapshot:
        return result
    if not any(isinstance(part, Number | np.ndarray) for part in leaves(result)):
        return result
    # No script runs before a snapshot, so the graph must do this arithmetic itself.
    traced = _record(recording, function, args, kwargs)
    if not isinstance(result, Number) or not isinstance(traced, Tracer):
        return traced
    result._tracer = traced
    return result


def _record(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    targets = _targets(function, args, kwargs)
    for target in targets:
        if isinstance(target, LocalArray):
            target._promote()
    if function is operator.getitem and isinstance(args[1], list):
        args = (args[0], call(recording, np.array, args[1:], {}) if args[1] else [])
    operands, named = lowered(args), lowered(kwargs)
    try:
        result = _handled(recording, function, operands, named, bool(targets))
    except TracingError as error:
        tracers = [part for part in leaves((operands, named)) if isinstance(part, Tracer)]
        if targets or isinstance(error, TooLong) or not all(t.may_fix for t in tracers):
            raise
        withdraw(error)
        return run_now(recording, function, *_with_values((operands, named)))
    given = (part for part in leaves((args, kwargs)) if isinstance(part, StandIn))
    return next((part for part in given if part._tracer is result is not None), result)


def _targets(function: Any, args: Args, kwargs: Kwargs) -> list[Any]:
    """The arrays that a call writes to, or takes a view of by a traced index."""
    found = [item for item in leaves(kwargs.get("out")) if item is not None]
    if function in IN_PLACE or function is operator.setitem or writes_first_argument(function):
        found += args[:1]
    elif isinstance(function, np.ufunc):
        found += args[function.nin :]
    elif function is operator.getitem and isinstance(args[0], LocalArray):
        arrays = (part for part in leaves(args[1]) if isinstance(part, np.ndarray))
        found += [] if any(array.ndim for array in arrays) else args[:1]
    return found


def _handled(recording: Recording, function: Any, args: Args, kwargs: Kwargs, writes: bool) -> Any:
    if function in OPERATIONS or function is as_ndarray or isinstance(function, Member):
        if type(args[0]) is np.ndarray and (not writes or function is operator.getitem):
            args = (lift(recording, args[0]), *args[1:])
        return function(*args, **kwargs)
    ufunc = getattr(function, "__self__", function)
    if isinstance(ufunc, np.ufunc):
        return function(*(args if function == ufunc.at else map(unlisted, args)), **kwargs)
    if function not in HANDLERS:
        return library_call(recording, function, args, kwargs)
    like = next(part for part in leaves((args, kwargs)) if isinstance(part, Tracer))
    kwargs = {key: item for key, item in kwargs.items() if key != "like"}
    first = args[:1] if function in _TAKE_LISTS else tuple(map(unlisted, args[:1]))
    named = kwargs | ({"like": like} if function in TAKE_LIKE else {})
    try:
        return dispatch(name_of(function), function, *first, *args[1:], **named)
    except TracingError as refusal:
        if isinstance(refusal, TooLong) or function in _SEE_THE_LAYOUT:
            raise
        try:
            result = library_call(recording, function, args, kwargs)
        except TracingError as second:
            withdraw(second)
            raise refusal from None
        withdraw(refusal)
        return result


def convert(recording: Recording, kind: type, item: Any) -> Any:
    """`float(item)` or `np.float32(item)`, where the item is traced or varies."""
    if isinstance(item, Number):
        return _on_numbers(recording, kind, (item,), {}, [item])
    return HANDLERS["convert"](unlisted(lower(item)), kind)
