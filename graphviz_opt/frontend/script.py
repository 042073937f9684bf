"""The Python that surrounds a compiled graph, written line by line while a function is traced.

Before the graph runs, the script fetches the arrays that the function reads, and guards every
assumption that the trace made. Afterwards it makes the function's stores and builds its result:

    v1 = v0.__dict__                       # `self`
    v2 = v1[k3]                            # `self.training`
    if not (v2 is k4): return MISSED
    v5 = v1[k6]                            # `self.w`
    results = run(v5, x)
    v1[k6] = results[1]
    return results[0][()]

The user's names and values never become source text: each is passed in as a constant, `k3`.
"""

import dis
import itertools
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphviz_opt.ir import Error

from .location import PACKAGE, untraceable

# Tracing puts stand-ins into the user's objects, so other traces and stores wait until it ends.
TRACING = threading.RLock()
PLAIN = {type(None), bool, int, float, complex, str, bytes, range, type(...)}  # guarded by value


def same(value: Any, expected: Any) -> bool:
    """Equal in type and in every bit, so NaN is the same as NaN, and 0.0 is not -0.0."""
    if type(value) is not type(expected):
        return False
    if not isinstance(expected, float | np.generic | np.ndarray):
        return bool(value == expected)
    a, b = np.asarray(value), np.asarray(expected)
    return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())


class Script:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {"same": same, "asarray": np.asarray, "TRACING": TRACING}
        self.before: list[str] = []
        self.after: list[str] = []
        self.stores: list[str] = []
        self.result = "None"
        self._constants: dict[int, str] = {}
        self._serial = itertools.count()

    def constant(self, value: Any) -> str:
        if id(value) not in self._constants:
            name = self._constants[id(value)] = f"k{next(self._serial)}"
            self.names[name] = value
        return self._constants[id(value)]

    def variable(self) -> str:
        return f"v{next(self._serial)}"

    def read(self, expression: str) -> str:
        """A variable that is set before the graph runs."""
        self.before.append(f"{(name := self.variable())} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """A variable for each item. Another number of items fails the guards."""
        names = [self.variable() for _ in range(count)]
        self.before.append(f"[{', '.join(names)}] = {expression}")
        return names

    def build(self, expression: str) -> str:
        """A variable that is set after the graph has run."""
        self.after.append(f"{(name := self.variable())} = {expression}")
        return name

    def guard(self, test: str) -> None:
        self.before.append(f"if not ({test}): return MISSED")

    def guard_type(self, source: str, kind: type) -> None:
        if source not in self.names:
            self.guard(f"type({source}) is {self.constant(kind)}")

    def guard_identity(self, source: str, value: Any) -> None:
        if source != self.constant(value):
            self.guard(f"{source} is {self.constant(value)}")

    def guard_value(self, source: str, value: Any) -> None:
        if source != (expected := self.constant(value)):
            self.guard(f"{source} is {expected} or same({source}, {expected})")

    def call(self, function: Any, arguments: Iterable[str]) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def function(self, parameters: str, run: Sequence[str], missed: Any) -> Callable[..., Any]:
        """The whole script. The lines of `run` set `results`. A failed guard returns `missed`."""
        before = ["try:", *_indented(self.before), "except Exception: return MISSED"]
        stores = ["with TRACING:", *_indented(self.stores)] if self.stores else []
        return self._compiled(parameters, [*before, *run, *self.after, *stores], MISSED=missed)

    def ending(self) -> Callable[[Sequence[Any]], Any]:
        """Only the part that builds the result from a graph's outputs."""
        return self._compiled("results", self.after)

    def _compiled(self, parameters: str, lines: Sequence[str], **more: Any) -> Callable[..., Any]:
        source = "\n".join(
            [f"def call({parameters}):", *_indented([*lines, f"return {self.result}"])]
        )
        exec(compile(source, "<script>", "exec"), names := self.names | more)
        function: Callable[..., Any] = names["call"]
        return function


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


_MARKER, _LETTER = "⟦[^⟦⟧]*⟧", "[\U000f0000-\U000ffffd]"
# Code that measures or inspects a marker does something else when the markers look like these.
_DISGUISES = ("{}", "-{}.0", " [{} nan, inf e] ")
_INSPECTING = {name for name in dir(str) if name[0] != "_"} - {"format", "join", "index", "count"}
# With the text before it, which tells `%3d` from a `%d` in the same format.
_CONVERSION = re.compile(r"((?:[^%]|%%)*%)(?:\([^)]*\))?([-+ #0]*\d*(?:\.\d*)?[a-zA-Z])")
_MOST_DECOYS = 2000


@dataclass(frozen=True)
class Text:
    item: Any
    render: Callable[[Any], str]
    serial: int  # shared by the conversions that a number under `%` may have met


class Texts:
    def __init__(self, disguise: str) -> None:
        self.disguise = disguise
        self.by_marker: dict[str, Text] = {}
        self.unshown: dict[int, Error] = {}  # for those not yet printed, stored or returned whole
        self.literals: list[Any] = []  # the plain values that reach the outside beside them
        self._pattern = _LETTER.join(map(re.escape, disguise.split("{}"))) or _MARKER
        self._count, self._options = 0, np.get_printoptions()

    def __len__(self) -> int:
        return self._count

    def disguises(self, attributes: set[str]) -> tuple[str, ...]:
        """Those that are worth another trace, of code that names these attributes."""
        return _DISGUISES[: 3 if attributes & _INSPECTING else 1] if self.by_marker else ()

    def marker(self, item: Any, render: Callable[[Any], str], label: str, may_be_lost: bool) -> str:
        """What stands for `render(item)`."""
        serial = self._next(may_be_lost)
        if (options := np.get_printoptions()) != self._options:
            render = partial(_with_options, options, render)
        marker = self.disguise.format(chr(0xF0000 + serial)) or f"⟦{label} #{serial}⟧"
        self.by_marker[marker] = Text(item, render, serial)
        return marker

    def decoy(self, item: Any) -> float | None:
        """`"%.3f" % x` wants a real float. This one's digits are its marker. None anywhere else."""
        found = _CONVERSION.findall(_running_format())
        conversions = {before + kind for before, kind in found if kind[-1] in "diueEfFgG"}
        number = (self._count % 9 + 1) * 10.0 ** (40 + self._count % _MOST_DECOYS // 9)
        by_digits = {conversion % number: conversion for conversion in conversions}
        if not conversions or len(by_digits) < len(conversions) or self._count >= _MOST_DECOYS:
            return None
        serial = self._next(may_be_lost=False)
        for digits, conversion in by_digits.items():
            self.by_marker[digits] = Text(item, conversion.__mod__, serial)
        longest_first = sorted(by_digits, key=len, reverse=True)
        self._pattern = "|".join([*map(re.escape, longest_first), self._pattern])
        return number

    def pieces(self, text: str) -> Iterator[str | Text]:
        for piece in filter(None, re.split(f"({self._pattern})", text) if self._count else [text]):
            if found := self.by_marker.get(piece):
                self.unshown.pop(found.serial, None)
            yield found or piece

    def _next(self, may_be_lost: bool) -> int:
        self._count += 1
        if not may_be_lost:
            self.unshown[self._count] = untraceable(
                "the text of a traced value is only known once the function has run. Print, store"
                " or return the text as it is, or format the value outside the function."
            )
        return self._count


def _with_options(options: Any, render: Callable[[Any], str], value: Any) -> str:
    with np.printoptions(**options):
        return render(value)


def _running_format() -> str:
    """The literal on the left of the `%` that the user's code is running, if it is."""
    frame: Any = sys._getframe()
    while frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    steps = [step for step in dis.get_instructions(frame.f_code) if step.offset <= frame.f_lasti]
    if steps[-1].argrepr != "%" or not (span := steps[-1].positions):
        return ""
    starts = (span.lineno, span.col_offset), (span.lineno, (span.col_offset or 0) + 1)  # a bracket
    for step in reversed(steps):
        is_text = step.opname == "LOAD_CONST" and type(step.argval) is str
        if is_text and step.positions and step.positions[::2] in starts:
            return str(step.argval)
    return ""
