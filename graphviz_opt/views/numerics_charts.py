"""The charts of a check, as SVG text whose ink follows the page's theme."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphviz_opt.measure.check import Check, Stage
from graphviz_opt.measure.numerics.tolerance import ULP_BINS

from .timing_charts import style

_WIDTH = 5.6  # inches; narrow, so that the text stays legible in a side panel
_SOUND, _KERNELS, _WRONG = style.FUSED, style.UNFUSED, style.SLOWER


def error_chart(check: Check) -> str:
    """A dot for each pass that did something: its error against float64, beside the original's."""
    stages = check.active_stages
    original = check.stages[0].error_before
    errors = [original, *(stage.error_after for stage in stages)]
    positive = [error for error in errors if 0 < error < float("inf")] or [1e-7]
    least, most = min(positive) / 10, max(positive) * 10

    def draw(figure: Figure) -> None:
        figure.set_size_inches(_WIDTH, 1 + 0.3 * len(errors))
        axes = figure.subplots()
        places = [min(max(error, least), most) for error in errors]  # 0 sits at the left edge
        colours = [style.NEUTRAL, *(_colour(stage, check) for stage in stages)]
        markers = ["o", *("o" if stage.ok else "X" for stage in stages)]
        axes.axvline(places[0], color=style.NEUTRAL, linewidth=1, linestyle=(0, (2, 3)))
        axes.plot(places, range(len(places)), color=style.NEUTRAL, linewidth=1.2)
        for row, place in enumerate(places):
            axes.plot(place, row, markers[row], color=colours[row], markersize=9, clip_on=False)
        axes.set(xscale="log", xlim=(least, most), ylim=(len(places) - 0.5, -0.5))
        axes.set_xlabel("error against float64")
        names = ["original", *(style.shortened(stage.name, 24) for stage in stages)]
        axes.set_yticks(range(len(names)), names)
        axes.locator_params(axis="x", numticks=4)
        axes.minorticks_off()
        style.format_ticks(axes.xaxis, _power)
        if 0 in errors:
            ticks = [tick for tick in axes.get_xticks() if 5 * least < tick <= most]
            axes.set_xticks([least, *ticks], ["0", *map(_power, ticks)])
        _column(axes, ["", *map(_verdict, stages)], colours)

    return style.svg(draw, "The error against float64 after each pass")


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
        ink = colour if colour == _WRONG else style.INK
        style.label(axes, word, (1, row), (8, 0), xycoords=axes.get_yaxis_transform(), color=ink)


def ulp_histogram(check: Check) -> str:
    """How far the elements of the results moved: by the rewrites, and by the kernels."""
    *passes, kernels = check.stages
    series = {"rewrites": passes[-1], "kernels": kernels} if passes else {"kernels": kernels}
    counts = [stage.histogram for stage in series.values()]
    bins = max([5, *(i + 1 for own in counts for i, count in enumerate(own) if count)])

    def draw(figure: Figure) -> None:
        figure.set_size_inches(_WIDTH, 2.9)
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
        style.format_ticks(axes.yaxis, style.plain_number)
        axes.grid(axis="y")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)

    return style.svg(draw, "How many elements moved by how many ULP")
