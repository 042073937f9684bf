"""The bar charts: speed, passes, kernels and eager overhead."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphviz_opt.measure.timing.kernel_times import KernelTimes
from graphviz_opt.measure.timing.overhead import Overhead
from graphviz_opt.measure.timing.race import Time, duration
from graphviz_opt.measure.timing.speed import LABELS, PassGains, Speed

from .style import (
    EAGER,
    FUSED,
    INK,
    NEUTRAL,
    SLOWER,
    UNFUSED,
    WIDTH,
    format_ticks,
    label,
    log_ticks,
    shortened,
)

_MOST_KERNELS = 10
_SPREAD = "median, and the middle half of the rounds"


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


def speed(figure: Figure, result: Speed) -> None:
    """Each device has its own scale, since a GPU's bars would vanish beside a CPU's."""
    colours = {"eager": EAGER, "unfused": UNFUSED, "fused": FUSED}
    devices = list(dict.fromkeys(bar.device for bar in result.bars))
    figure.set_size_inches(WIDTH, 2.3 * len(devices))
    for index, device in enumerate(devices):
        rows = [
            _Row(
                LABELS[bar.label],
                bar.time,
                colours[bar.label],
                "" if bar.label == "eager" else str(bar.speedup),
            )
            for bar in result.bars
            if bar.device == device
        ]
        where = "GPU" if device == "cuda" else "CPU"
        _bars(
            figure.add_subplot(len(devices), 1, index + 1),
            rows,
            f"time per call on the {where}: {_SPREAD}",
        )


def passes(figure: Figure, result: PassGains) -> None:
    colours = {"faster": FUSED, "slower": SLOWER, "within noise": NEUTRAL}
    first, *rest = result.stages
    rows = [_Row("as written", first.time, UNFUSED)]
    rows += [
        _Row(f"+ {shortened(s.name, 28)}", s.time, colours[s.verdict], str(s.change)) for s in rest
    ]
    figure.set_size_inches(WIDTH, 0.8 + 0.42 * len(rows))
    _bars(figure.add_subplot(), rows, f"time per call: {_SPREAD}")


def kernels(figure: Figure, result: KernelTimes) -> None:
    shown, rest = result.kernels[:_MOST_KERNELS], result.kernels[_MOST_KERNELS:]
    rows = [
        _Row(
            f"{shortened(kernel.name, 32)} ({kernel.op})",
            Time((kernel.seconds,)),
            FUSED if kernel.op.startswith("Fused") else UNFUSED,
            f"{kernel.share:.0%}" + "".join(f" ({shortened(p, 22)})" for p in kernel.places[:1]),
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


def overhead(figure: Figure, result: Overhead) -> None:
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
