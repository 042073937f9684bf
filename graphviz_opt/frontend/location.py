"""Finds the user's line of code behind a traced operation."""

import linecache
import os
import re
import sys
from types import FrameType

import numpy as np

from graphviz_opt.ir import Error, Origin

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (_PACKAGE, os.path.dirname(np.__file__) + os.sep)
_EXAMPLES = _PACKAGE + "examples" + os.sep
_NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input")


class TracingError(Error):
    """An error that already names the user's line."""


def _is_installed(path: str) -> bool:
    return "site-packages" in path and not path.startswith(_EXAMPLES)


def user_origin(outermost: FrameType | None = None) -> Origin:
    """The innermost line outside NumPy and this package, and the functions around it."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        path = frame.f_code.co_filename
        if not path.startswith(_LIBRARIES) or path.startswith(_EXAMPLES):
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return Origin("", "")
    # A library between the user's code and ours, such as SciPy, is not where the user can act.
    frames = [item for item in frames if not _is_installed(item.f_code.co_filename)] or frames
    path, line = frames[0].f_code.co_filename, frames[0].f_lineno
    return Origin(
        "",
        "",
        place=f"{'cell' if _NOTEBOOK_CELL.search(path) else os.path.basename(path)}:{line}",
        code=linecache.getline(path, line).strip(),
        scope=tuple(item.f_code.co_name for item in reversed(frames)),
    )


def untraceable(problem: str) -> TracingError:
    origin = user_origin()
    code = f" (`{origin.code}`)" if origin.code else ""
    return TracingError(f"At {origin.place}{code}: {problem}" if origin.place else problem)
