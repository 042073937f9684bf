"""The course: every notebook runs, hidden solutions included, and is stored clean."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import onnx
import pytest
from nbclient import NotebookClient

import graphviz_opt as gvo
from tests.support import MODES, ROOT, normal

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
WIDGET = "application/vnd.jupyter.widget-view+json"


def solution_code(cell):
    is_solution = cell.cell_type == "markdown" and "Show the solution" in cell.source
    return re.findall(r"```python\n(.*?)```", cell.source, re.DOTALL) if is_solution else []


def executed(path, folder):
    """Runs a notebook as a student would who pastes each solution into a cell below it."""
    notebook = nbformat.read(path, 4)
    notebook.cells = [
        item
        for cell in notebook.cells
        for item in (cell, *map(nbformat.v4.new_code_cell, solution_code(cell)))
    ]
    resources = {"metadata": {"path": folder}}
    client = NotebookClient(notebook, timeout=180, resources=resources, store_widget_state=False)
    return [output for cell in client.execute().cells for output in cell.get("outputs", ())]


@pytest.fixture
def folder(tmp_path):
    """Laid out like a checkout. The layout that `lab` makes is tried in test_installed.py."""
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "notebooks").mkdir()
    return tmp_path / "notebooks"


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_with_its_solutions(path, folder):
    outputs = executed(path, folder)
    # A display method that fails leaves an error or a traceback, and does not stop the run.
    assert not [o for o in outputs if o.output_type == "error"]
    assert not [o.text for o in outputs if "Traceback" in o.get("text", "")]
    shown = {kind for output in outputs for kind in output.get("data", ())}
    if path.stem != "09_the_gpu":
        assert "text/html" in shown
    if re.search(r"gvo\.(explore|start)\(", path.read_text(encoding="utf-8")):
        assert {WIDGET, "image/png"} <= shown
    assert not list(folder.iterdir())


def test_gpu_results_are_shown_only_if_recorded_and_are_labelled(tmp_path, monkeypatch, capsys):
    (source,) = (c.source for c in nbformat.read(NOTEBOOKS[-1], 4).cells if "gpu*" in c.source)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data" / "benchmarks").mkdir(parents=True)
    exec(source, {"json": json, "Path": Path})
    assert capsys.readouterr().out == "There are no recorded GPU results.\n"
    made_up = {"hardware": "a card", "date": "a day", "workloads": {"w": {"seconds": {"fused": 1}}}}
    (tmp_path / "data" / "benchmarks" / "gpu.json").write_text(json.dumps(made_up))
    exec(source, {"json": json, "Path": Path})
    assert capsys.readouterr().out.splitlines() == [
        "Recorded on a card, a day. Not measured here.",
        "  w: fused 1,000,000.0 µs",
    ]


@each_notebook
def test_a_notebook_is_stored_without_outputs_or_widget_state(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert set(notebook.metadata) == {"kernelspec", "language_info"}
    for cell in notebook.cells:
        assert not cell.get("outputs") and cell.get("execution_count") is None


@each_notebook
def test_a_notebook_has_every_part_of_a_lesson(path):
    cells = nbformat.read(path, 4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert re.match(rf"# {int(path.name[:2])}\. .*\n\n\*\*.*\?\*\*", prose)
    assert re.search("## Predict.*## Experiment.*## Exercise", prose, re.DOTALL)
    assert any(map(solution_code, cells))
    for link in re.findall(r"\]\((.*?)\)", prose):
        assert (path.parent / link).is_file()


@each_notebook
def test_a_notebook_uses_only_the_public_interface(path):
    text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    assert set(re.findall(r"gvo\.(\w+)", text)) <= {*gvo.__all__, "examples"}
    assert "graphviz_opt." not in text


def test_the_start_notebook_and_the_manual_list_the_whole_course():
    assert [int(path.name[:2]) for path in NOTEBOOKS] == list(range(10))
    for listing in (NOTEBOOKS[0], ROOT / "docs" / "course.md"):
        text = listing.read_text(encoding="utf-8")
        assert all(path.name in text for path in NOTEBOOKS[1:])


def test_the_stored_models_are_what_their_script_makes(tmp_path):
    subprocess.run([sys.executable, ROOT / "data" / "make_models.py", tmp_path], check=True)
    made = {path.name: onnx.load(path) for path in tmp_path.iterdir()}
    assert made == {path.name: onnx.load(path) for path in (ROOT / "data").glob("*.onnx")}


@pytest.mark.parametrize(
    ("name", "feeds"),
    [
        ("classifier", {"image": 255 * abs(normal(3, 1, 28, 28))}),
        ("encoder", {"x": normal(2, 7, 32)}),
        ("surprise", {"chance": np.array([0, 0.5, 1], "float32")}),
    ],
)
def test_an_example_model_agrees_with_onnx_runtime(name, feeds):
    from onnxruntime import InferenceSession

    path = ROOT / "data" / f"{name}.onnx"
    (expected,) = InferenceSession(path).run(None, feeds)
    actual = gvo.compile(gvo.optimize(gvo.load(path)).graph)(**feeds)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_the_tensorflow_example_shows_snapshot_against_identity(mode):
    graph, step = gvo.load(ROOT / "data" / "snapshot.pbtxt"), np.array([10, 20], "float32")
    careful = gvo.optimize(graph, passes=["neutral_elements", "copy_elision"]).graph
    reckless = gvo.optimize(graph, passes=["neutral_elements", "force_identity"]).graph
    assert (careful["old"].op, careful["same"].op) == ("Snapshot", "Identity")
    assert gvo.compile(careful, mode)(step).tolist() == [10, 20]
    assert gvo.compile(reckless, mode)(step).tolist() == [0, 0]
