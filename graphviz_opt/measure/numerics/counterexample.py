"""Test-case shrinking: reduces the inputs on which two graphs disagree to a minimal one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphviz_opt.ir import Graph, Spec, constants
from graphviz_opt.ir.spec import Array
from graphviz_opt.measure.inputs import input_shapes, symbol_sizes

from .judge import Finding, Trial, element
from .probes import FEWEST_RUNS, affordable_runs
from .running import Arrays, Runner, result_named
from .tolerance import changed_positions, type_change

_MOST_INPUTS_SHOWN, _MOST_ELEMENTS_SHOWN, _MOST_EXCEPTIONS = 8, 8, 3


@dataclass(frozen=True, eq=False, repr=False)
class Counterexample:
    """Inputs that both graphs accept, and an output on which they disagree at `index`.

    `output`, `before` and `after` are None if the second graph fails on these inputs.
    """

    inputs: Arrays
    output: str | None
    index: tuple[int, ...]
    before: Array | None
    after: Array | None
    fault: str

    @property
    def text(self) -> str:
        lines = [f"{name} = {_described(name, array)}" for name, array in self.inputs.items()]
        if (hidden := len(lines) - _MOST_INPUTS_SHOWN) > 0:
            lines[_MOST_INPUTS_SHOWN:] = [f"... and {hidden} more inputs"]
        if self.before is None or self.after is None or type_change(self.before, self.after):
            return "\n".join([*lines, self.fault])
        where = element(str(self.output), self.index)
        lines.append(f"before: {where} = {self.before[self.index]!s}")
        lines.append(f"after:  {where} = {self.after[self.index]!s}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text


def smallest_counterexample(trial: Trial, runner: Runner) -> Counterexample:
    """Starts from a trial that the runner fails, and keeps each simplification that still fails."""
    baseline, first = trial.baseline, trial.fault(runner)
    assert first is not None
    budget = affordable_runs(baseline.graph, trial.inputs)
    # Perturbing costs twelve runs, so on a large graph only the last candidate gets it.
    thorough = budget > FEWEST_RUNS
    best: tuple[Trial, Finding] = trial, first

    def still_fails(changes: Arrays) -> bool:
        nonlocal best, budget
        budget -= 1
        probe = replace(trial.probe, inputs={**best[0].inputs, **changes})
        simpler = baseline.trial(probe) if budget >= 0 else None
        fault = simpler and simpler.fault(runner, perturb=thorough)
        if simpler and fault:
            best = simpler, fault
        return bool(fault)

    while any(map(still_fails, _shorter(baseline.graph, best[0].inputs))):
        pass
    names = [node.name for node in baseline.graph.inputs if "default" not in node.attrs]
    varied = [name for name in names if not any(map(still_fails, _fills(name, best[0].inputs)))]
    for name in varied:
        _isolate(name, best[0].inputs[name], still_fails)
    confirmed = best[1] if thorough else best[0].fault(runner)
    return _counterexample(*((best[0], confirmed) if confirmed else (trial, first)), runner)


def _counterexample(trial: Trial, fault: Finding, runner: Runner) -> Counterexample:
    defaults = {node.name: node.attrs.get("default") for node in trial.baseline.graph.inputs}
    inputs = {
        name: array
        for name, array in trial.inputs.items()
        if (default := defaults[name]) is None
        or default.shape != array.shape
        or changed_positions(default, array).size
    }
    if fault.output is None:
        return Counterexample(inputs, None, (), None, None, fault.text)
    before, after = (
        result_named(fault.output, results, trial.inputs)
        for results in (trial.expected, runner(trial.inputs))
    )
    return Counterexample(inputs, fault.output, fault.index, before, after, fault.text)


def _shorter(graph: Graph, inputs: Arrays) -> Iterator[Arrays]:
    """The inputs cut down along one symbolic dimension: to one element, or to either half."""
    shapes = input_shapes(graph)
    sizes = {dim: size for dim, size in symbol_sizes(graph, inputs).items() if size > 1}
    for symbol, size in sizes.items():
        for part in (slice(1), slice(size // 2), slice(size // 2, None)):
            cuts = {
                name: tuple(part if dim == symbol else slice(None) for dim in shape)
                for name, shape in shapes.items()
                if symbol in shape
            }
            yield {name: inputs[name][cut].copy() for name, cut in cuts.items()}


def _fills(name: str, inputs: Arrays) -> Iterator[Arrays]:
    """An input with one value throughout: a plain one, or its first, where special values go."""
    array = inputs[name]
    for value in (1, 0, -1, *array.flat[:1]) if array.dtype.kind in "if" else (1, 0):
        yield {name: np.full_like(array, value)}


def _isolate(name: str, array: Array, still_fails: Callable[[Arrays], bool]) -> None:
    """Halves the range of elements that matter, setting the others to 1, while that works."""
    start, stop = 0, array.size
    while stop - start > 1:
        middle = (start + stop) // 2
        for low, high in ((start, middle), (middle, stop)):
            simpler = np.ones_like(array)
            simpler.flat[low:high] = array.flat[low:high]
            if still_fails({name: simpler}):
                start, stop = low, high
                break
        else:
            return
    still_fails({name: np.full_like(array, array.flat[start])})


def _described(name: str, array: Array) -> str:
    spec = Spec.of(array)
    if short := constants.describe(constants.freeze(array), _MOST_ELEMENTS_SHOWN):
        return f"{short}  ({spec})"
    unusual = np.argwhere(array != 1)
    if len(unusual) <= _MOST_EXCEPTIONS:
        exceptions = [f"{element(name, [*at])} = {array[tuple(at)]!s}" for at in unusual]
        return f"all 1, but {', '.join(exceptions)}  ({spec})"
    return f"[{', '.join(map(str, array.flat[:4]))}, ...]  ({spec})"
