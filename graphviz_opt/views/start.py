"""A way in that needs no code: pick an example, type an expression or upload a model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from graphviz_opt.ir import Error
from graphviz_opt.measure.inputs import Subject

from .background import Background
from .controls import Status, button, dropdown, row
from .explorer import Explorer
from .expression import function_of
from .upload import Upload

_FIRST_EXPRESSION = "tanh(x * 1 + y) / 4"


class Start(widgets.VBox):  # type: ignore[misc]
    """`examples` maps names to things with a `summary`. `make_subject` is `sources.subject_of`."""

    def __init__(
        self,
        examples: Mapping[str, Any],
        make_subject: Callable[..., Subject],
        overhead: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__()
        self._make_subject, self._overhead = make_subject, overhead
        self.status = Status(lambda: None)
        self._work = Background(self.status.fail)
        choices = [(f"{name}: {item.summary}", name) for name, item in examples.items()]
        self.example = dropdown("Pick an example", choices)
        self.example.observe(self._open_example, "value")
        self.expression = widgets.Text(
            _FIRST_EXPRESSION,
            description="or type an expression",
            continuous_update=False,
            style={"description_width": "auto"},
            layout={"width": "440px"},
        )
        self.expression.observe(lambda _: self._open_expression(), "value")
        self.upload = Upload(
            self.status.progress, accept=".onnx,.pb,.pbtxt", description="or upload a model"
        )
        self.upload.observe(self._open_upload, "value")
        go = button("Explore", "Trace the expression", self._open_expression)
        self._form = widgets.VBox(
            [self.example, row(self.expression, go, self.upload), self.status.widget]
        )
        self.explorer = Explorer(make_subject(self.example.value), overhead)
        self.children = [self._form, self.explorer]

    def wait(self) -> None:
        """Returns when what was last chosen is on show."""
        self._work.wait()

    def _show(self, subject: Subject) -> None:
        explorer = Explorer(subject, self._overhead)
        explorer.take_place_of(self.explorer)
        self.explorer, self.children = explorer, [self._form, explorer]

    def _open(self, make: Callable[[], Subject]) -> None:
        def task() -> None:
            self.status.progress(0.5, "Optimizing")
            self._show(make())
            self.status.clear()

        self._work.submit(task)

    def _open_example(self, change: Mapping[str, Any]) -> None:
        if name := change["new"]:
            self._open(lambda: self._make_subject(name))

    def _open_expression(self) -> None:
        text, self.example.value = self.expression.value, None
        self._open(lambda: self._make_subject(*function_of(text)))

    def _open_upload(self, change: Mapping[str, Any]) -> None:
        def load(name: str, content: memoryview) -> Subject:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, Path(name).name)
                path.write_bytes(content)
                try:
                    return self._make_subject(path)
                except Error as error:
                    raise Error(str(error).replace(str(path), path.name)) from None

        for file in change["new"][:1]:
            self.example.value = None
            self._open(partial(load, file["name"], file["content"]))

    def _ipython_display_(self) -> None:
        self.explorer.display_within(self)

    def __repr__(self) -> str:
        return "Pick an example, type an expression or upload a model."
