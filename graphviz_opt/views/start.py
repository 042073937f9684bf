"""A way in that needs no code: pick an example, type an expression or upload a model."""

from __future__ import annotations

import ast
import linecache
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import numpy as np
import traitlets

from graphviz_opt.ir import Error
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.measure.inputs import Subject

from . import assets
from .controls import Background, Status, button, dropdown, row
from .explorer import Explorer
from .labels import Json

_FIRST_EXPRESSION = "tanh(x * 1 + y) / 4"
_SHAPE = (512, 512)  # square, so that any variable can be multiplied by any other
_FILE = "<expression>"
_OTHER_FUNCTIONS = "sum mean max min prod var std where clip transpose zeros_like ones_like"
_FUNCTIONS: dict[str, Any] = {
    **{name: item for name, item in vars(np).items() if isinstance(item, np.ufunc)},
    **{name: getattr(np, name) for name in _OTHER_FUNCTIONS.split()},
}
_ATTRIBUTES = {*_FUNCTIONS, "T", "reshape", "pi"}
_SYNTAX = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Attribute),
    *(ast.Name, ast.Constant, ast.Tuple, ast.Subscript, ast.Slice, ast.Load),
    *(ast.operator, ast.unaryop, ast.cmpop),
)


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
            self.status,
            self._open_upload,
            accept=".onnx,.pb,.pbtxt",
            description="or upload a model",
        )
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

    def _open_upload(self, name: str, content: bytearray) -> None:
        def load() -> Subject:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, Path(name).name)
                path.write_bytes(content)
                try:
                    return self._make_subject(path)
                except Error as error:
                    raise Error(str(error).replace(str(path), path.name)) from None

        self.example.value = None
        self._open(load)

    def _ipython_display_(self) -> None:
        self.explorer.display_within(self)

    def __repr__(self) -> str:
        return "Pick an example, type an expression or upload a model."


def function_of(text: str) -> tuple[Callable[..., Any], list[Any]]:
    """Every name that is not a NumPy function is a float32 matrix of random numbers."""
    text = text.strip()
    try:
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError) as error:
        raise Error(f"{text!r} is not an expression: {error.args[0]}") from None
    known = {**_FUNCTIONS, "np": np, "pi": np.pi}
    for node in ast.walk(tree):
        if not isinstance(node, _SYNTAX):
            raise Error(
                f"Use numbers, names, operators and NumPy's functions, not {type(node).__name__}"
            )
        if isinstance(node, ast.Attribute) and node.attr not in _ATTRIBUTES:
            raise unknown_name("function", node.attr, sorted(_ATTRIBUTES))
        if (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Name)
            and node.func.id not in known
        ):
            raise unknown_name("function", node.func.id, sorted(_FUNCTIONS))
    names = sorted({n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - set(known))
    if not names:
        raise Error("The expression needs a variable, such as x")
    source = f"def expression({', '.join(names)}): return {ast.unparse(tree)}"
    linecache.cache[_FILE] = (len(source), None, [source], _FILE)  # for the nodes' origins
    exec(compile(source, _FILE, "exec"), known)
    generator = np.random.default_rng(0)
    return known["expression"], [generator.standard_normal(_SHAPE, np.float32) for _ in names]


class Upload(anywidget.AnyWidget):
    """Like FileUpload, but in pieces: Jupyter's server drops a message of more than 10 MB."""

    _esm = assets.script("upload.js")
    description = traitlets.Unicode().tag(sync=True)
    accept = traitlets.Unicode().tag(sync=True)

    def __init__(
        self, status: Status, on_file: Callable[[str, bytearray], None], **traits: str
    ) -> None:
        super().__init__(**traits)
        self._status, self.on_file, self._content = status, on_file, bytearray()
        self.on_msg(self._receive)

    def _receive(self, widget: object, piece: Json, buffers: Sequence[memoryview]) -> None:
        name, size = piece["name"], piece["size"]
        if piece["start"] == 0:
            self._content = bytearray()
        self._content += b"".join(buffers)
        if len(self._content) < size:
            self._status.progress(len(self._content) / size, f"Uploading {name}")
            self.send({"upload": piece["upload"], "start": len(self._content)})
            return
        content, self._content = self._content, bytearray()
        self.on_file(name, content)
