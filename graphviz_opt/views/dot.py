"""Runs Graphviz in a process of its own, with a time limit, so that it cannot hang a notebook."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

from graphviz_opt.ir import Error

# Stands in for the `dot` program, with the Graphviz that pygraphviz bundles.
_BUNDLED_DOT = """
import sys, pygraphviz
for source in sys.stdin.buffer.read().decode().split("\\f"):
    sys.stdout.buffer.write(pygraphviz.AGraph(string=source).draw(format=sys.argv[1], prog="dot"))
"""
# Long edges, such as those of a backward pass, make the default settings a hundred times slower.
HASTY = {"nslimit": "0.2", "nslimit1": "1", "mclimit": "0.1", "splines": "line"}


class TooSlow(Error):
    """Graphviz did not finish in time."""


def run_dot(sources: list[str], format: str, seconds: float) -> bytes:
    """The output for each of the graphs, one after the other."""
    if program := shutil.which("dot"):
        try:
            return _run([program, f"-T{format}"], "\n".join(sources), seconds)
        except Error as error:
            # Graphviz 2.43, which Debian and Ubuntu ship, gives up on some graphs with frames.
            if isinstance(error, TooSlow) or find_spec("pygraphviz") is None:
                raise
    return _run([sys.executable, "-P", "-c", _BUNDLED_DOT, format], "\f".join(sources), seconds)


def _run(command: list[str], text: str, seconds: float) -> bytes:
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise TooSlow(f"Graphviz did not finish the layout in {seconds:g} s") from None
    except OSError as error:
        raise Error(f"Graphviz could not be started: {error.strerror}") from None
    if done.returncode or not done.stdout:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(f"Graphviz failed: {cause or f'exit status {done.returncode}'}")
    return done.stdout
