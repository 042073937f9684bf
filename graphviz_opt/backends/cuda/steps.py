"""A plan's steps as functions of a call's pointers."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from graphviz_opt.ir import Error
from graphviz_opt.kernel.plan import Plan
from graphviz_opt.kernel.steps import Call, Launch

from .. import eager
from . import compiler
from .matmul import MatMulKernel
from .memory import Places, Pointers
from .replay import replayed
from .schedule import RowKernel

Action = Callable[[Pointers], None]


def actions(plan: Plan, places: Places, xp: Any) -> list[Action]:
    """Neighbouring kernels become one action, which may be a CUDA graph. CuPy's calls cannot."""
    functions = compiler.compiled(step.kernel for step in plan.steps if isinstance(step, Launch))
    found: list[Action] = []
    start = 0
    for _, group in itertools.groupby(plan.steps, type):
        steps = list(group)
        found += [_call(step, places, xp) for step in steps if isinstance(step, Call)]
        if launches := [step for step in steps if isinstance(step, Launch)]:
            launch_each = _in_turn([_launch(step, functions, places) for step in launches])
            found.append(replayed(launch_each, launches, places, start))
        start += len(steps)
    return found


def _in_turn(run: Sequence[Action]) -> Action:
    def each(pointers: Pointers) -> None:
        for action in run:
            action(pointers)

    return run[0] if len(run) == 1 else each


def _launch(step: Launch, functions: Mapping[Hashable, Any], places: Places) -> Action:
    kernel = step.kernel
    assert isinstance(kernel, RowKernel | MatMulKernel)
    function, grid, block = functions[kernel], (kernel.blocks,), (kernel.threads,)
    addresses = [places.locate(*address) for address in step.arguments]

    def launch(pointers: Pointers) -> None:
        function(grid, block, [pointers[at] + n if n else pointers[at] for at, n in addresses])

    return launch


def _call(step: Call, places: Places, xp: Any) -> Action:
    inputs, outputs = list(map(places.viewer, step.inputs)), list(map(places.viewer, step.outputs))

    def call(pointers: Pointers) -> None:
        try:
            step.function(xp, [at(pointers) for at in inputs], [at(pointers) for at in outputs])
        except (Error, ValueError, IndexError, MemoryError) as error:
            raise eager.failure(step.node, error) from None

    return call
