"""The explorer in a real JupyterLab, with the network blocked. The tests share one notebook."""

import re

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect

import graphviz_opt as gvo
from tests.support import ROOT, normal
from tests.views.browser import (
    PROJECTOR,
    boxes,
    command,
    jupyterlab,
    offline_page,
    run_notebook,
    shown,
    wait_for_kernel,
)

pytestmark = pytest.mark.slow

CELLS = [
    f"""import sys; sys.path.insert(0, {str(ROOT)!r})
from graphviz_opt.examples import EXAMPLES
from graphviz_opt.api import subject_of
from graphviz_opt.views import model
from graphviz_opt.views.explorer import Explorer
from graphviz_opt.views.start import Start
from tests.views.programs import deep_subject, small_subject""",
    "Explorer(small_subject())",
    "model._MOST_COSTED_AT_ONCE = 100\nExplorer(deep_subject())",
    "Start({'reciprocal': EXAMPLES['reciprocal']}, subject_of)",
]
TALL = {"width": 1280, "height": 3600}  # JupyterLab draws only the cells that are in view
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def page(browser, folder):
    with (
        jupyterlab(folder) as (address, token),
        offline_page(browser, address, viewport=TALL) as page,
    ):
        run_notebook(page, folder, address, token, CELLS)
        expect(page.locator(".gvo[data-shown]")).to_have_count(3)
        yield page
        assert page.blocked == []
        assert [error for error in page.errors if "blob:" in error] == []  # those of our script


def parts(page, index):
    cell = page.locator(".jp-CodeCell").nth(index)
    return cell, cell.locator(".gvo")


def test_keys_step_one_explorer_and_leave_the_other_and_the_notebook_alone(page):
    (_, first), (_, second) = parts(page, 1), parts(page, 2)
    first.locator(".gvo-caption").click()
    page.keyboard.press("ArrowRight")
    shown(first, "step=1")
    assert "mul: Snapshot, rewritten in place" in boxes(first, "after")
    page.keyboard.press("ArrowDown")
    expect(first.locator(".gvo-kicker")).to_contain_text("Pass")
    assert page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex") == 1
    shown(second, "")


def test_a_large_graph_is_laid_out_on_demand(page):
    _, view = parts(page, 2)
    expect(view.locator(".gvo-headline")).to_contain_text("bytes moved")
    view.get_by_role("slider").fill("30")
    shown(view, "step=30")
    expect(view.locator(".after .gvo-census")).to_contain_text("hidden")
    view.get_by_role("searchbox").fill("tanh_9")
    page.keyboard.press("Enter")
    expect(view.locator(".after .selected")).to_have_attribute("aria-label", "tanh_9: Tanh")
    view.locator(".gvo-life button").last.click()
    expect(view.locator(".gvo-code")).to_contain_text("define void")
    assert view.locator("dt").first.bounding_box()["width"] > 20  # JupyterLab would squeeze it


def test_any_set_of_blocks_expands_and_collapses_in_place(page):
    _, view = parts(page, 2)
    view.press("Escape")
    view.locator(".gvo-row.whole").click()
    shown(view, "")
    pane = view.locator(".before")
    frames, products = pane.locator(".gvo-frame"), pane.locator("[data-node]", has_text="MatMul")
    for count in (1, 2):
        pane.get_by_role("button", name=re.compile("^Expand")).last.press("Enter")
        expect(frames).to_have_count(count)
        expect(pane.locator(".gvo-fold:focus")).to_be_in_viewport(ratio=1)
    both = products.count()
    assert "hidden" not in pane.locator(".gvo-census").inner_text().replace("details hidden", "")
    page.keyboard.press("Enter")  # the focus stays on the button, which now collapses
    expect(frames).to_have_count(1)
    assert 0 < products.count() < both
    for key, route in (("ArrowRight", "step=1"), ("Home", ""), ("ArrowDown", "pass=1")):
        view.press(key)
        expect(view).to_have_attribute("data-shown", re.compile(rf"^open=\d+&?{route}$"))
    expect(frames).to_have_count(1)
    view.press("Home")
    view.get_by_role("button", name="collapse all").click()
    expect(products).to_have_count(0)


def test_tab_brings_each_node_into_its_pane_and_does_not_scroll_the_notebook(page):
    _, view = parts(page, 2)
    page.set_viewport_size(PROJECTOR)
    view.get_by_label("Point shown before").focus()
    view.evaluate("view => view.scrollIntoView({block: 'center'})")
    for _ in range(6):
        view.get_by_role("button", name="Zoom in").click()
    view.get_by_label("Point shown before").focus()
    top = view.bounding_box()["y"]
    for _ in range(view.locator(".before .gvo-canvas [tabindex]").count()):
        page.keyboard.press("Tab")
        expect(view.locator(".before .gvo-canvas :focus")).to_be_in_viewport(timeout=5000)
    assert view.bounding_box()["y"] == top
    page.set_viewport_size(TALL)


def test_two_points_are_compared_and_the_picture_is_saved(page):
    _, view = parts(page, 2)
    for side, step in (("before", "3"), ("after", "20")):
        view.get_by_label(f"Point shown {side}").focus()
        view.get_by_label(f"Point shown {side}").select_option(step)
    shown(view, "from=3&to=20")
    with page.expect_download() as download:
        view.get_by_role("button", name="Save as SVG").click()
    assert "after step 20" in download.value.path().read_text("utf-8")


def test_allowing_a_permission_shows_the_step_that_it_makes_possible(page):
    _, view = parts(page, 1)
    view.locator(".gvo-row.pass", has_text="neutral_elements").click()
    view.locator(".gvo-row.refusal").click()
    view.get_by_role("button", name="Allow signed_zeros").click()
    expect(view.locator(".gvo-title")).to_contain_text("allowing signed_zeros")
    expect(view.locator(".after .mark-rewritten")).to_have_attribute(
        "aria-label", re.compile("^add: ")
    )
    view.get_by_role("tab", name="Numerics").click()
    expect(view.locator("[data-panel=numerics] svg")).to_have_count(2)


def test_the_controls_rerun_the_pipeline(page):
    cell, view = parts(page, 1)
    cell.get_by_label("Level").select_option("exact")
    expect(view.locator(".gvo-title")).to_contain_text("level exact")
    cell.get_by_role("button", name="Passes…").click()
    cell.get_by_label("loop_fusion", exact=True).uncheck()
    expect(view.locator(".gvo-pipeline")).not_to_contain_text("loop_fusion")
    cell.get_by_label("loop_fusion", exact=True).check()
    expect(view.locator(".gvo-pipeline")).to_contain_text("loop_fusion")


def test_a_pass_is_moved(page):
    cell, view = parts(page, 1)
    names = view.locator(".gvo-row.pass .name")
    first, second, *rest = names.all_inner_texts()
    later = cell.get_by_title(f"Run {first} later")
    later.press("Enter")
    expect(names).to_have_text([second, first, *rest])
    page.keyboard.press("Enter")  # the focus has moved with the pass
    expect(names).to_have_text([second, rest[0], first, *rest[1:]])
    overtaken = cell.get_by_title(f"Run {second} later").first
    assert later.bounding_box()["y"] > overtaken.bounding_box()["y"]


def test_two_levels_are_compared(page):
    cell, view = parts(page, 2)
    cell.get_by_label("Compare with").select_option("level exact")
    expect(view.locator(".gvo-title")).to_contain_text("level exact compared with level default")
    expect(view.get_by_label("Point shown before")).to_contain_text("level exact")
    expect(view.locator(".after .gvo-scene [class*=mark-]").first).to_be_visible()
    view.get_by_role("tab", name="Timing").click()
    expect(view.locator("[data-panel=timing]")).to_contain_text("for level exact, and")
    cell.get_by_label("Compare with").select_option("the original")
    expect(view.locator(".gvo-title")).not_to_contain_text("compared")


def test_timing_and_export(page):
    cell, view = parts(page, 1)
    view.get_by_role("button", name="time it").click()
    expect(view.locator("[data-panel=timing] svg")).to_be_visible()
    expect(view.locator(".gvo-headline")).to_contain_text(re.compile(r"speed-up[\d.]+×"))
    with page.expect_download() as download:
        cell.get_by_role("button", name="Export").click()
    assert download.value.suggested_filename == "small.html"
    assert '"speedup":"' in download.value.path().read_text("utf-8")


def test_the_start_widget_explores_a_typed_expression(page):
    cell, view = parts(page, 3)
    cell.get_by_label("or type an expression").fill("sqrt(a) / 8")
    page.keyboard.press("Enter")
    expect(view.locator(".before .gvo-canvas")).to_contain_text("Sqrt")


def test_a_model_larger_than_one_message_is_uploaded(page, folder):
    cell, view = parts(page, 3)
    weights = normal(2000, 1600)
    gvo.save(gvo.trace(lambda x: np.cos(x @ weights), normal(1, 2000)), folder / "heavy.onnx")
    (folder / "empty.onnx").touch()
    for name, place, text in [("empty", cell, "empty.onnx"), ("heavy", view, "Cos")]:
        with page.expect_file_chooser() as chooser:
            cell.get_by_role("button", name="or upload a model").press("Enter")
        chooser.value.set_files(folder / f"{name}.onnx")
        expect(place).to_contain_text(text)
    expect(cell.locator("[class^=gvo-still]")).to_contain_text("heavy")  # for a saved notebook


def test_the_theme_follows_jupyterlab(page):
    _, view = parts(page, 1)
    expect(view).to_have_css("background-color", "rgb(255, 255, 255)")
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(view).to_have_css("background-color", "rgb(21, 24, 30)")


def test_a_picture_stands_in_only_where_there_is_no_kernel(page, folder):
    from nbconvert import HTMLExporter

    pictures = page.locator(".jp-OutputArea img:visible")
    expect(pictures).to_have_count(0)
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    exported, _ = HTMLExporter().from_notebook_node(nbformat.read(folder / "test.ipynb", 4))
    assert exported.count("data:image/png;base64,iVBOR") >= 3
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.goto(page.url)
    expect(pictures).to_have_count(3)
    wait_for_kernel(page)  # a server that is stopped while it starts one hangs
