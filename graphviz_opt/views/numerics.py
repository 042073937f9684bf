"""The results of checks, as HTML that looks the same in the explorer and in a notebook's output."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphviz_opt.measure.check import Check
    from graphviz_opt.measure.check_rule import RuleCheck
    from graphviz_opt.measure.numerics.counterexample import Counterexample

_CHART = "flex:1 1 380px;max-width:560px"
_CELL = "padding:2px 12px;border-bottom:1px solid #8884;text-align:"


def check_html(check: Check, linked: bool = False) -> str:
    """With `linked`, the bad step is a button that the explorer follows."""
    from .numerics_charts import error_chart, ulp_histogram

    parts = [_verdict(check.ok, check.summary)]
    if step := check.first_bad_step:
        number = step.index + 1
        button = route_button(f"step={number}", f"Show step {number}")
        lead = button if linked else f"Step {number}:"
        parts.append(f"<p>{lead} {escape(step.reason)}</p>")
    parts += [*_paragraphs(check.problems), _counterexample(check.counterexample)]
    parts += _paragraphs(f"Warning: {warning}" for warning in check.warnings)
    charts = (f'<div style="{_CHART}">{draw(check)}</div>' for draw in (error_chart, ulp_histogram))
    parts += [
        f'<div style="display:flex;flex-wrap:wrap;gap:16px">{"".join(charts)}</div>',
        _table(check),
    ]
    parts.append(f'<p style="opacity:.75;font-size:90%">{escape(" ".join(check.notes))}</p>')
    return f"<div>{''.join(parts)}</div>"


def rule_check_html(check: RuleCheck) -> str:
    parts = [_verdict(check.ok, check.summary), _counterexample(check.counterexample)]
    parts += _paragraphs([check.advice] if check.advice else [])
    parts += _paragraphs(f"Warning: {warning}" for warning in check.warnings)
    return f"<div>{''.join(parts)}</div>"


def route_button(route: str, label: str) -> str:
    """A button in a panel that takes the explorer to a view, named as in a URL fragment."""
    return f'<button type="button" class="gvo-action" data-route="{route}">{label}</button>'


def _verdict(ok: bool | None, summary: str) -> str:
    sign, colour = {True: ("✓", "#009e73"), False: ("✗", "#d55e00"), None: ("?", "#e69f00")}[ok]
    return f'<p><b><span style="color:{colour}">{sign}</span> {escape(summary)}</b></p>'


def _paragraphs(sentences: Iterable[str]) -> list[str]:
    return [f"<p>{escape(sentence)}</p>" for sentence in sentences]


def _counterexample(found: Counterexample | None) -> str:
    return f"<p>The smallest input found:</p><pre>{escape(found.text)}</pre>" if found else ""


def _table(check: Check) -> str:
    """The largest error after each pass that did something."""
    rows = [_row("th", "after", "absolute", "relative", "ULP", "against float64", "")]
    rows.append(_row("td", "original", "", "", "", f"{check.stages[0].error_before:.3g}", ""))
    for stage in check.active_stages:
        errors = stage.absolute, stage.relative, stage.ulps, stage.error_after
        figures = (f"{error:.3g}" for error in errors)
        rows.append(_row("td", stage.name, *figures, "✓" if stage.ok else "✗ not ok"))
    return f'<table style="border-collapse:collapse;margin:10px 0">{"".join(rows)}</table>'


def _row(tag: str, name: str, *figures: str) -> str:
    cells = [(name, "left"), *((figure, "right") for figure in figures)]
    texts = (f'<{tag} style="{_CELL}{side}">{escape(text)}</{tag}>' for text, side in cells)
    return f"<tr>{''.join(texts)}</tr>"
