"""The command `graphviz-opt`: how it starts, and every way in which it can end."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .parser import parse
from .terminal import BAD_INPUT, CLOSED_PIPE, say

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal can show µs or ×
    try:
        with _ending_on_signals(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"Warning: {message}")
            status = _run(sys.argv[1:] if argv is None else argv)
            print(end="", flush=True)
            return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _drop_unwritten_output()
        return CLOSED_PIPE
    except MemoryError:
        return _fail("There is not enough memory. Try smaller inputs")
    except OSError as error:
        _drop_unwritten_output()
        return _fail(f"{error.filename or 'Cannot write the output'}: {error.strerror or error}")


def _run(argv: Sequence[str]) -> int:
    try:
        options = parse(argv)
    except SystemExit as ending:  # after --help, --version or a mistake
        return int(ending.code or 0)

    from graphviz_opt.ir import Error

    from .commands import COMMANDS

    try:
        return COMMANDS[options.command](options) or 0
    except Error as error:
        return _fail(str(error))


def _fail(message: str) -> int:
    say(f"graphviz-opt: error: {message}")
    return BAD_INPUT


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Unwind, so that no half-written file stays.

    A KeyboardInterrupt would not do: a benchmark catches it, and its report would carry on.
    """
    before = {
        number: signal.signal(number, lambda caught, _: sys.exit(128 + caught))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _drop_unwritten_output() -> None:
    """Python would try the stream again as it exits, and complain."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
