"""A second opinion on results, from the runtimes that models come from."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.errors import counted, listing
from graphviz_opt.ir.spec import FLOAT32, Array, is_float

from .numerics.tolerance import disagreement, distance

Arrays = Mapping[str, Array]
_LONGEST_RUN = 120  # seconds. Generated inputs may keep a loop from ever ending.
_COARSE = 0.1  # the tolerance where a last bit can move a value by a whole level


def has_onnx_runtime() -> bool:
    return find_spec("onnxruntime") is not None


class Session:
    """A model in ONNX Runtime on the CPU. Whatever goes wrong in it is an Error."""

    def __init__(self, model: str | bytes, optimizes: bool, threads: int = 0) -> None:
        with _as_error():
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 4
            if not optimizes:
                level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
                options.graph_optimization_level = level
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._new_options = onnxruntime.RunOptions
        self.name = f"ONNX Runtime {onnxruntime.__version__}"

    def bound(self, inputs: Arrays) -> Callable[..., Any]:
        """A call to time."""
        taken = (*self._session.get_inputs(), *self._session.get_overridable_initializers())
        feeds = {item.name: inputs[item.name] for item in taken if item.name in inputs}
        return partial(self._session.run, None, feeds)

    def results(self, inputs: Arrays) -> dict[str, Array]:
        options = self._new_options()
        timer = threading.Timer(_LONGEST_RUN, setattr, (options, "terminate", True))
        timer.start()
        try:
            with _as_error():
                values = self.bound(inputs)(options)
        finally:
            timer.cancel()
        pairs = zip(self._session.get_outputs(), values, strict=True)
        return dict(pair for item, value in pairs for pair in _arrays_in(value, item.name))


@contextmanager
def _as_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's own have no common base
        cause = " ".join(str(error).split()).rpartition(" failed:")[2].strip()
        # Its messages name the model's file and its own source files, with their folders.
        words = (word.rpartition("/")[2] if _is_path(word) else word for word in cause.split())
        raise Error(" ".join(words)[:300].removesuffix(".")) from None


def _is_path(word: str) -> bool:
    return word.startswith("/") and "." in word.rpartition("/")[2]


def _arrays_in(value: Any, name: str) -> Iterator[tuple[str, Array]]:
    """An output may also be a sequence, a map, or an optional that holds nothing."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays_in(item, f"{name}[{key}]")
    elif value is not None:
        yield name, np.asarray(value, FLOAT32 if isinstance(value, float) else None)


def tolerance_for(graph: Graph) -> float:
    """A third of the digits of the narrowest float must agree, which rounding leaves alone."""
    dtypes = {tensor.spec.dtype for node in graph.all_nodes() for tensor in node.outputs}
    ops = (origin.op for node in graph.all_nodes() for origin in node.origin)
    if any("Quantize" in op for op in ops) or any(
        t and is_float(t) and t.itemsize < 4 for t in dtypes
    ):
        return _COARSE
    return float(np.finfo(FLOAT32).eps ** (1 / 3))


def first_difference(actual: Arrays, expected: Arrays, tolerance: float) -> str | None:
    if odd := sorted(actual.keys() ^ expected.keys()):
        return f"only one of the two gives {listing(map(repr, odd))}"
    for name, array in expected.items():
        if array.dtype.kind in "OU":
            found = None if np.array_equal(actual[name], array) else "the strings differ"
        else:
            found = disagreement(actual[name], array, tolerance)
        if found:
            return f"in {name!r}, {found}"
    return None


@dataclass(frozen=True)
class Verdict:
    ok: bool | None  # None if nothing could be compared
    summary: str


def not_checked(why: object) -> Verdict:
    return Verdict(None, f"The saved file was not checked: {str(why).removesuffix('.')}.")


def compare_files(source: str, saved: str, inputs: Arrays, tolerance: float) -> Verdict:
    """ONNX Runtime's own rewrites are off, so that a difference is between the two files."""
    try:
        session = Session(source, optimizes=False)
        expected, again = session.results(inputs), session.results(inputs)
    except Error as error:
        return not_checked(f"ONNX Runtime cannot run the source ({error})")
    runtime = session.name
    del session  # one model's weights at a time
    if first_difference(again, expected, tolerance):
        return not_checked("the source gives other results on every run")
    if not any(a.size and (a.dtype.kind != "f" or np.isfinite(a).any()) for a in expected.values()):
        return not_checked("the source gives no finite result on these inputs")
    try:
        actual = Session(saved, optimizes=False).results(inputs)
    except Error as error:
        if "official support for domain" in str(error).lower() or "official released" in str(error):
            return not_checked(f"its opset is too new for {runtime}")
        return Verdict(False, f"{runtime} runs the source, but not the saved file: {error}.")
    if found := first_difference(actual, expected, tolerance):
        return Verdict(False, f"In {runtime}, the saved file differs from the source: {found}.")
    floats = (name for name, array in expected.items() if array.dtype.kind == "f")
    most = max((distance(actual[n], expected[n]).max(initial=0) for n in floats), default=0)
    return Verdict(
        True,
        f"In {runtime}, the saved file agrees with the source: the largest difference in"
        f" {counted(len(expected), 'result')} is {most:.2g}.",
    )
