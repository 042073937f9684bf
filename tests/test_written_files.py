"""No call writes one kind of content over another."""

import shutil

import onnx
import pytest

import graphviz_opt as gvo
from tests.support import ROOT


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: gvo.report("m.onnx", path="m.onnx"), "overwrite the source"),
        (lambda: gvo.report("m.html", path="m.html"), "overwrite the source"),
        (lambda: gvo.report("m.onnx", path="weights.html"), "overwrite the source"),
        (lambda: gvo.report(gvo.load("m.onnx"), path="m.onnx"), "end it in .html"),
        (lambda: gvo.report("tour", path="notes.py"), "end it in .html"),
        (lambda: gvo.report("tour", path="r"), "end it in .html"),
        (lambda: gvo.save(gvo.load("m.onnx"), "m.html"), "end it in .onnx"),
    ],
)
def test_the_wrong_target_is_refused_and_nothing_changes(tmp_path, monkeypatch, write, cause):
    monkeypatch.chdir(tmp_path)
    source = ROOT / "data" / "encoder.onnx"
    shutil.copy(source, "m.html")
    onnx.save(onnx.load(source), "m.onnx", save_as_external_data=True, location="weights.html")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(gvo.Error, match=cause):
        write()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
