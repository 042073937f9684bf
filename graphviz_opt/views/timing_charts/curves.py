"""The charts with two axes: the size sweep, the roofline and memory."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphviz_opt.ir.errors import byte_size
from graphviz_opt.measure.timing.memory import Memory
from graphviz_opt.measure.timing.race import duration
from graphviz_opt.measure.timing.roofline import Roofline, intensity
from graphviz_opt.measure.timing.sweep import Sweep

from .style import (
    EAGER,
    FUSED,
    INK,
    UNFUSED,
    WIDTH,
    format_ticks,
    label,
    log_ticks,
    plain_number,
    shortened,
)

_NEGLIGIBLE = 1e-4  # of the largest kernel's flops: a scalar op would stretch the axes for nothing


def sweep(figure: Figure, result: Sweep) -> None:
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
        times.text(
            math.sqrt(start * end),
            1.02,
            bound + "-bound" * is_wide,
            transform=times.get_xaxis_transform(),
            ha="center",
            weight="bold",
        )
        for axes in (times, calls) if index % 2 else ():
            axes.axvspan(start, end, color=INK, alpha=0.06, lw=0)


def roofline(figure: Figure, result: Roofline) -> None:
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
            label(axes, shortened(working[0].name, 24), (x[0], y[0]), (13, -12), size=11)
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


def memory(figure: Figure, result: Memory) -> None:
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
        axes.axhline(
            usage.peak,
            color=colour,
            ls=dashes,
            lw=2,
            label=f"{name}: measured peak, {byte_size(usage.peak)}",
        )
    axes.set_xlim(0, 100)
    axes.set_ylim(0, 1.08 * max(1, *(max(u.peak, *u.live) for u in result.sides.values())))
    axes.set_xlabel("share of the kernels that have run")
    axes.set_ylabel("memory beyond the inputs")
    format_ticks(axes.xaxis, lambda share: f"{share:g}%")
    format_ticks(axes.yaxis, byte_size)
    figure.legend(loc="outside upper center", ncols=2)
