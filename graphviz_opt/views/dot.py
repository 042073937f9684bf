"""The one way to Graphviz: the library that pygraphviz brings, and never a `dot` on the PATH.

It runs in a process of its own, since it holds the GIL and could otherwise hang a notebook.
"""

import subprocess
import sys

from graphviz_opt.ir import Error

_PROGRAM = """
import sys, pygraphviz
for source in sys.stdin.buffer.read().decode().split("\\f"):
    sys.stdout.buffer.write(pygraphviz.AGraph(string=source).draw(format=sys.argv[1], prog="dot"))
"""
# Long edges, such as those of a backward pass, make the default settings a hundred times slower.
FAST_LAYOUT = {"nslimit": "0.2", "nslimit1": "1", "mclimit": "0.1", "splines": "line"}


class TooSlow(Error):
    """Graphviz did not finish in time."""


def run_dot(sources: list[str], format: str, seconds: float) -> bytes:
    """The output for each of the graphs, one after the other."""
    command, text = [sys.executable, "-P", "-c", _PROGRAM, format], "\f".join(sources)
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
