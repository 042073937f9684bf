"""Finds out, before any long work, whether the file that `-o` names may be written."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from graphviz_opt.ir import Error


def check_output(options: Namespace, *models: str, suffixes: Sequence[str] = ()) -> None:
    """Refuse an output that cannot be written, or that would replace something being read."""
    path: str | None = options.output
    if path is None:
        return
    if not path:
        raise Error("The output has no name")
    if os.path.isdir(path) or path.endswith(("/", os.sep)):
        raise Error(f"Cannot write {path}: it is a folder, and a file's name is needed")
    if os.path.exists(path):
        for source in _files_read(models, getattr(options, "inputs", None)):
            if os.path.exists(source) and os.path.samefile(path, source):
                raise Error(f"Cannot write {path}: that would overwrite the source {source}")
        if not os.path.isfile(path):
            raise Error(f"Cannot write {path}: it is not a regular file")
        if not os.access(path, os.W_OK):
            raise Error(f"Cannot write {path}: it is read-only")
    if suffixes and Path(path).suffix.lower() not in suffixes:
        raise Error(f"Cannot tell what format {path} should be: end it in {' or '.join(suffixes)}")
    _check_folder(path)


def _files_read(models: Sequence[str], inputs: str | None) -> Iterator[Path | str]:
    yield from filter(None, (*models, inputs))
    for model in filter(os.path.exists, models):
        if os.path.isdir(model):
            yield from Path(model).glob("saved_model.pb*")
            yield from Path(model).glob("variables/*")
        else:
            from .onnx_files import weight_files

            yield from weight_files(model)


def _check_folder(path: str) -> None:
    """Only trying tells whether a folder can be written to."""
    target = Path(os.path.realpath(path))
    try:
        if not target.parent.is_dir():
            raise Error(f"Cannot write {path}: there is no folder {target.parent}")
        tempfile.TemporaryFile(dir=target.parent).close()
        with suppress(FileNotFoundError):
            target.stat()  # finds a name that is too long
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}") from None
