"""The look that the charts share, and their way out as SVG."""

import io
import re
import threading
from collections.abc import Callable
from html import escape
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from graphviz_opt.measure.results import shortened as shortened

# Okabe and Ito's colours, which stay apart under colour blindness, on white and on black.
EAGER, UNFUSED, FUSED, SLOWER, NEUTRAL = "#e69f00", "#56b4e9", "#009e73", "#d55e00", "#9a9a9a"
INK = "#212122"  # becomes currentColor, so that text follows the page's theme
WIDTH = 9.0

_SETTINGS: dict[Any, Any] = {
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 12,
    "grid.alpha": 0.14,
    "grid.color": INK,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.color": INK,
    "text.parse_math": False,  # a node's name may hold a dollar sign
    "xtick.color": INK,
    "ytick.color": INK,
}
_DEFAULTS = {k: v for k, v in matplotlib.rcParamsDefault.items() if not k.startswith("backend")}
_drawing = threading.Lock()  # matplotlib's settings are shared between threads


def svg(draw: Callable[[Figure], None], description: str) -> str:
    """An element to put straight into a page: it has no size, background or style sheet."""
    text = io.StringIO()
    with _drawing, matplotlib.rc_context({**_DEFAULTS, **_SETTINGS, "svg.hashsalt": description}):
        figure = Figure(layout="constrained")
        draw(figure)
        figure.savefig(text, format="svg", transparent=True)
    width, height = figure.get_size_inches() * 72
    body = text.getvalue().partition("</defs>")[2]  # after the page-wide style sheet
    body = re.sub(rf"(fill|stroke): {INK}", r"\1: currentColor", body)
    body = re.sub(r"font-family: [^;\"]*|<g id=\"[^\"]*\"", _unnamed, body)
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
        f' viewBox="0 0 {width:g} {height:g}" role="img" aria-label="{escape(description)}"'
        ' style="display: block; width: 100%; height: auto; stroke-linejoin: round;'
        f' font-family: system-ui, Arial, sans-serif">{body}'
    )


def _unnamed(match: re.Match[str]) -> str:
    """Groups lose their ids, which other charts would share, and text takes the root's font."""
    return "<g" if match[0].startswith("<g") else "font-family: inherit"


def format_ticks(axis: Axis, show: Callable[[float], str]) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value) if value else "0"))


def log_ticks(axis: Axis, show: Callable[[float], str]) -> None:
    low, high = axis.get_view_interval()
    steps = (1, 2, 5) if high / low < 150 else (1,)
    axis.set_major_locator(LogLocator(subs=steps, numticks=20))
    axis.set_minor_locator(NullLocator())
    format_ticks(axis, show)


def plain_number(value: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def label(
    axes: Axes, text: str, at: tuple[float, float], by: tuple[float, float], **style: Any
) -> None:
    """Text at a data point, moved `by` some points."""
    axes.annotate(text, at, by, textcoords="offset points", **{"va": "center", **style})
