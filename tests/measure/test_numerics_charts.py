"""The charts of a check are well-formed SVG that says what the check found."""

from xml.etree import ElementTree

import numpy as np

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.measure.check import check
from graphviz_opt.rewrite import rule
from graphviz_opt.views.charts import error_chart, ulp_histogram
from tests.support import normal


def words(svg):
    assert "currentColor" in svg
    return [text.strip() for text in ElementTree.fromstring(svg).itertext() if text.strip()]


def test_the_bad_pass_is_marked_and_its_name_stays_text():
    wrong = rule(ops.Sin, pass_name="<b>$x$")(lambda node: node.inputs[0])
    graph = gvo.trace(lambda x: np.sin(x / 3), normal(50))
    report = check(gvo.optimize(graph, passes=["reciprocal", "prune", "<b>$x$"], rules=[wrong]))
    shown = words(error_chart(report))
    assert {"original", "reciprocal", "<b>$x$", "kernels", "rounding"} <= set(shown)
    assert shown.count("not ok") == 1 and "prune" not in shown
    assert {"rewrites", "kernels", ">1M"} <= set(words(ulp_histogram(report)))


def test_a_check_without_any_error_is_drawn():
    report = check(gvo.optimize(gvo.trace(lambda x: x + 1, np.arange(3)), passes=[]))
    assert {"0", "same bits"} <= set(words(error_chart(report)))
    assert "rewrites" not in words(ulp_histogram(report))
