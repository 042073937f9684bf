"""Sizes that `jit` has seen change. The graph has a symbol for each, and the script its value.

`x.shape[0]` is then a traced integer with a *formula*: a `Number`, with which the script repeats
Python's arithmetic. So `assert length <= 512` is answered and guarded, and never enters the graph.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphviz_opt.ir import Spec, dims

from .dispatch import HANDLERS, handles
from .location import untraceable
from .recording import Recording, Source
from .standins import Number, new_input
from .tracer import SymbolicSize, Tracer

# The graph does these too, and so knows the shapes that are made from them.
_KEEP_SHAPES = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    operator.neg,
    int,
)


@handles("array_input")
def array_input(recording: Recording, source: Source) -> Tracer:
    """An input with the symbols that were chosen for it. Sizes 0 and 1 have rules of their own."""
    example, script = source.example, recording.script
    shape = recording.choices.shapes.get(source.path)
    if shape is None:
        return new_input(recording, source)
    variables = script.unpack(f"{source.variable}.shape", len(shape))
    for size, variable, value in zip(shape, variables, example.shape, strict=True):
        if isinstance(size, int):
            script.guard(f"{variable} == {size}")
        elif size in recording.symbols:
            script.guard(f"{variable} == {recording.symbols[size]._source.variable}")
        else:
            script.guard(f"{variable} > 1")
            origin = Source(size, variable, value, may_fix=False)
            recording.symbols[size] = Number(value, recording, origin, set())
    script.guard(f"{source.variable}.dtype == {script.constant(example.dtype)}")
    tracer = new_input(recording, source, Spec(shape, example.dtype))
    if example.flags.c_contiguous:
        script.guard(f"{source.variable}.flags.c_contiguous")
    else:
        tracer.permuted = tracer.memory.layout_unsure = True
    return tracer


def on_sizes(function: Any, operands: Sequence[Any], record: Callable[[], Any]) -> Any:
    """One of Python's operations on Python numbers. `record` would put it in the graph."""
    recording = next(item.recording for item in operands if isinstance(item, Tracer))
    if not recording.choices.shapes:
        return record()
    formulas = list(map(formula_of, operands))
    if any(formula is None for formula in formulas):
        if _may_differ_from_python(function, operands):
            raise untraceable("this arithmetic needs the value of a size")
        return record()
    number = HANDLERS["on_numbers"](recording, function, tuple(formulas), {})
    if not isinstance(number, Number):
        return number
    if type(number._real) is int:
        recording.script.guard(f"abs({number._source.variable}) < {2**63}")
    if function in _KEEP_SHAPES and all(isinstance(item, int) for item in operands):
        result = record()
    else:
        result = new_input(recording, replace(number._source, may_fix=False))
    result.formula = number
    return result


def _may_differ_from_python(function: Any, operands: Sequence[Any]) -> bool:
    """A graph's integers overflow, and its division by zero is no error."""
    if function in (operator.truediv, operator.floordiv, operator.mod, divmod):
        operands = operands[1:]
    elif function not in (operator.pow, operator.lshift):
        return False
    return any(isinstance(item, Tracer) and item.dtype.kind == "i" for item in operands)


def formula_of(item: Any) -> Any:
    if type(item) is SymbolicSize:
        return _of_size(item.recording, item.symbol)
    if isinstance(item, Tracer):
        return item.number if item.formula is None else item.formula
    return item


def _of_size(recording: Recording, size: dims.Dim) -> Any:
    if not isinstance(size, dims.Derived):
        return size if isinstance(size, int) else recording.symbols.get(size)
    parts = [_of_size(recording, part) for part in size.parts]
    known = [part for part in parts if part is not None]
    if size.operator == "|":  # a symbol is never 1, so the others broadcast to it
        return known[0] if known else None
    combine = operator.add if size.operator == "+" else operator.mul
    return functools.reduce(combine, known) if len(known) == len(parts) else None
