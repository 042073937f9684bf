"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

import graphviz_opt as gvo
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["docs/interface.md", "docs/architecture.md", "docs/loops.md"])
def test_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert len(blocks) > 1
    # In a process of its own, since defining an op registers it.
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True, cwd=ROOT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_documented_and_loads():
    manual = (ROOT / "docs/interface.md").read_text()
    for name in gvo.__all__:
        assert f"`{name}" in manual
        assert getattr(gvo, name) is not None


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in PAGES[0].read_text().splitlines() if "bin/pytest" in line)
    assert command in (ROOT / ".ci/run").read_text()
