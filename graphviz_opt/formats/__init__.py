"""Model files in and out. The content tells the format, whose library loads on first use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphviz_opt.ir import Error, Graph

from . import pytorch

if TYPE_CHECKING:
    from onnx import ModelProto

_LARGEST_PROTOBUF = 2**31
_EXPORT = "export the model to ONNX first"
_UNPICKLED = (
    "which could run code if it were opened: load it yourself and pass the module to gvo.trace,"
    " or export it with torch.onnx.export"
)
# How files that get mistaken for models begin, and what to tell the user.
_OTHER_FILES = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "a Git LFS pointer, not the model itself: fetch it with `git lfs pull`"
    ),
    rb"PK\x03\x04.{26}[^\0]*?(data\.pkl|constants\.pkl|/version|/data/|/archive_format)": (
        f"a PyTorch checkpoint, {_UNPICKLED}"
    ),
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint, {_UNPICKLED}",
    rb"PK\x03\x04": (
        f"a zip archive, such as a PyTorch checkpoint or a Keras file: unpack it, or {_EXPORT}"
    ),
    rb"\x1f\x8b": "compressed with gzip: unpack it first",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model: {_EXPORT}",
    rb"GGUF": f"a GGUF file, which has weights but no graph: {_EXPORT}",
    rb'.{4}\0{4}\{"': f"a safetensors file, which has weights but no graph: {_EXPORT}",
    rb".{4}TFL3": f"a TensorFlow Lite model: {_EXPORT}",
    rb".{4}ORTM": "in ONNX Runtime's own format: use the .onnx file that it was made from",
    rb"\x93NUMPY": "a NumPy array, not a model",
    rb"(?i)\s*<(!doctype|html)": "a web page, not a model: download the raw file",
}


def to_onnx(graph: Graph, opset: int | None = None) -> ModelProto:
    """A graph as an ONNX model, in its source file's opset unless told otherwise."""
    from .onnx.write.saving import to_model

    return to_model(graph, opset)


def load(source: Any, outputs: Iterable[str] | None = None) -> Graph:
    """Read an ONNX or TensorFlow model from a path, or take a model that is in memory.

    That may be an `onnx.ModelProto`, or PyTorch's `ExportedProgram` or `ONNXProgram`.
    `outputs` names the tensors to return in place of the model's own, such as "split:1".
    """
    names = _output_names(outputs)
    if isinstance(source, str | os.PathLike):
        return _load_path(Path(os.fsdecode(source)), names, {})
    if pytorch.is_module(source):
        raise Error("A PyTorch module needs example inputs: use gvo.trace(module, *inputs)")
    if pytorch.is_program(source):
        from .pytorch.reading import read_program

        return read_program(source, names)
    import onnx

    from .onnx.read.model import read_model

    if not isinstance(source, onnx.ModelProto):
        raise Error(
            "load takes a path or an onnx.ModelProto, or PyTorch's ExportedProgram or ONNXProgram,"
            f" not a {type(source).__name__}"
        )
    try:
        return read_model(source, None, names)
    except Error as error:
        raise Error(f"Cannot load the model: {error}") from None


def load_pinned(path: str, outputs: Iterable[str] | None, sizes: Mapping[str, int]) -> Graph:
    """Read a model file as if it declared these sizes for its symbolic dimensions."""
    return _load_path(Path(path), _output_names(outputs), sizes)


def file_stamp(path: Path) -> tuple[int, int] | None:
    """What tells whether a file is still the one that was read."""
    try:
        return path.stat().st_mtime_ns, path.stat().st_size
    except OSError:
        return None


def _output_names(outputs: Any) -> list[str] | None:
    if outputs is None:
        return None
    is_several = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names = list(outputs) if is_several else [outputs]
    if not names or not all(isinstance(name, str) for name in names):
        raise Error(f"outputs is a list of one or more tensor names, not {outputs!r}")
    return list(dict.fromkeys(names))


def _load_path(path: Path, outputs: list[str] | None, sizes: Mapping[str, int]) -> Graph:
    from . import tensorflow
    from .tensorflow.parsing import kind_of

    if os.path.isdir(path):
        _refuse_sizes(path, sizes)
        return tensorflow.load_saved_model(path, outputs)
    data = _read(path)
    if kind_of(data):
        _refuse_sizes(path, sizes)
        return tensorflow.load_graphdef(data, path.stem, outputs)
    from .onnx.read.model import parse_model, read_model
    from .onnx.read.pinning import pin_sizes

    try:
        model = parse_model(data)
        del data  # or the weights would be in memory three times
        if sizes:
            pin_sizes(model, sizes)
        graph = read_model(model, path, outputs)
    except Error as error:
        raise Error(f"Cannot load {path}: {error}") from None
    if outputs:
        return graph
    file = path.absolute(), file_stamp(path)  # for ONNX Runtime, when it is timed beside us
    return replace(graph, metadata={**graph.metadata, "onnx_file": file})


def _refuse_sizes(path: Path, sizes: Mapping[str, int]) -> None:
    if sizes:
        raise Error(f"Cannot pin a size in {path}: TensorFlow's dimensions have no names")


def _read(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise Error(f"Cannot load {path}: it is not a regular file")
        with path.open("rb") as file:
            start = file.read(512)
        if size < 512 and not start.removeprefix(b"\xef\xbb\xbf").strip():
            raise Error(f"Cannot load {path}: the file is empty")
        for pattern, description in _OTHER_FILES.items():
            if re.match(pattern, start, re.DOTALL):
                raise Error(f"Cannot load {path}: it is {description}")
        if size >= _LARGEST_PROTOBUF:
            raise Error(
                f"Cannot load {path}: a model file holds under 2 GiB, with larger weights beside it"
            )
        return path.read_bytes()
    except FileNotFoundError:
        raise Error(f"Cannot load {path}: the file does not exist") from None
    except (OSError, ValueError) as error:
        raise Error(f"Cannot load {path}: {getattr(error, 'strerror', error)}") from None
