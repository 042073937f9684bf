"""Runs PyTorch's ONNX exporter quietly, and says in a few lines why it failed if it did."""

import io
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from typing import Any

import torch

from graphviz_opt.formats.onnx.read.origins import Frame, users_frame
from graphviz_opt.ir import Error
from graphviz_opt.ir.errors import listing

_LONGEST_CAUSE = 300
_BRANCH = (
    "Python needs the value of a tensor here, as for an `if` or a loop, and a graph is made without"
    " values. Use torch.where or torch.cond."
)


def export(model: Any, name: str, args: tuple[Any, ...] = (), **options: Any) -> Any:
    """An ONNXProgram. The exporter's own optimizer is off, so that ours has the work to show."""
    if find_spec("onnxscript") is None:
        raise Error("PyTorch's exporter needs onnxscript: pip install 'graphviz_opt[torch]'")
    try:
        with _quietly(), torch.no_grad():
            return torch.onnx.export(
                model, args, dynamo=True, optimize=False, verbose=False, **options
            )
    except Exception as error:  # whatever the module's own code raises
        raise Error(f"PyTorch cannot export {name}.{_explained(error)}") from None


def check_no_state(exported: Any, name: str) -> None:
    """ONNX has no writes, and the exporter drops them without a word."""
    signature = exported.graph_signature
    if buffers := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        changed = listing(repr(item.removeprefix("module.")) for item in buffers)
        raise Error(
            f"{name} changes {changed} on every call, and an exported graph keeps no state:"
            " take the value as an argument, and return the new one"
        )
    if signature.user_inputs_to_mutate:
        warnings.warn(f"{name} writes to an argument, which its graph does not.", stacklevel=4)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs, warns and prints whole graphs, about its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _explained(error: BaseException) -> str:
    """The first cause, and the user's line that led to it."""
    frames: list[Frame] = []
    while True:
        stack = traceback.extract_tb(error.__traceback__)
        frames += [Frame(item.filename, item.lineno or 0, item.line or "") for item in stack]
        if error.__cause__ is None:
            break
        error = error.__cause__
    cause = " ".join(str(error).strip().split("\n\n")[0].split())
    cause = f"{type(error).__name__}: {cause[:_LONGEST_CAUSE]}"
    if "data-dependent" in cause:
        cause = _BRANCH
    elif missing := re.search(r"No ONNX function found for <\w+\(op='([^']+)'", cause):
        cause = f"Its exporter has no ONNX form for the op {missing[1]}."
    frame = users_frame(frames)
    return f"\nAt {frame.place}: {frame.code}\n{cause}" if frame else f"\n{cause}"
