"""Turns what the caller gave, if anything, into the ordinary inputs of a comparison."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.spec import FLOATS, Array
from graphviz_opt.measure.inputs import complete_inputs

from .judge import Baseline, Trial
from .landmarks import landmarks
from .probes import Probe
from .running import Arrays


def checked_sizes(sizes: Mapping[str, int] | None) -> Mapping[str, int]:
    if sizes is not None and not isinstance(sizes, Mapping):
        raise Error(f"dims is a dict such as {{'batch': 8}}, not a {type(sizes).__name__}")
    return sizes or {}


def ordinary_trial(
    baseline: Baseline, given: Arrays, sizes: Mapping[str, int]
) -> tuple[Trial, list[str]]:
    """The baseline on the given inputs, completed at random, and notes on what was made up."""
    inputs, notes = complete_inputs(baseline.graph, given, sizes)
    description = "the given inputs" if given else "random inputs"
    trial = Trial(baseline, Probe(description, "ordinary", inputs))
    made = [
        n.name for n in baseline.graph.inputs if n.name not in given and "default" not in n.attrs
    ]
    floats = [name for name in made if inputs[name].dtype in FLOATS]
    # A negative variance or probability turns everything into NaN, which would hide any fault.
    for wording, move in _domains(baseline.graph) if floats and _spoilt(trial) else ():
        with np.errstate(all="ignore"):
            moved = {name: np.array(move(inputs[name]), inputs[name].dtype) for name in floats}
        retry = baseline.trial(Probe(description, "ordinary", {**inputs, **moved}))
        if retry and _spoilt(retry) < _spoilt(trial):
            notes.append(
                f"The generated inputs are {wording}, since others gave few finite results."
            )
            return retry, notes
    return trial, notes


def _spoilt(trial: Trial) -> int:
    """How many outputs have no finite element, or are NaN to a good part."""
    arrays = trial.expected
    return len({*blank(arrays), *(k for k, a in arrays.items() if np.isnan(a).sum() > a.size / 8)})


def _domains(graph: Graph) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    beyond = 2 * max([1, *map(abs, landmarks([graph], largest=1e15))])
    yield "positive", abs
    yield "between 0 and 1", lambda x: 1 / (1 + np.exp(-x))
    yield f"above {beyond:g}", lambda x: beyond + abs(x)
    yield f"below {-beyond:g}", lambda x: -beyond - abs(x)


def blank(results: Arrays) -> list[str]:
    """The outputs without one finite element, which would agree with almost anything."""
    return [name for name, array in results.items() if array.size and not np.isfinite(array).any()]
