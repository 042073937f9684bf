"""Where a node came from, as far as its exporter has recorded that."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from onnx import NodeProto

from graphviz_opt.ir import Origin

SCOPES, STACK = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.stack_trace"
_PLACEHOLDER = "_empty_nn_module_stack"  # begins the scope of a node that the exporter added
_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9}).*(?:\n +(?!File ")(\S.*))?', re.MULTILINE)
_MACHINERY = re.compile(
    r"(^|-packages/)(torch|onnxscript|onnx_ir)/|/graphviz_opt/formats/|/lib/python[\d.]+/\w+\.py"
    r"|^<(frozen|string|eval_with_key)"
)
_NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input")


class Frame(NamedTuple):
    """A line of a Python stack trace."""

    path: str
    line: int
    code: str

    @property
    def file(self) -> str:
        """Without folders, since a report is passed around."""
        return "cell" if _NOTEBOOK_CELL.search(self.path) else re.split(r"[/\\]", self.path)[-1]

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


def origin_of(node: NodeProto, name: str) -> Origin:
    frame, modules = frame_of(node), modules_around(node)
    place, code = (frame.place, frame.code) if frame else ("", "")
    if not _note(node, SCOPES):  # other exporters put the scopes in the name
        scope = tuple(filter(None, node.name.split("/")[:-1]))
        return Origin(name, node.op_type, place, code, scope)
    pairs = zip(["", *modules], modules, strict=False)
    scope = tuple(path.removeprefix(f"{outer}.") for outer, path in pairs)
    return Origin(name, node.op_type, place, code, scope, module=modules[-1] if modules else "")


def modules_around(node: NodeProto) -> list[str]:
    """The paths of PyTorch's modules, outermost first, such as `layers.3` and `layers.3.mlp`."""
    paths = re.findall(r"'([^']*)'", _note(node, SCOPES))[:-1]
    return [path for path in paths if path and _PLACEHOLDER not in path]


def frame_of(node: NodeProto) -> Frame | None:
    found = _FRAME.findall(_note(node, STACK))
    return users_frame(Frame(path, int(line), code) for path, line, code in found)


def users_frame(stack: Iterable[Frame]) -> Frame | None:
    """The innermost line of the user's own code, or else of a library of models."""
    frames = [frame for frame in stack if not _MACHINERY.search(frame.path.replace("\\", "/"))]
    own = [frame for frame in frames if "-packages" not in frame.path]
    return next(reversed(own or frames), None)


def _note(node: NodeProto, key: str) -> str:
    return next((str(entry.value) for entry in node.metadata_props if entry.key == key), "")
