"""Decides whether a changed result is a fault, a warning, or only rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphviz_opt.ir import Error, Graph, Node
from graphviz_opt.ir.errors import counted
from graphviz_opt.ir.graph import walk
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ir.spec import FLOAT64, Array, DType, finfo, is_float
from graphviz_opt.measure.inputs import complete_inputs

from . import levels, running
from .probes import Probe, boundary_values
from .running import Arrays, NoisyRunner, Runner, result_named
from .tolerance import (
    Tolerance,
    changed_positions,
    distance,
    identical,
    is_negligible,
    perturbations,
    type_change,
)

# What a run raises on values that the program is not meant for, such as a size of infinity.
CANNOT_RUN = (Error, ArithmeticError, ValueError, MemoryError)
_TRIES_AT_A_TIE = 16  # each has an even chance of breaking one
_NOISE: dict[running.NodeFilter, str] = {
    running.is_sum: "another order of the original's sums changes it as much",
    running.is_sum_or_function: "the last bit of a sum or a function changes it as much",
    running.is_arithmetic: "the last bit of an intermediate changes it as much",
}


@dataclass(frozen=True)
class Standard:
    """What two graphs are held to."""

    same_bits: bool = False
    excused: frozenset[str] = frozenset()  # permissions, whose effects are overlooked
    noisy: running.NodeFilter = running.is_sum  # the nodes whose last bits nothing promises


KERNEL_STANDARD = Standard(noisy=running.is_sum_or_function)


@dataclass(frozen=True)
class Finding:
    text: str  # such as "output[3] is nan instead of 0.0"
    output: str | None = None  # None if the graph did not run
    index: tuple[int, ...] = ()
    excuse: str | None = None  # why this is only a warning


class Baseline:
    """A graph whose eager results others are compared with."""

    def __init__(self, runner: Runner, standard: Standard | None = None) -> None:
        self.runner = runner
        self.graph, self.standard = runner.graph, standard or Standard()
        self.runs = 0

    def run(self, runner: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        self.runs += 1
        return runner(inputs)

    def trial(self, probe: Probe) -> Trial | None:
        """None if the baseline rejects these inputs, or its standard rules them out."""
        arrays = probe.inputs.values()
        if "finite" in self.standard.excused and not all(np.isfinite(a).all() for a in arrays):
            return None
        try:
            return Trial(self, probe)
        except CANNOT_RUN:
            return None

    def sums_products(self, output: str) -> bool:
        """Whether a matrix product or a convolution leads to this output, or to a write."""
        wanted = [item for item in self.graph.outputs if item.name == output]
        nodes = needed(self.graph, wanted, () if wanted else self.graph.effects).nodes
        return any(node.op.contracts or node.op.spatial for node in nodes)

    @cached_property
    def epsilons(self) -> dict[str, float]:
        """For each output, the epsilon of the narrowest float that leads to it. "" is for any."""

        def step(node: Node, before: list[float]) -> list[float]:
            made = [_epsilon(t.spec.dtype) for item in (node, *node.nested()) for t in item.outputs]
            return [max([*before, *made], default=0)] * len(node.outputs)

        coarsest = walk(self.graph.nodes, {}, step)
        outputs = () if self.graph.effects else self.graph.outputs
        return {"": max(coarsest.values())} | {out.name: coarsest[out.tensor] for out in outputs}

    @cached_property
    def in_double(self) -> Runner:
        return Runner(running.in_float64(self.graph))


class Trial:
    """The baseline on one probe. The runs that only a difference calls for are made on demand."""

    def __init__(self, baseline: Baseline, probe: Probe) -> None:
        self.baseline, self.probe, self.inputs = baseline, probe, probe.inputs
        self.expected = baseline.run(baseline.runner, self.inputs)
        self._noisy_runs: dict[tuple[frozenset[bytes], int], list[Arrays]] = {}

    @cached_property
    def reference(self) -> Arrays:
        inputs = {name: running.widened(array) for name, array in self.inputs.items()}
        return self._like_expected(self.baseline.in_double, inputs)

    @cached_property
    def perturbed(self) -> list[Arrays]:
        """Results on perturbed inputs, or on perturbed weights if a model takes only tokens."""
        runner, inputs = self.baseline.runner, self.inputs
        if not any(is_float(array.dtype) for array in inputs.values()):
            graph, weights = running.weights_as_inputs(self.baseline.graph)
            runner, inputs = Runner(graph), {**inputs, **weights}
        moved = perturbations(inputs, self._perturbation)
        return [self._like_expected(runner, item) for item in moved]

    @property
    def _perturbation(self) -> float:
        return float(self.baseline.epsilons[""] ** 0.25)

    def with_noise(self, other: Runner | None, far: int = 2) -> list[Arrays]:
        """Results with noise both ways: twice a little, and then `far` times more.

        A sum that the other graph also gives, bit for bit, explains nothing, so it gets none.
        """
        runner, noisy = self.baseline.runner, self.baseline.standard.noisy
        spared: frozenset[bytes] = frozenset()
        if other is not None and noisy is running.is_sum:
            self.baseline.run(watched := NoisyRunner(other, noisy), self.inputs)
            spared = frozenset(watched.seen)
        if (key := (spared, far)) not in self._noisy_runs:
            reaches = enumerate([running.SMALL_NOISE] * 2 + [running.LARGE_NOISE] * far)
            runs = (
                NoisyRunner(runner, noisy, seed, sign * reach, spared)
                for seed, reach in reaches
                for sign in (1, -1)
            )
            self._noisy_runs[key] = [self._like_expected(run, self.inputs) for run in runs]
        return self._noisy_runs[key]

    def _like_expected(self, runner: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        """A variant's results. Where it fails or changes a shape, they count as unchanged."""
        try:
            results = self.baseline.run(runner, inputs)
        except CANNOT_RUN:
            return self.expected
        return {
            name: results[name] if results[name].shape == array.shape else array
            for name, array in self.expected.items()
        }

    def examine(self, runner: Runner, perturb: bool = True) -> tuple[Arrays, list[Finding]]:
        """Another graph's results on this probe, and what is wrong with them, faults first."""
        try:
            actual = self.baseline.run(runner, self.inputs)
        except CANNOT_RUN as error:
            return {}, [Finding(f"the graph fails ({error})", excuse=self._extreme_excuse())]
        return actual, self.findings(actual, runner, perturb)

    def findings(self, actual: Arrays, other: Runner | None, perturb: bool = True) -> list[Finding]:
        """Without `perturb`, the twelve runs that might excuse a difference are skipped."""
        graph, is_exact = self.baseline.graph, self.baseline.standard.same_bits
        if other and not is_exact and levels.quantizers(graph) and levels.quantizers(other.graph):
            with suppress(*CANNOT_RUN):
                return self._in_levels(actual, other, perturb)
        return self._findings(actual, other, perturb)

    def _in_levels(self, actual: Arrays, other: Runner, perturb: bool) -> list[Finding]:
        if identical(self.expected, actual):
            return []
        followed = levels.follow(self.baseline.runner, other, self.inputs)
        baseline = Baseline(Runner(followed.graph), self.baseline.standard)
        found = Trial(baseline, self.probe)._findings(actual, other, perturb)
        self.baseline.runs += baseline.runs + 2
        if followed.gap:
            cause = _in_words(followed.gap)
            found = [replace(item, text=f"{item.text} ({cause})") for item in found]
        if followed.tie:
            excuse = "it lay at a tie between two levels, and what follows from it is right"
            found.append(Finding(_in_words(followed.tie), excuse=excuse))
        return found

    def _findings(self, actual: Arrays, other: Runner | None, perturb: bool) -> list[Finding]:
        names = {**self.expected, **actual}
        with np.errstate(all="ignore"):
            found = [item for name in names for item in self._on(name, actual, other, perturb)]
        return sorted(found, key=lambda finding: finding.excuse is not None)

    def fault(self, runner: Runner, perturb: bool = True) -> Finding | None:
        _, findings = self.examine(runner, perturb)
        return next((item for item in findings if item.excuse is None), None)

    def _extreme_excuse(self) -> str | None:
        lenient = self.probe.kind == "extreme" and not self.baseline.standard.same_bits
        return "only extreme values show it" if lenient else None

    def _on(
        self, name: str, actual: Arrays, other: Runner | None, perturb: bool
    ) -> Iterator[Finding]:
        def flat(results: Arrays) -> Array:
            return result_named(name, results, self.inputs).ravel()

        before, after = (result_named(name, item, self.inputs) for item in (self.expected, actual))
        if change := type_change(before, after):
            yield Finding(f"{name} changes its type: {change}", name)
            return

        def finding(positions: Array, excuse: str | None) -> Finding:
            at = positions[np.argmax(distance(old[positions], new[positions]))]
            index = tuple(map(int, np.unravel_index(at, before.shape)))
            text = f"{element(name, index)} is {new[at]!s} instead of {old[at]!s}"
            return Finding(text, name, index, excuse)

        standard, old, new = self.baseline.standard, before.ravel(), after.ravel()
        # Away from ordinary inputs only a gross error counts: they are often ill-conditioned.
        strict = self.probe.kind == "ordinary" and "reassociate" not in standard.excused
        suspects = changed_positions(old, new)
        if not standard.same_bits:
            suspects = suspects[~is_negligible(old[suspects], new[suspects], strict)]
        suspects = _not_excused(suspects, old, new, standard.excused)
        if not suspects.size:
            return
        if standard.same_bits:
            yield finding(suspects, None)
            return
        epsilons = self.baseline.epsilons
        coarsest = max(epsilons.get(name, epsilons[""]), _epsilon(old.dtype))
        tolerance = Tolerance(old, new, flat(self.reference), strict, coarsest)
        suspects = suspects[~tolerance.is_rounding(suspects)]
        zeros = (old[suspects] == 0) & (new[suspects] == 0)
        if zeros.any() and self.baseline.sums_products(name):
            yield finding(suspects[zeros], "a sum of products does not define the sign of a zero")
            suspects = suspects[~zeros]
        if suspects.size and not strict and (poles := tolerance.is_near_a_pole(suspects)).any():
            yield finding(suspects[poles], "the original is far from its float64 run as well")
            suspects = suspects[~poles]
        if suspects.size and ((excuse := self._extreme_excuse()) or not perturb):
            yield finding(suspects, excuse)
            return
        if suspects.size and tolerance.is_float:
            perturbed = [*map(flat, self.perturbed)]
            suspects = suspects[~tolerance.is_within_slope(suspects, perturbed, self._perturbation)]
        if suspects.size:
            noise = tolerance.is_within_noise(suspects, [*map(flat, self.with_noise(other))])
            if not tolerance.is_float and not noise.all():
                runs = self.with_noise(other, _TRIES_AT_A_TIE)
                noise = tolerance.is_within_noise(suspects, [*map(flat, runs)])
            if not noise.all():
                yield finding(suspects[~noise], None)
            elif (gross := suspects[tolerance.is_gross(suspects)]).size:
                yield finding(gross, _NOISE[standard.noisy])


def _epsilon(dtype: DType | None) -> float:
    return float(finfo(dtype if is_float(dtype) else FLOAT64).eps)


def element(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _in_words(at: levels.Departure) -> str:
    gap = counted(abs(at.after - at.before), "level")
    return f"{element(at.tensor, at.index)} moves by {gap}, from {at.before} to {at.after}"


def _not_excused(positions: Array, old: Array, new: Array, excused: frozenset[str]) -> Array:
    if "finite" in excused:
        positions = positions[np.isfinite(old[positions])]
    if "signed_zeros" in excused and is_float(old.dtype):
        a, b = old[positions], new[positions]
        positions = positions[~((a == -b) & ((a == 0) | np.isinf(a)))]  # 1/-0.0 is -infinity
    return positions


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
    floats = [name for name in made if is_float(inputs[name].dtype)]
    # A negative variance or probability turns everything into NaN, which would hide any fault.
    for wording, move in _domains(baseline.graph) if floats and _nan_outputs(trial) else ():
        with np.errstate(all="ignore"):
            moved = {name: np.array(move(inputs[name]), inputs[name].dtype) for name in floats}
        retry = baseline.trial(Probe(description, "ordinary", {**inputs, **moved}))
        if retry and _nan_outputs(retry) < _nan_outputs(trial):
            notes.append(
                f"The generated inputs are {wording}, since others gave few finite results."
            )
            return retry, notes
    return trial, notes


def _nan_outputs(trial: Trial) -> int:
    """How many outputs have no finite element, or are NaN to a good part."""
    nans = {name for name, a in trial.expected.items() if np.isnan(a).sum() > a.size / 8}
    return len(nans.union(non_finite_outputs(trial.expected)))


def _domains(graph: Graph) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    beyond = 2 * max([1, *map(abs, boundary_values([graph], largest=1e15))])
    yield "positive", abs
    yield "between 0 and 1", lambda x: 1 / (1 + np.exp(-x))
    yield f"above {beyond:g}", lambda x: beyond + abs(x)
    yield f"below {-beyond:g}", lambda x: -beyond - abs(x)


def non_finite_outputs(results: Arrays) -> list[str]:
    """The outputs without one finite element, which would agree with almost anything."""
    return [name for name, array in results.items() if array.size and not np.isfinite(array).any()]
