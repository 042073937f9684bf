"""Turns what the caller gave, if anything, into the ordinary inputs of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphviz_opt.ir import Error, Graph, Spec
from graphviz_opt.ir.errors import listing
from graphviz_opt.ir.spec import FLOATS, is_on_gpu
from graphviz_opt.measure.inputs import complete_inputs

from .judge import Baseline, Trial
from .probes import Probe
from .running import Arrays

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any] | None


def by_name(graph: Graph, inputs: Inputs) -> dict[str, Any]:
    """`inputs` is a dict by input name, or the arguments of the function that was traced."""
    if inputs is None:
        return {}
    if isinstance(inputs, np.ndarray) or is_on_gpu(inputs):
        inputs = [inputs]
    if isinstance(inputs, Mapping):
        named = _from_mapping(graph, inputs)
    elif not isinstance(inputs, tuple | list):
        raise Error(
            "inputs is a dict from input names to arrays, or a tuple of the function's arguments,"
            f" and not a {type(inputs).__name__}"
        )
    elif graph.signature is not None:
        leaves = graph.signature.leaves_of(tuple(inputs), {})
        named = dict(zip((node.name for node in graph.inputs), leaves, strict=False))
    else:
        names = [node.name for node in graph.inputs if "default" not in node.attrs]
        if len(inputs) != len(names):
            raise Error(f"The graph takes {len(names)} inputs, {names}, and got {len(inputs)}")
        named = dict(zip(names, inputs, strict=True))
    return {
        name: value.get() if is_on_gpu(value) else value
        for name, value in named.items()
        if not isinstance(value, Spec)
    }


def _from_mapping(graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Accepts TensorFlow's `x:0` for `x`, and a whole nested argument under its parameter."""
    names = {node.name for node in graph.inputs}
    trees = graph.signature.arguments if graph.signature else {}
    named: dict[str, Any] = {}
    for key, value in inputs.items():
        if key not in names and key in trees:
            inner = [node.name for node in graph.inputs if node.name.startswith(f"{key}.")]
            named.update(zip(inner, trees[key].leaves_of(value, key), strict=True))
        else:
            named[key if key in names else str(key).removesuffix(":0")] = value
    return named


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
    if made and _only_nan(trial):
        # A negative variance or probability turns everything into NaN, which would hide any fault.
        positive = {n: np.array(abs(inputs[n])) for n in made if inputs[n].dtype in FLOATS}
        retry = baseline.trial(Probe(description, "ordinary", {**inputs, **positive}))
        if retry and len(_only_nan(retry)) < len(_only_nan(trial)):
            trial = retry
            notes.append("The generated inputs are positive, since negative ones gave only NaN.")
    if blank := _only_nan(trial):
        notes.append(f"On these inputs {listing(blank)} holds only NaN, which tells little.")
    return trial, notes


def _only_nan(trial: Trial) -> list[str]:
    return [name for name, array in trial.expected.items() if array.size and np.isnan(array).all()]
