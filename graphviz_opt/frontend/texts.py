"""Traced values as text. A marker stands in the string until the value is known."""

import dis
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphviz_opt.ir import Error

from .location import PACKAGE, untraceable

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
