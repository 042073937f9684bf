"""Finds the user's line of code behind a traced operation."""

import dis
import os
import pickle
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

import numpy as np

from graphviz_opt.ir import Error, Origin

from .statements import statement_at

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
EXAMPLES = PACKAGE + "examples" + os.sep
_LIBRARIES = (PACKAGE, os.path.dirname(np.__file__) + os.sep)
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input")


class TracingError(Error):
    """An error that already names the user's line."""


_COMPLAINTS: dict[type, type] = {
    kind: type(kind.__name__, (TracingError, kind), {})
    for kind in (TypeError, ValueError, AttributeError, pickle.PicklingError)
}
# The refusals of the trace in progress, so that an `except` in the user's code cannot hide one.
refusals: ContextVar[list[TracingError] | None] = ContextVar("refusals", default=None)


def is_installed(path: str) -> bool:
    return ("site-packages" in path or "dist-packages" in path) and not path.startswith(EXAMPLES)


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and not is_installed(path)


def _frames(outermost: FrameType | None) -> list[FrameType]:
    """The frames outside NumPy and this package, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        path = frame.f_code.co_filename
        if path.startswith(EXAMPLES) or not (path.startswith(_LIBRARIES) or is_standard(path)):
            frames.append(frame)
        frame = frame.f_back
    # A library between the user's code and ours, such as SciPy, is not where the user can act.
    return [item for item in frames if not is_installed(item.f_code.co_filename)] or frames


def origin_at(path: str, line: int, code: str = "", scope: tuple[str, ...] = ()) -> Origin:
    place = f"{'cell' if _NOTEBOOK_CELL.search(path) else os.path.basename(path)}:{line}"
    return Origin("", "", place, code, scope)


def user_origin(outermost: FrameType | None = None) -> Origin:
    """The user's innermost line, and the functions around it."""
    frames = _frames(outermost)
    if not frames:
        return Origin("", "")
    scope = tuple(item.f_code.co_name for item in reversed(frames))
    code, line = frames[0].f_code, frames[0].f_lineno
    return origin_at(code.co_filename, line, statement_at(code, line, frames[0].f_lasti), scope)


def running_loops(outermost: FrameType | None) -> Iterator[Origin]:
    """The first line of each loop that is running, outermost first."""
    for frame in reversed(_frames(outermost)):
        steps = {step.offset: step for step in dis.get_instructions(frame.f_code)}
        spans = [(step.argval, at) for at, step in steps.items() if "BACKWARD" in step.opname]
        for start in sorted({start for start, end in spans if start <= frame.f_lasti <= end}):
            line = ((position := steps[start].positions) and position.lineno) or frame.f_lineno
            yield origin_at(frame.f_code.co_filename, line, statement_at(frame.f_code, line, start))


def located(origin: Origin, problem: str) -> str:
    code = f" (`{origin.code}`)" if origin.code else ""
    return f"At {origin.place}{code}: {problem}" if origin.place else problem


def untraceable(
    problem: str, origin: Origin | None = None, kind: type[TracingError] = TracingError
) -> TracingError:
    error = kind(located(origin or user_origin(), problem))
    if (made := refusals.get()) is not None:
        made.append(error)
    return error


def withdraw(error: TracingError) -> None:
    """Forget a refusal, because another way was found."""
    if error in (made := refusals.get() or []):
        made.remove(error)


def as_refusal(error: Exception) -> Exception:
    """A library's complaint may be about a stand-in. It keeps its type, and gains a line."""
    steps = list(traceback.walk_tb(error.__traceback__))
    outside = [s for s in steps if not s[0].f_code.co_filename.startswith(_LIBRARIES)]
    users = [s for s in outside if not is_standard(s[0].f_code.co_filename)]
    if type(error) not in _COMPLAINTS or not users:
        return error
    frame, line = ([s for s in users if not is_installed(s[0].f_code.co_filename)] or users)[-1]
    code = frame.f_code
    if frame is steps[-1][0] and dis.opname[code.co_code[frame.f_lasti]] == "RAISE_VARARGS":
        return error
    origin = origin_at(code.co_filename, line, statement_at(code, line, frame.f_lasti))
    problem = f"{error}. If this works without tracing, do it outside the function."
    refusal: Exception = _COMPLAINTS[type(error)](located(origin, problem))
    return refusal.with_traceback(error.__traceback__)
