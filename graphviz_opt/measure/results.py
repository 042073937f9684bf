"""What the results of measuring share: how they print, and their JSON and CSV forms."""

import csv
import io
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar

import numpy as np

from graphviz_opt.rewrite import Step

FORMAT_VERSION = 1
_MOST_ELEMENTS = 1024
# Where a spreadsheet would begin a formula. In many countries it splits cells at semicolons.
_FORMULA = re.compile(r"(?:^|(?<=[;\n]))(?=[\s\"]*[-+=@\uff0b\uff0d\uff1d\uff20])")

Record = dict[str, Any]
Table = tuple[list[str], list[list[str]]]


def document(kind: str, **content: Any) -> dict[str, Any]:
    return {"format": kind, "format_version": FORMAT_VERSION, **plain(content)}


def plain(value: Any) -> Any:
    """NaN and the infinities become "nan", "inf" and "-inf". A large array is cut short."""
    if isinstance(value, Step):
        keys = ("index", "rule", "pass_name", "node", "reason")
        return {key: getattr(value, key) for key in keys}
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return {
            "dtype": value.dtype.name,
            "shape": list(value.shape),
            "values": plain(value.flat[:_MOST_ELEMENTS].tolist()),
            "complete": value.size <= _MOST_ELEMENTS,
        }
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class Displayable:
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from graphviz_opt.views import display

        return display.bundle(self)


@dataclass(frozen=True, repr=False, kw_only=True)
class Measurement(Displayable, ABC):
    title: ClassVar[str]
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def headline(self) -> str:
        """The finding, in one sentence."""

    @abstractmethod
    def records(self) -> list[Record]:
        """Flat rows of plain numbers, in seconds and bytes."""

    def details(self) -> Record:
        """What the JSON form holds beside the records."""
        return {"records": self.records()}

    def to_dict(self) -> Record:
        common = {"title": self.title, "headline": self.headline, "notes": list(self.notes)}
        return {"format_version": FORMAT_VERSION, **common, **self.details()}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def to_csv(self) -> str:
        records, text = self.records(), io.StringIO()
        columns = {key: None for record in records for key in record}
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in row.items()} for row in records)
        return text.getvalue()


def _cell(value: object) -> object:
    """Text stays text: control characters are spelt out, and a formula gets an apostrophe."""
    if not isinstance(value, str):
        return value
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in value)
    return _FORMULA.sub("'", text)


class Section(Measurement):
    """A measurement that is one table and one chart."""

    @abstractmethod
    def table(self) -> Table:
        """The header and rows, formatted for people."""

    def __repr__(self) -> str:
        lines = [*aligned(*self.table()), *self.notes]
        return "\n".join([f"{self.title}: {self.headline}", *(f"  {line}" for line in lines)])


def numeric_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[bool]:
    """Which columns hold only numbers, and so are set to the right."""
    return [
        all(not row[index] or row[index][0].isdigit() for row in rows)
        for index in range(len(header))
    ]


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    to_right = numeric_columns(header, rows)

    def line(cells: Iterable[str]) -> str:
        columns = zip(cells, widths, to_right, strict=True)
        return "  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in columns).rstrip()

    return [line(header), line("-" * width for width in widths), *map(line, rows)]


def shortened(text: str, most: int) -> str:
    """Without its middle, since names differ at both ends."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
