"""A function that is traced, optimized and compiled as its calls need."""

from __future__ import annotations

import functools
import os
import types
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from graphviz_opt.frontend.calls import is_traced
from graphviz_opt.frontend.dispatch import lowered
from graphviz_opt.frontend.recording import Choices, current_recording, recording_as
from graphviz_opt.frontend.script import TRACING
from graphviz_opt.frontend.tracing import Capture, bind, capture, parameters_of
from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import is_on_gpu
from graphviz_opt.passes import optimize
from graphviz_opt.rewrite import granted
from graphviz_opt.targets import check_choice

from .program import Program
from .shortcut import MISSED, no_shortcut, run_lines

_MOST_SCRIPTS, _SUSPICIOUSLY_MANY, _MOST_TRIES = 64, 40, 3

# A child must not inherit objects with stand-ins in them. Registered last, this hook runs first.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=TRACING.acquire, after_in_parent=TRACING.release, after_in_child=TRACING.release
    )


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
        return linked(found, Program(graph, self._mode, self._device))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        name = getattr(self.__wrapped__, "__name__", self.__wrapped__)
        return f"jit({name}, level={self._level!r}, device={self._device!r})"


def linked(found: Capture, program: Program) -> Callable[..., Any]:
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
