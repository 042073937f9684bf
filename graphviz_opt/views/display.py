"""How results show themselves in a notebook. Pictures are PNG, which every viewer of one shows."""

from __future__ import annotations

import base64
from html import escape
from typing import TYPE_CHECKING, Any

from graphviz_opt.ir import Error, Graph
from graphviz_opt.rewrite import Result

from .numerics import check_html, rule_check_html
from .picture import overview
from .scenes import Scenes
from .timeline import Timeline

if TYPE_CHECKING:
    from graphviz_opt.measure.check import Check
    from graphviz_opt.measure.check_rule import RuleCheck
    from graphviz_opt.measure.diff import Diff
    from graphviz_opt.measure.results import Measurement

Bundle = dict[str, Any]


def graph_bundle(graph: Graph) -> Bundle:
    return picture_bundle(Scenes(Timeline(graph)), repr(graph))


def result_bundle(result: Result) -> Bundle:
    return picture_bundle(Scenes(Timeline.of(result)), repr(result), _listing(repr(result)))


def diff_bundle(diff: Diff) -> Bundle:
    return picture_bundle(Scenes(Timeline.of(diff.result)), repr(diff), _listing(repr(diff)))


def check_bundle(check: Check) -> Bundle:
    return {"text/plain": repr(check), "text/html": check_html(check)}


def rule_check_bundle(check: RuleCheck) -> Bundle:
    return {"text/plain": repr(check), "text/html": rule_check_html(check)}


def timing_bundle(measurement: Measurement) -> Bundle:
    from . import timing_charts

    return timing_charts.bundle(measurement)


def picture_bundle(scenes: Scenes, text: str, html: str = "") -> Bundle:
    """The text, and the overview as a picture with `html` above it. Only the text if that fails."""
    try:
        png = base64.b64encode(overview(scenes, "png")).decode()
    except Error as error:
        return {"text/plain": f"{text}\nThere is no picture: {error}."}
    bundle = {"text/plain": text, "image/png": png}
    if html:
        source = f"data:image/png;base64,{png}"
        bundle["text/html"] = f'{html}<img alt="The graph before and after" src="{source}">'
    return bundle


def _listing(text: str) -> str:
    return f'<pre style="white-space:pre-wrap">{escape(text)}</pre>'
