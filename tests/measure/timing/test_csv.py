"""A name from a model stays text in a spreadsheet."""

import csv
import io
from dataclasses import dataclass

import pytest

from graphviz_opt.measure.results import Measurement


@dataclass(frozen=True, repr=False)
class Named(Measurement):
    name: str
    headline = ""

    def records(self):
        return [{"change": -1.5, "name": self.name}]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-A1", "@SUM(A1)", " =1", '"=1')),
        ("a;=1+1", "a;'=1+1"),
        ("a\n=1+1", "a\n'=1+1"),
        ("a\r=1+1", r"a\r=1+1"),
        ("\t=1+1", r"\t=1+1"),
        ('größe, "a-b"', 'größe, "a-b"'),
    ],
)
def test_text_stays_text_and_numbers_stay_numbers(name, cell):
    rows = csv.reader(io.StringIO(Named(name).to_csv(), newline=""))
    assert list(rows) == [["change", "name"], ["-1.5", cell]]
