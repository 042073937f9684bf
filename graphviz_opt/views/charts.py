"""The charts of checks and timings, as SVG text whose ink follows the page's theme."""

import io
import math
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from graphviz_opt.ir.errors import byte_size
from graphviz_opt.measure.check import Check, Stage
from graphviz_opt.measure.numerics.tolerance import ULP_BINS
from graphviz_opt.measure.results import Section, shortened
from graphviz_opt.measure.timing.kernel_times import KernelTime, KernelTimes
from graphviz_opt.measure.timing.memory import Memory
from graphviz_opt.measure.timing.overhead import Overhead
from graphviz_opt.measure.timing.race import Time, duration
from graphviz_opt.measure.timing.roofline import Roofline, intensity
from graphviz_opt.measure.timing.schedule import ScheduleGains
from graphviz_opt.measure.timing.speed import PassGains, Speed
from graphviz_opt.measure.timing.sweep import Sweep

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
_CHECK_WIDTH = 5.6  # inches; narrow, so that the text stays legible in a side panel
_SOUND, _KERNELS, _WRONG = FUSED, UNFUSED, SLOWER
_MOST_KERNELS = 10
_SPREAD = "median, and the middle half of the rounds"
_NEGLIGIBLE = 1e-4  # of the largest kernel's flops: a scalar op would stretch the axes for nothing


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


def error_chart(check: Check) -> str:
    """A dot for each pass that did something: its error against float64, beside the original's."""
    stages = check.active_stages
    original = check.stages[0].error_before
    errors = [original, *(stage.error_after for stage in stages)]
    positive = [error for error in errors if 0 < error < float("inf")] or [1e-7]
    least, most = min(positive) / 10, max(positive) * 10

    def draw(figure: Figure) -> None:
        figure.set_size_inches(_CHECK_WIDTH, 1 + 0.3 * len(errors))
        axes = figure.subplots()
        places = [min(max(error, least), most) for error in errors]  # 0 sits at the left edge
        colours = [NEUTRAL, *(_colour(stage, check) for stage in stages)]
        markers = ["o", *("o" if stage.ok else "X" for stage in stages)]
        axes.axvline(places[0], color=NEUTRAL, linewidth=1, linestyle=(0, (2, 3)))
        axes.plot(places, range(len(places)), color=NEUTRAL, linewidth=1.2)
        for row, place in enumerate(places):
            axes.plot(place, row, markers[row], color=colours[row], markersize=9, clip_on=False)
        axes.set(xscale="log", xlim=(least, most), ylim=(len(places) - 0.5, -0.5))
        axes.set_xlabel("error against float64")
        names = ["original", *(shortened(stage.name, 24) for stage in stages)]
        axes.set_yticks(range(len(names)), names)
        axes.locator_params(axis="x", numticks=4)
        axes.minorticks_off()
        format_ticks(axes.xaxis, _power)
        if 0 in errors:
            ticks = [tick for tick in axes.get_xticks() if 5 * least < tick <= most]
            axes.set_xticks([least, *ticks], ["0", *map(_power, ticks)])
        _column(axes, ["", *map(_verdict, stages)], colours)

    return svg(draw, "The error against float64 after each pass")


def _power(value: float) -> str:
    return f"{value:g}" if 0.01 <= value <= 100 else f"{value:.0e}".replace("e-0", "e-")


def _colour(stage: Stage, check: Check) -> str:
    return _WRONG if not stage.ok else _KERNELS if stage is check.stages[-1] else _SOUND


def _verdict(stage: Stage) -> str:
    if not stage.ok:
        return "not ok" if stage.outputs else "fails"
    if stage.is_warned:
        return "warning"
    return "rounding" if any(output.changed for output in stage.outputs) else "same bits"


def _column(axes: Axes, words: list[str], colours: list[str]) -> None:
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0, pad=8)
    axes.grid(axis="y")
    for row, (word, colour) in enumerate(zip(words, colours, strict=True)):
        ink = colour if colour == _WRONG else INK
        label(axes, word, (1, row), (8, 0), xycoords=axes.get_yaxis_transform(), color=ink)


def ulp_histogram(check: Check) -> str:
    """How far the elements of the results moved: by the rewrites, and by the kernels."""
    *passes, kernels = check.stages
    series = {"rewrites": passes[-1], "kernels": kernels} if passes else {"kernels": kernels}
    counts = [stage.histogram for stage in series.values()]
    bins = max([5, *(i + 1 for own in counts for i, count in enumerate(own) if count)])

    def draw(figure: Figure) -> None:
        figure.set_size_inches(_CHECK_WIDTH, 2.9)
        axes = figure.subplots()
        width = 0.8 / len(series)
        for index, (name, stage) in enumerate(series.items()):
            places = [i + (index + 0.5) * width - 0.4 for i in range(bins)]
            colour = _colour(stage, check)
            axes.bar(places, stage.histogram[:bins], width * 0.92, color=colour, label=name)
        axes.set_ylim(0.5, max(10, 2 * max(map(max, counts))))
        axes.set(yscale="log", xlabel="distance moved, in ULP", ylabel="elements")
        axes.set_xticks(range(bins), ULP_BINS[:bins], rotation=40 if bins > 7 else 0)
        axes.locator_params(axis="y", numticks=5)
        axes.minorticks_off()
        format_ticks(axes.yaxis, plain_number)
        axes.grid(axis="y")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)

    return svg(draw, "How many elements moved by how many ULP")


@dataclass(frozen=True)
class _Row:
    name: str
    time: Time
    colour: str
    remark: str = ""


def _bars(axes: Axes, rows: Sequence[_Row], caption: str) -> None:
    for place, row in enumerate(rows):
        axes.barh(place, row.time.median, 0.66, color=row.colour)
        if len(row.time.samples) > 1:
            axes.plot([row.time.low, row.time.high], [place] * 2, "|-", color=INK, ms=8, lw=1.2)
        text = ", ".join(filter(None, [duration(row.time.median), row.remark]))
        label(axes, text, (row.time.high, place), (7, 0))
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_ylim(len(rows) - 0.45, -0.55)
    axes.set_xlim(0, 1.5 * max(row.time.high for row in rows))
    axes.set_xlabel(caption)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=6)
    format_ticks(axes.xaxis, duration)


def _draw_speed(figure: Figure, result: Speed) -> None:
    """Each device has its own scale, since a GPU's bars would vanish beside a CPU's."""
    colours = {"eager": EAGER, "unfused": UNFUSED, "fused": FUSED}
    devices = list(dict.fromkeys(bar.device for bar in result.bars))
    figure.set_size_inches(WIDTH, 2.3 * len(devices) + 0.5 * bool(result.peer))
    for index, device in enumerate(devices):
        rows = []
        for bar in (bar for bar in result.all_bars if bar.device == device):
            remark = "" if bar.label == "eager" else str(bar.speedup)
            rows.append(_Row(bar.title, bar.time, colours.get(bar.label, NEUTRAL), remark))
        caption = f"time per call on the {'GPU' if device == 'cuda' else 'CPU'}: {_SPREAD}"
        _bars(figure.add_subplot(len(devices), 1, index + 1), rows, caption)


def _draw_passes(figure: Figure, result: PassGains) -> None:
    colours = {"faster": FUSED, "slower": SLOWER, "within noise": NEUTRAL}
    first, *rest = result.stages
    rows = [_Row(first.name.replace("original", "as written"), first.time, UNFUSED)]
    rows += [
        _Row(f"+ {shortened(s.name, 44)}", s.time, colours[s.verdict], str(s.change)) for s in rest
    ]
    figure.set_size_inches(WIDTH, 0.8 + 0.42 * len(rows))
    _bars(figure.add_subplot(), rows, f"time per call: {_SPREAD}")


def _draw_schedule(figure: Figure, result: ScheduleGains) -> None:
    """On a logarithmic scale, since one step may gain more than all the others take."""
    _draw_passes(figure, result)
    (axes,), times = figure.axes, [stage.time for stage in result.stages]
    axes.set_xscale("log")
    axes.set_xlim(min(time.low for time in times) / 2, 8 * max(time.high for time in times))
    axes.minorticks_off()
    format_ticks(axes.xaxis, duration)


def _draw_kernels(figure: Figure, result: KernelTimes) -> None:
    shown, rest = result.kernels[:_MOST_KERNELS], result.kernels[_MOST_KERNELS:]
    rows = [
        _Row(
            f"{shortened(kernel.label, 36)} ({kernel.op})",
            Time((kernel.seconds,)),
            FUSED if kernel.op.startswith("Fused") else UNFUSED,
            f"{kernel.share:.0%}{_place(kernel)}",
        )
        for kernel in shown
    ]
    caption = "time in one run"
    if rest:  # in words, since a bar for all of them would dwarf the others
        seconds, share = sum(k.seconds for k in rest), sum(k.share for k in rest)
        caption += f" (not shown: {len(rest):,} more, with {duration(seconds)} or {share:.0%})"
    figure.set_size_inches(WIDTH, 0.8 + 0.38 * len(rows))
    if rows:
        _bars(figure.add_subplot(), rows, caption)


def _place(kernel: KernelTime) -> str:
    """A module's path says where a kernel is from, and leaves no room for a line as well."""
    is_shown = kernel.places and not kernel.module
    return f" ({shortened(kernel.places[0], 22)})" if is_shown else ""


def _draw_overhead(figure: Figure, result: Overhead) -> None:
    """Dots rather than bars, since a bar's length means nothing on a log scale."""
    figure.set_size_inches(WIDTH, 1.3 + 0.5 * len(result.savings))
    axes = figure.add_subplot(xscale="log")
    places = range(len(result.savings))
    off, on = [s.off.median for s in result.savings], [s.on.median for s in result.savings]
    for place in places:
        low, high = sorted([off[place], on[place]])
        axes.plot([low, high], [place] * 2, color=NEUTRAL, lw=2.5)
        label(axes, duration(low), (low, place), (-10, 0), ha="right")
        label(axes, duration(high), (high, place), (10, 0))
    axes.plot(on, places, "o", color=FUSED, ms=11, label="fast path on")
    axes.plot(off, places, "s", color=EAGER, ms=10, label="fast path off")
    spread = max(off + on) / min(off + on)
    axes.set_xlim(min(off + on) / (1.2 * spread**0.25), max(off + on) * 1.2 * spread**0.25)
    axes.set_yticks(places, [saving.label for saving in result.savings])
    axes.set_ylim(len(places) - 0.5, -0.5)
    axes.set_xlabel("time per op")
    axes.tick_params(axis="y", length=0)
    log_ticks(axes.xaxis, duration)
    gains = axes.secondary_yaxis("right")
    gains.set_yticks(places, [f"{s.speedup}{' *' * s.changes_workload}" for s in result.savings])
    gains.tick_params(length=0)
    gains.spines["right"].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2)


def _draw_sweep(figure: Figure, result: Sweep) -> None:
    figure.set_size_inches(WIDTH, 5.6)
    grid = figure.add_gridspec(2, 1, height_ratios=[2.4, 1])
    times = figure.add_subplot(grid[0], xscale="log", yscale="log")
    calls = figure.add_subplot(grid[1], sharex=times, yscale="log")
    sizes = [point.size for point in result.points]
    for name, colour, marker in (("eager", EAGER, "s"), ("fused", FUSED, "o")):
        own = [getattr(point, name) for point in result.points]
        times.plot(sizes, [t.median for t in own], marker=marker, color=colour, lw=2.2, label=name)
        times.fill_between(
            sizes, [t.low for t in own], [t.high for t in own], color=colour, alpha=0.25, lw=0
        )
    for point in result.points:
        ratio, at = point.speedup, (point.size, min(point.fused.median, point.eager.median))
        text = "≈" if ratio.is_noise else f"{ratio.value:.1f}×{'' if ratio.is_known else '?'}"
        label(times, text, at, (0, -14), ha="center", size=11)
    times.set_xlim(sizes[0] / 1.6, sizes[-1] * 1.6)
    times.margins(y=0.16)
    times.set_ylabel("time per call")
    times.tick_params(labelbottom=False)
    times.legend(loc="upper left")
    times.grid(axis="y")
    log_ticks(times.yaxis, duration)
    _break_even(calls, result)
    _ranges(times, calls, result)
    calls.set_xlabel(shortened(result.dimension, 60))
    log_ticks(calls.xaxis, plain_number)


def _break_even(axes: Axes, result: Sweep) -> None:
    counts = [point.break_even_calls or math.nan for point in result.points]
    most = max(point.break_even_calls or 1 for point in result.points)
    axes.plot([point.size for point in result.points], counts, "o-", color=UNFUSED, lw=2.2)
    for point in result.points:
        count = point.break_even_calls
        text = plain_number(float(f"{count:.2g}")) if count else point.why_never
        label(axes, text, (point.size, count or 1), (0, 12), ha="center", size=11)
    axes.set_ylim(0.6, 4 * most**1.3)
    axes.set_yticks([])
    axes.minorticks_off()
    axes.set_ylabel("calls to repay\ncompiling")


def _ranges(times: Axes, calls: Axes, result: Sweep) -> None:
    ranges, (left, right) = result.ranges, times.get_xlim()
    between = [math.sqrt(a[2] * b[1]) for a, b in zip(ranges, ranges[1:], strict=False)]
    edges = [left, *between, right]
    for index, (bound, _, _) in enumerate(ranges):
        start, end = edges[index : index + 2]
        is_wide = math.log(end / start) > 0.22 * math.log(right / left)
        place: Any = {"transform": times.get_xaxis_transform(), "ha": "center"}
        times.text(math.sqrt(start * end), 1.02, bound + "-bound" * is_wide, weight="bold", **place)
        for axes in (times, calls) if index % 2 else ():
            axes.axvspan(start, end, color=INK, alpha=0.06, lw=0)


def _draw_roofline(figure: Figure, result: Roofline) -> None:
    figure.set_size_inches(WIDTH, 4.8)
    axes = figure.add_subplot(xscale="log", yscale="log")
    bandwidth = result.ceilings.bytes_per_second / 1e9
    peak, ridge = result.ceilings.flops_per_second / 1e9, result.ceilings.ridge
    longest = max((kernel.seconds for kernel in (*result.before, *result.after)), default=1)
    most_flops = max((kernel.cost.flops for kernel in result.before), default=0)
    across, up = [ridge / 20, ridge * 8], [peak]
    for (name, kernels), colour, marker in zip(
        result.sides.items(), (UNFUSED, FUSED), "so", strict=True
    ):
        working = [kernel for kernel in kernels if kernel.cost.flops > _NEGLIGIBLE * most_flops]
        x = [intensity(kernel.cost) for kernel in working]
        y = [kernel.cost.flops / kernel.seconds / 1e9 for kernel in working]
        areas = [24 + 300 * kernel.seconds / longest for kernel in working]
        axes.scatter(
            x, y, areas, colour, marker=marker, alpha=0.8, edgecolors=INK, linewidths=0.5, zorder=3
        )
        axes.plot([], [], marker, color=colour, ms=10, label=name)
        across, up = across + x, up + y
        if kernels is result.after and working:
            label(axes, shortened(working[0].label, 24), (x[0], y[0]), (13, -12), size=11)
    left, right = min(across) / 2, max(across) * 3
    axes.plot([left, ridge, right], [left * bandwidth, peak, peak], color=INK, lw=2)
    label(axes, f"arithmetic: {peak:,.0f} GFLOP/s", (ridge, peak), (0, 13), ha="center")
    slope = ridge / 2.5
    label(axes, f"memory: {bandwidth:,.3g} GB/s", (slope, slope * bandwidth), (-8, 14), ha="right")
    axes.set_xlim(left, right)
    axes.set_ylim(min(*up, left * bandwidth) / 2, max(up) * 3.5)
    axes.set_xlabel("flops per byte moved")
    axes.set_ylabel("GFLOP/s")
    axes.legend(
        loc="lower right", title="area shows a kernel's time", title_fontsize=11, alignment="left"
    )
    axes.grid()
    log_ticks(axes.xaxis, plain_number)
    log_ticks(axes.yaxis, plain_number)


def _draw_memory(figure: Figure, result: Memory) -> None:
    figure.set_size_inches(WIDTH, 3.6)
    axes = figure.add_subplot()
    for (name, usage), colour, dashes in zip(
        result.sides.items(), (EAGER, FUSED), ("--", ":"), strict=True
    ):
        done = np.linspace(0, 100, len(usage.live))
        axes.step(
            done, usage.live, where="pre", color=colour, lw=2.2, label=f"{name}: live tensors"
        )
        axes.fill_between(done, usage.live, step="pre", color=colour, alpha=0.18, lw=0)
        peak = f"{name}: measured peak, {byte_size(usage.peak)}"
        axes.axhline(usage.peak, color=colour, ls=dashes, lw=2, label=peak)
    axes.set_xlim(0, 100)
    axes.set_ylim(0, 1.08 * max(1, *(max(u.peak, *u.live) for u in result.sides.values())))
    axes.set_xlabel("share of the kernels that have run")
    axes.set_ylabel("memory beyond the inputs")
    format_ticks(axes.xaxis, lambda share: f"{share:g}%")
    format_ticks(axes.yaxis, byte_size)
    figure.legend(loc="outside upper center", ncols=2)


def chart(section: Section) -> str:
    """Inline SVG that fills its container's width, and whose text takes the page's colour."""
    draw = _DRAW[type(section)]
    return svg(lambda figure: draw(figure, section), f"{section.title}: {section.headline}")


_DRAW: dict[type[Section], Callable[[Figure, Any], None]] = {
    Speed: _draw_speed,
    PassGains: _draw_passes,
    ScheduleGains: _draw_schedule,
    KernelTimes: _draw_kernels,
    Overhead: _draw_overhead,
    Sweep: _draw_sweep,
    Roofline: _draw_roofline,
    Memory: _draw_memory,
}
