"""A measurement as a piece of HTML: its finding, chart, table and notes."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from graphviz_opt.measure.benchmark import Benchmark
from graphviz_opt.measure.results import Measurement, Section, numeric_columns
from graphviz_opt.measure.timing.kernel_times import KernelTimes
from graphviz_opt.measure.timing.memory import Memory
from graphviz_opt.measure.timing.overhead import Overhead
from graphviz_opt.measure.timing.roofline import Roofline
from graphviz_opt.measure.timing.speed import PassGains, Speed
from graphviz_opt.measure.timing.sweep import Sweep

from . import bars, curves
from .style import svg

_DRAW: dict[type[Section], Callable[[Figure, Any], None]] = {
    Speed: bars.speed,
    PassGains: bars.passes,
    KernelTimes: bars.kernels,
    Overhead: bars.overhead,
    Sweep: curves.sweep,
    Roofline: curves.roofline,
    Memory: curves.memory,
}
# Styles are inline because a notebook removes style sheets from output that it does not trust.
_CELL = "padding: 2px 10px; border-bottom: 1px solid #8884; text-align: "


def chart(section: Section) -> str:
    """Inline SVG that fills its container's width, and whose text takes the page's colour."""
    draw = _DRAW[type(section)]
    return svg(lambda figure: draw(figure, section), f"{section.title}: {section.headline}")


def html(measurement: Measurement) -> str:
    if isinstance(measurement, Benchmark):
        body = "".join(map(_section, measurement.sections.values())) + _notes(measurement.notes)
    else:
        assert isinstance(measurement, Section)
        body = _section(measurement)
    return f'<div class="gvo-timing" style="max-width: 860px">{body}</div>'


def bundle(measurement: Measurement) -> dict[str, Any]:
    return {"text/html": html(measurement), "text/plain": repr(measurement)}


def _section(section: Section) -> str:
    state = " open" * isinstance(section, Speed)  # only its table has the compile times
    return (
        '<section style="margin-bottom: 1.6em">'
        f'<h3 style="margin: 0 0 0.2em">{escape(section.title)}</h3>'
        f'<p style="margin: 0 0 0.5em">{escape(section.headline)}</p>{chart(section)}'
        f'<details{state} style="margin: 0.3em 0; overflow-x: auto">'
        f'<summary style="cursor: pointer">Table</summary>{_table(*section.table())}</details>'
        f"{_notes(section.notes)}</section>"
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    sides = ["right" if numeric else "left" for numeric in numeric_columns(header, rows)]

    def line(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(cells, sides, strict=True)
        inner = (f'<{tag} style="{_CELL}{side}">{escape(text)}</{tag}>' for text, side in pairs)
        return f"<tr>{''.join(inner)}</tr>"

    lines = line("th", header) + "".join(line("td", row) for row in rows)
    return f'<table style="border-collapse: collapse; margin: 0.3em 0">{lines}</table>'


def _notes(notes: Sequence[str]) -> str:
    text = escape(" ".join(notes))
    return text and f'<p style="margin: 0; opacity: 0.75; font-size: 0.9em">{text}</p>'
