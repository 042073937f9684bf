"""The Python that surrounds a compiled graph, written line by line while a function is traced.

Before the graph runs, the script fetches the arrays that the function reads, and guards every
assumption that the trace made. Afterwards it makes the function's stores and builds its result:

    v1 = v0.__dict__                       # `self`
    v2 = v1[k3]                            # `self.training`
    if not (v2 is k4): return MISSED
    v5 = v1[k6]                            # `self.w`
    results = run(v5, x)
    v1[k6] = results[1]
    return results[0][()]

The user's names and values never become source text: each is passed in as a constant, `k3`.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

# Tracing puts stand-ins into the user's objects, so other traces and stores wait until it ends.
TRACING = threading.RLock()
PLAIN = {type(None), bool, int, float, complex, str, bytes, range, type(...)}  # guarded by value


def same(value: Any, expected: Any) -> bool:
    """Equal in type and in every bit, so NaN is the same as NaN, and 0.0 is not -0.0."""
    if type(value) is not type(expected):
        return False
    if not isinstance(expected, float | np.generic | np.ndarray):
        return bool(value == expected)
    a, b = np.asarray(value), np.asarray(expected)
    return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())


class Script:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {"same": same, "asarray": np.asarray, "TRACING": TRACING}
        self.before: list[str] = []
        self.after: list[str] = []
        self.stores: list[str] = []
        self.result = "None"
        self._constants: dict[int, str] = {}
        self._serial = itertools.count()

    def constant(self, value: Any) -> str:
        if id(value) not in self._constants:
            name = self._constants[id(value)] = f"k{next(self._serial)}"
            self.names[name] = value
        return self._constants[id(value)]

    def variable(self) -> str:
        return f"v{next(self._serial)}"

    def read(self, expression: str) -> str:
        """A variable that is set before the graph runs."""
        self.before.append(f"{(name := self.variable())} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """A variable for each item. Another number of items fails the guards."""
        names = [self.variable() for _ in range(count)]
        self.before.append(f"[{', '.join(names)}] = {expression}")
        return names

    def build(self, expression: str) -> str:
        """A variable that is set after the graph has run."""
        self.after.append(f"{(name := self.variable())} = {expression}")
        return name

    def guard(self, test: str) -> None:
        self.before.append(f"if not ({test}): return MISSED")

    def guard_type(self, source: str, kind: type) -> None:
        if source not in self.names:
            self.guard(f"type({source}) is {self.constant(kind)}")

    def guard_identity(self, source: str, value: Any) -> None:
        if source != self.constant(value):
            self.guard(f"{source} is {self.constant(value)}")

    def guard_value(self, source: str, value: Any) -> None:
        if source != (expected := self.constant(value)):
            self.guard(f"{source} is {expected} or same({source}, {expected})")

    def call(self, function: Any, arguments: Iterable[str]) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def function(self, parameters: str, run: Sequence[str], missed: Any) -> Callable[..., Any]:
        """The whole script. The lines of `run` set `results`. A failed guard returns `missed`."""
        before = ["try:", *_indented(self.before), "except Exception: return MISSED"]
        stores = ["with TRACING:", *_indented(self.stores)] if self.stores else []
        return self._compiled(parameters, [*before, *run, *self.after, *stores], MISSED=missed)

    def ending(self) -> Callable[[Sequence[Any]], Any]:
        """Only the part that builds the result from a graph's outputs."""
        return self._compiled("results", self.after)

    def _compiled(self, parameters: str, lines: Sequence[str], **more: Any) -> Callable[..., Any]:
        source = "\n".join(
            [f"def call({parameters}):", *_indented([*lines, f"return {self.result}"])]
        )
        exec(compile(source, "<script>", "exec"), names := self.names | more)
        function: Callable[..., Any] = names["call"]
        return function


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]
