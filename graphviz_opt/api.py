"""The entry points. Those that show or measure import what they need when they are called."""

from __future__ import annotations

import functools
import os
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .backends.backend import check_choice
from .backends.program import Program
from .backends.shortcut import MISSED, no_shortcut, run_lines
from .formats import load
from .formats.files import HTML, PICTURES, check_target, write_whole
from .frontend import trace
from .frontend.calls import is_traced
from .frontend.dispatch import lowered
from .frontend.gradients import differentiate
from .frontend.recording import Choices, current_recording, recording_as
from .frontend.script import TRACING
from .frontend.tracing import Capture, bind, capture, parameters_of
from .ir import Error, Graph
from .ir.spec import is_on_gpu
from .passes import optimize
from .rewrite import Result, Rule, granted

if TYPE_CHECKING:
    from .measure.benchmark import Benchmark
    from .measure.diff import Diff
    from .measure.inputs import Inputs, Subject
    from .views.explorer import Explorer

_MOST_SCRIPTS, _SUSPICIOUSLY_MANY, _MOST_TRIES = 64, 40, 3

# A child must not inherit objects with stand-ins in them. Registered last, this hook runs first.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=TRACING.acquire, after_in_parent=TRACING.release, after_in_child=TRACING.release
    )


def compile(graph: Graph, mode: str = "fused", device: str = "auto") -> Program:
    """A callable program. It runs the graph as it stands, so optimize first.

    "eager" makes one NumPy or CuPy call for each op, and "fused" generates a kernel for each node.
    The device "auto" runs where the arguments live.
    """
    return Program(graph, mode, device)


class Jitted:
    """A function that is traced and compiled anew whenever no earlier trace fits a call."""

    def __init__(
        self,
        fn: Callable[..., Any],
        level: str = "default",
        device: str = "auto",
        mode: str = "fused",
        passes: Iterable[str] | None = None,
    ) -> None:
        if not callable(fn):
            raise Error(f"jit takes a function, not {type(fn).__name__}")
        granted(level)
        check_choice(mode, device)
        functools.update_wrapper(self, fn, updated=())
        self.__wrapped__, self._level, self._passes = fn, level, passes
        self._mode, self._device, self._parameters = mode, device, parameters_of(fn)
        self._choices = Choices()
        # Each script checks that it fits a call. They are kept with the keywords that they take.
        self._scripts: list[tuple[tuple[str, ...], Callable[..., Any]]] = []
        self._latest: Callable[..., Any] = no_shortcut
        self.compilations = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_recording.get():
            if self._mode == "fused" or is_traced((args, kwargs)):
                return self.__wrapped__(*args, **kwargs)
            with recording_as(None):
                return self(*lowered(args), **lowered(kwargs))
        if not kwargs and (result := self._latest(*args)) is not MISSED:
            return result
        if kwargs:  # so that f(x, w=w) is the same call as f(x, w)
            bound = bind(self.__wrapped__, self._parameters, args, kwargs)
            args, kwargs = bound.args, bound.kwargs
        if (result := self._run_any(args, kwargs)) is not MISSED:
            return result
        with TRACING:  # another thread's trace may have had stand-ins in the state just now
            earlier = self._scripts
        if (result := self._run_any(args, kwargs)) is not MISSED:
            return result
        for _ in range(_MOST_TRIES):
            script = self._compile(args, kwargs)
            self._scripts = [(tuple(kwargs), script), *self._scripts[: _MOST_SCRIPTS - 1]]
            if (result := self._run_any(args, kwargs)) is not MISSED:
                return result
        self._scripts = earlier
        raise Error(f"The state that {self!r} reads keeps changing while it is being compiled")

    def _run_any(self, args: Any, kwargs: Any) -> Any:
        keywords, values = tuple(kwargs), (*args, *kwargs.values())
        for takes, script in self._scripts:
            if takes == keywords and (result := script(*values)) is not MISSED:
                self._latest = self._latest if keywords else script
                return result
        return MISSED

    def _compile(self, args: Any, kwargs: Any) -> Callable[..., Any]:
        self.compilations += 1
        if self.compilations == _SUSPICIOUSLY_MANY and self._mode == "fused":
            warnings.warn(
                f"{self!r} has been compiled {_SUSPICIOUSLY_MANY} times. Each new shape does that,"
                " and so does each new size, string or range in its arguments or state.",
                stacklevel=3,
            )
        found = capture(self.__wrapped__, args, kwargs, replace(self._choices, fixed=set()))
        graph = optimize(found.graph, self._level, self._passes).graph
        return _linked(found, Program(graph, self._mode, self._device))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        name = getattr(self.__wrapped__, "__name__", self.__wrapped__)
        return f"jit({name}, level={self._level!r}, device={self._device!r})"


def _linked(found: Capture, program: Program) -> Callable[..., Any]:
    """The script around the compiled graph, as one function of the call's arguments."""
    script, inputs, arrays, examples = found.script, [], {}, []
    for source in found.sources:
        example = source.example
        is_ready = type(example) is np.ndarray or is_on_gpu(example)
        inputs.append(source.variable if is_ready else script.read(f"asarray({source.variable})"))
        examples.append(example if is_ready else np.asarray(example))
        if not isinstance(example, float | np.generic):  # whose type says it all
            arrays[inputs[-1]] = examples[-1]
    run = run_lines(inputs, arrays, program.prepare(examples), script.constant)
    return script.function("*args", run, MISSED)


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
        result = _linked(found, compile(found.graph, "eager"))(*args, *kwargs.values())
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
