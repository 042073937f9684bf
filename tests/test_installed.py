"""The wheel, installed outside the checkout: it holds all that the report and the course need."""

import os
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheel is built from the source archive, which must therefore be complete too."""
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "hatchling", "build", "--directory", folder, "--target"]
    subprocess.run([*build, "sdist"], cwd=ROOT, check=True)
    (archive,) = folder.glob("*.tar.gz")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    options = ["--no-build-isolation", "--no-cache-dir", "--target", folder / "site"]
    subprocess.run([*install, *options, archive], check=True)
    return folder / "site"


@pytest.fixture
def command(site, tmp_path, monkeypatch):
    """Runs the installed command in an empty folder, with no `dot` or compiler on the path."""
    monkeypatch.setenv("PYTHONPATH", str(site))
    script = next(site.glob("*/graphviz-opt*"))

    def command(*arguments):
        environment = os.environ | {"PATH": str(script.parent)}
        subprocess.run([script, *arguments], cwd=tmp_path, env=environment, check=True)

    return command


def test_every_file_of_the_package_is_installed(site):
    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in found}

    assert files(ROOT / "graphviz_opt") <= files(site / "graphviz_opt")


def test_the_report_works(command, tmp_path):
    command("report", "-o", "r.html", "--no-timing")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("<svg", "Snapshot", "addEventListener"))


def test_the_notebooks_that_lab_hands_out_work(command, site, tmp_path):
    command("lab", "--copy-only")
    for path in ROOT.glob("notebooks/*.ipynb"):
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()
    notebook = nbformat.read(tmp_path / "08_bring_your_own_model.ipynb", 4)  # needs data/ too
    notebook.cells.append(nbformat.v4.new_code_cell("print(gvo.__file__)"))
    NotebookClient(notebook, timeout=180, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs[0].text.startswith(str(site))
