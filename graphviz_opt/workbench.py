"""The entry points that take a function, a graph, a file or an example's name, and show it.

What they need is imported when they are called, so that `import graphviz_opt` stays quick.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import examples, sources
from .examples.fast_paths import overhead
from .formats.files import HTML, PICTURES, check_target, write_whole
from .ir import Error, Graph
from .rewrite import Result, Rule

if TYPE_CHECKING:
    from .measure.benchmark import Benchmark
    from .measure.diff import Diff
    from .measure.inputs import Inputs
    from .views.explorer import Explorer


def explore(
    source: Any,
    *args: Any,
    inputs: Inputs = None,
    dims: Mapping[str, int] | None = None,
    level: str | None = None,
    passes: Iterable[str] | None = None,
    allow: Iterable[str] | None = None,
    rules: Iterable[Rule] = (),
) -> Explorer:
    """The explorer, as a widget.

    `source` is a NumPy function followed by its arguments, a graph, the result of `optimize`, a
    model file or the name of a built-in example. Inputs that neither `args` nor `inputs` gives are
    generated, with `dims` for the symbolic sizes. The other options are those of `optimize`.
    """
    from .views.explorer import Explorer

    subject = sources.subject_of(source, args, inputs, dims, level, passes, allow, rules)
    return Explorer(subject, overhead)


def report(
    source: Any,
    *args: Any,
    path: str | os.PathLike[str] = "report.html",
    timing: bool = True,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Path:
    """Write the explorer as one HTML file that needs no network. The options are `explore`'s."""
    from .views.report import write_report

    check_target(path, HTML, (source, options.get("inputs")))
    return write_report(sources.subject_of(source, args, **options), path, timing, progress)


def start() -> Any:
    """A widget to pick an example, type an expression or upload a model, with no code."""
    from .views.start import Start

    return Start(examples.EXAMPLES, sources.subject_of, overhead)


def benchmark(
    source: Any,
    *args: Any,
    parts: str | Iterable[str] = "all",
    device: str = "auto",
    budget: float | None = None,
    progress: Callable[[float, str], object] | None = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Benchmark:
    """Time eager against fused, and explain the difference, in about `budget` seconds.

    The parts are "speed", "passes", "kernels", "sweep", "roofline" and "memory". The other options
    are `explore`'s.
    """
    from .measure.benchmark import benchmark

    subject = sources.subject_of(source, args, **options)
    return benchmark(subject, device, budget, progress=progress, stop=stop, parts=parts)


def diff(
    a: Any,
    b: Any,
    inputs: Inputs = None,
    dims: Mapping[str, int] | None = None,
    timed: bool = True,
) -> Diff:
    """Compare two graphs or model files: what became what, whether the numbers agree, and speed."""
    from .measure.diff import diff

    first, second = (
        item.graph if isinstance(item, Result) else sources.graph_and_inputs(item)[0]
        for item in (a, b)
    )
    return diff(first, second, inputs, dims, timed)


def save(graph: Graph, path: str | os.PathLike[str], opset: int | None = None) -> None:
    """Write a graph as ONNX (.onnx), or as a picture (.dot, .svg or .png).

    ONNX keeps the opset of the file that the graph came from, unless `opset` is given.
    """
    if not isinstance(graph, Graph):
        hint = ": pass its .graph" if isinstance(graph, Result) else ""
        raise Error(f"save takes a graph, not a {type(graph).__name__}{hint}")
    suffix = check_target(path, (".onnx", *PICTURES))
    if suffix == ".onnx":
        from .formats.onnx.write.saving import save_model

        save_model(graph, path, opset)
    elif opset is not None:
        raise Error(f"An opset applies to ONNX, not to {suffix}")
    else:
        from .views.picture import picture

        write_whole(path, picture(graph, suffix[1:]))
