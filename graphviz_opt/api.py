"""The entry points. Those that show or measure import what they need when they are called."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .formats import load
from .formats.files import HTML, PICTURES, check_target, write_whole
from .frontend import trace
from .frontend.gradients import differentiate
from .frontend.recording import Choices, current_recording
from .frontend.tracing import capture
from .ir import Error, Graph
from .passes import optimize
from .rewrite import Result, Rule
from .run.jit import Jitted, linked
from .run.program import Program
from .run.shortcut import MISSED

if TYPE_CHECKING:
    from .measure.benchmark import Benchmark
    from .measure.diff import Diff
    from .measure.inputs import Inputs, Subject
    from .views.explorer import Explorer


def compile(graph: Graph, mode: str = "fused", device: str = "auto") -> Program:
    """A callable program. It runs the graph as it stands, so optimize first.

    "eager" makes one NumPy or CuPy call for each op, and "fused" generates a kernel for each node.
    The device "auto" runs where the arguments live.
    """
    return Program(graph, mode, device)


def jit(fn: Callable[..., Any] | None = None, level: str = "default", device: str = "auto") -> Any:
    """Trace, optimize and compile a NumPy function on first use. It is also a decorator."""
    return (
        functools.partial(jit, level=level, device=device)
        if fn is None
        else Jitted(fn, level, device)
    )


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the value of `fn` and its gradient, as in JAX.

    On arrays it traces `fn` on every call. Use `jit` for speed.
    """
    if not callable(fn):
        raise Error(f"grad takes a function, not {type(fn).__name__}")

    @functools.wraps(fn, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        if recording := current_recording.get():
            return differentiate(recording, fn, argnums, args, kwargs, has_aux)
        found = capture(both, args, kwargs, Choices(is_one_off=True))
        result = linked(found, compile(found.graph, "eager"))(*args, *kwargs.values())
        if result is MISSED:
            raise Error("The state that the function reads changed while it was being traced")
        return result

    return both


def grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of the scalar function `fn`, as in JAX."""
    both = value_and_grad(fn, argnums, has_aux)

    @functools.wraps(fn, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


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
    from .examples.fast_paths import overhead
    from .views.explorer import Explorer

    subject = subject_of(source, args, inputs, dims, level, passes, allow, rules)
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
    return write_report(subject_of(source, args, **options), path, timing, progress)


def start() -> Any:
    """A widget to pick an example, type an expression or upload a model, with no code."""
    from .examples import EXAMPLES
    from .examples.fast_paths import overhead
    from .views.start import Start

    return Start(EXAMPLES, subject_of, overhead)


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

    subject = subject_of(source, args, **options)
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
        item.graph if isinstance(item, Result) else graph_and_inputs(item)[0] for item in (a, b)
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


def subject_of(
    source: Any,
    args: Sequence[Any] = (),
    inputs: Inputs = None,
    dims: Mapping[str, int] | None = None,
    level: str | None = None,
    passes: Iterable[str] | None = None,
    allow: Iterable[str] | None = None,
    rules: Iterable[Rule] = (),
) -> Subject:
    """`source` is a function, a graph, a result, a model file or the name of a built-in example."""
    from .measure.inputs import Subject, by_name, complete_inputs

    graph, given = graph_and_inputs(source, args)
    given |= by_name(graph, inputs)
    if inputs is not None or dims or (args and not callable(source)):
        complete_inputs(graph, given, dims)  # so that a mistake is reported now
    if isinstance(source, Result) and (level, passes, allow, rules) == (None, None, None, ()):
        result = source
    else:
        level = level or (source.level if isinstance(source, Result) else "default")
        result = optimize(graph, level, passes, allow or (), rules)
    # A view may be timed long after it was opened, when the caller's arrays have moved on.
    snapshots = {name: array.copy(order="K") for name, array in given.items()}
    return Subject(result, snapshots, dims or {})


def graph_and_inputs(source: Any, args: Sequence[Any] = ()) -> tuple[Graph, dict[str, Any]]:
    """The graph as written, and the arrays that `args` or an example give its inputs."""
    from .examples import EXAMPLES
    from .measure.inputs import by_name

    if isinstance(source, str) and source in EXAMPLES and not os.path.exists(source):
        example = EXAMPLES[source]
        source, args = example.function, args or example.arguments()
    if callable(source):
        graph = trace(source, *args)
    elif isinstance(source, Graph | Result):
        graph = source if isinstance(source, Graph) else source.original
    else:
        graph = load(source)
    return graph, by_name(graph, tuple(args) or None)
