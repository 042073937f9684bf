"""Stand-ins for arrays and numbers whose values are at hand. Each becomes a tracer when it must."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Spec
from graphviz_opt.ir.spec import DTYPES, checked_dtype, is_on_gpu

from .dispatch import (
    HANDLERS,
    OPERATIONS,
    Args,
    Kwargs,
    Proxy,
    as_ndarray,
    detached,
    leaves,
    mapped,
)
from .recording import Recording, Source, current_recording, has_own_semantics, on_host
from .tracer import Tracer, lift

_TO_PYTHON = (bool, int, float, complex, hash, operator.index, as_ndarray)


def is_traceable_array(item: Any) -> bool:
    if is_on_gpu(item) or (issubclass(type(item), np.ndarray) and not has_own_semantics(item)):
        return item.dtype in DTYPES
    return False


def is_traceable_number(item: Any) -> bool:
    if issubclass(type(item), np.generic):
        return item.dtype in DTYPES
    return type(item) is float or (type(item) is int and -(2**63) <= item < 2**63)


def new_input(recording: Recording, source: Source, spec: Spec | None = None) -> Tracer:
    """An input like the source's example, or of this type if it has none."""
    example = source.example
    weak = isinstance(example, int | float) and not isinstance(example, np.generic)
    spec = spec or Spec.of(np.asarray(example) if weak else example)
    recording.locate()
    value = recording.builder.input(source.path, spec, **({"weak": True} if weak else {}))
    recording.sources[value.tensor.node] = source
    strides = [abs(stride) for stride in getattr(example, "strides", ())]
    tracer = Tracer(recording, value, scalar=isinstance(example, np.generic), weak=weak)
    tracer.permuted = strides != sorted(strides, reverse=True)
    tracer.memory.depth, tracer.memory.argument = 0, source.path
    if type(example) is np.ndarray and not example.flags.c_contiguous:
        tracer.memory.example = example
    tracer.source = source
    recording.inputs.append(tracer)
    return tracer


class StandIn(Proxy):
    _meets_arrays = True
    _recording: Recording
    _tracer: Tracer | None = None

    @property
    def _is_traced(self) -> bool:
        """Whether an operation on it must be recorded."""
        return True

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if current_recording.get() is self._recording or _any_traced(self._recording, args):
            return HANDLERS["call"](self._recording, function, args, kwargs)
        return function(*outside(args), **outside(kwargs))

    def _outside(self) -> Any:
        """What it is to another thread, and once the trace has ended."""
        return self._real


def _any_traced(recording: Recording, args: Args) -> bool:
    """A traced function may hand its tracers to a thread of its own."""
    return recording.is_open and any(isinstance(item, Tracer) for item in leaves(args))


def outside(value: Any) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, StandIn):
            return item._outside()
        return item._lower() if isinstance(item, Proxy) else item

    return mapped(plain, value)


class StateArray(StandIn):
    """An array that existed before the call. It is an input once the function touches it."""

    def __init__(self, real: Any, recording: Recording, source: Source) -> None:
        self._recording, self._source, self._is_fixed = recording, source, False

    def _lower(self) -> Tracer:
        if self._tracer is None:
            self._tracer = HANDLERS["array_input"](self._recording, self._source)
        return self._tracer

    def _outside(self) -> Any:
        # That thread may be working for the traced function, so the contents are now assumed.
        if self._recording.is_open and not self._is_fixed:
            self._is_fixed = True
            guard_contents(self._recording, self._source.variable, self._real)
        return self._real


def guard_contents(recording: Recording, variable: str, array: Any) -> Any:
    """A read-only copy, which the array must equal on every call."""
    frozen = on_host(array).copy(order="K")
    frozen.flags.writeable = False
    recording.script.guard_value(
        recording.script.read(recording.script.call(on_host, [variable])), frozen
    )
    return frozen


class LocalArray(StandIn):
    """An array that the function made from concrete values, as by `np.zeros(n)`.

    NumPy computes with it as usual until a traced value is written into it or into a view of it.
    From then on it is a tracer, which starts from what it held.
    """

    def __init__(
        self,
        real: Any,
        recording: Recording,
        parent: LocalArray | None = None,
        view: Callable[[Tracer], Any] | None = None,
    ) -> None:
        self._recording, self._parent, self._view = recording, parent, view
        self._owner: LocalArray = self if parent is None else parent._owner
        self._depth = recording.depth

    @property
    def _is_traced(self) -> bool:
        return self._owner._tracer is not None

    def _lower(self) -> Any:
        return self._promote() if self._is_traced else self._real

    _outside = _lower

    def _promote(self) -> Tracer:
        if self._tracer is None:
            if self._parent is not None and self._view is not None:
                self._tracer = self._view(self._parent._promote())
            else:
                self._tracer = lift(self._recording, self._real).copy("K")
                self._tracer.memory.depth = self._depth
        return self._tracer

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))  # type: ignore[index]


class Number(StandIn):
    """A number that changes from call to call, such as a learning rate or a counter.

    The script repeats Python's arithmetic on it, so only what meets an array becomes an input. A
    question about it, such as `t % 100 == 0`, is answered now and guarded.
    """

    def __init__(self, real: Any, recording: Recording, source: Source, roots: set[str]) -> None:
        self._recording, self._source, self._roots = recording, source, roots

    def _lower(self) -> Tracer:
        if self._tracer is None:
            self._tracer = new_input(self._recording, self._source)
        self._tracer.number = self
        return self._tracer

    def _outside(self) -> Any:
        return answer(lambda value: value, self) if self._recording.is_open else self._real

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        recording = self._recording
        if function in (copy.copy, copy.deepcopy):
            return self
        if current_recording.get() is recording and function in (str, repr, format):
            recording.suspects |= self._roots
            render = repr if function is repr else lambda value: function(value, *args[1:])
            return recording.texts.marker(self, render, "number", may_be_lost=False)
        is_cast = current_recording.get() is recording and function in (int, float, operator.index)
        if is_cast and (decoy := recording.texts.decoy(self)):
            recording.suspects |= self._roots
            return decoy if function is float else int(decoy)
        if recording.is_open and function in _TO_PYTHON:
            value = answer(bool, self) if function is bool else self._outside()
            return function(value, *args[1:], **kwargs)
        if function in OPERATIONS and not all(map(self._computes_with, args)):
            return NotImplemented
        return super()._apply(function, args, kwargs)

    def _computes_with(self, other: Any) -> bool:
        sequences = (list, tuple) if isinstance(self._real, np.generic) else ()
        return isinstance(other, (int, float, complex, np.generic, np.ndarray, *sequences))


def repeated(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> tuple[Any, str]:
    """A call on plain values and Numbers: its result now, and a variable for it in the script."""
    script = recording.script

    def expression(item: Any) -> str:
        if isinstance(item, Number):
            return item._source.variable
        if type(item) in (list, tuple) and any(isinstance(x, Number) for x in leaves(item)):
            return script.call(type(item), [f"[{', '.join(map(expression, item))}]"])
        if type(item) is slice:
            return script.call(slice, map(expression, (item.start, item.stop, item.step)))
        return script.constant(detached(item))

    args, kwargs = mapped(_lower_unless_number, (args, kwargs))
    try:
        value = function(*mapped(_real, args), **mapped(_real, kwargs))
    except Exception:
        fixed((args, kwargs))  # the function may catch it, and other values may raise nothing
        raise
    named = [f"**{{{script.constant(key)}: {expression(item)}}}" for key, item in kwargs.items()]
    return value, script.read(script.call(function, [*map(expression, args), *named]))


def _real(item: Any) -> Any:
    return item._real if isinstance(item, Number) else item


def _lower_unless_number(item: Any) -> Any:
    return item._lower() if isinstance(item, Proxy) and not isinstance(item, Number) else item


def answer(question: Any, *operands: Any) -> Any:
    """`question(*operands)`, where some are Numbers. Each call must give the same answer."""
    numbers = [item for item in operands if isinstance(item, Number)]
    if not numbers:
        return question(*operands)
    recording = numbers[0]._recording
    value, variable = repeated(recording, question, operands, {})
    recording.script.guard_value(variable, value)
    recording.values.looked_at.update(*(number._roots for number in numbers))
    return value


def fixed(value: Any) -> Any:
    """Nested arguments with each Number replaced by its value, which is guarded."""
    return mapped(lambda item: item._outside() if isinstance(item, Number) else item, value)


def checked_spec(path: str, example: Any) -> Spec:
    if has_own_semantics(example):
        raise Error(f"The argument {path!r} is a {type(example).__name__}: pass a plain array")
    try:
        spec = (
            example
            if isinstance(example, Spec)
            else Spec.of(np.asarray(example) if isinstance(example, float) else example)
        )
        checked_dtype(np.dtype(spec.dtype))  # a graph can hold bfloat16, but a trace cannot
    except Error as error:
        raise Error(f"The argument {path!r}: {error}") from None
    if spec.shape is None or spec.dtype is None:
        raise Error(f"The argument {path!r} needs a known rank and dtype to be traced")
    return Spec(spec.shape, spec.dtype)
