"""One plan for all the sizes of the dimensions that have been seen to change."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphviz_opt import targets
from graphviz_opt.ir import Graph, Spec, sizes
from graphviz_opt.ir.spec import Array, DType, is_on_gpu
from graphviz_opt.targets import Runner

from .specialize import Segment, specialize

_MOST_GENERAL_PLANS = 8


class Typed(NamedTuple):
    """An array's type. Strides are in elements, and 0 along an axis of size 1."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def types_of(arrays: Sequence[Array]) -> list[Typed] | None:
    """None unless all are NumPy or CuPy arrays whose strides are whole elements."""
    found = []
    for array in arrays:
        size = array.itemsize
        is_plain = type(array) is np.ndarray or is_on_gpu(array)
        if not is_plain or any(stride % size for stride in array.strides):
            return None
        pairs = zip(array.shape, array.strides, strict=True)
        strides = tuple([0 if n == 1 else stride // size for n, stride in pairs])
        found.append(Typed(array.dtype, array.shape, strides))
    return found


Signature = Sequence[Typed]


def has_changed(history: Sequence[Signature]) -> bool:
    """Whether some axis of the last signature is longer than 1, and has had another size."""
    return any(len(set(sizes)) > 1 and sizes[-1] > 1 for sizes in _axes(history).values())


def _axes(history: Sequence[Signature]) -> dict[tuple[int, int], tuple[int, ...]]:
    """The sizes that each axis has had, in the signatures with the last one's ranks."""
    ranks = [len(item.shape) for item in history[-1]]
    alike = [types for types in history if [len(item.shape) for item in types] == ranks]
    places = [(at, axis) for at, rank in enumerate(ranks) for axis in range(rank)]
    return {(at, axis): tuple(types[at].shape[axis] for types in alike) for at, axis in places}


class General:
    """A graph compiled for symbolic sizes, from signatures that differ in them."""

    def __init__(self, segment: Segment, history: Sequence[Signature], device: str) -> None:
        self.device = device
        self.places, self.types = _symbolic(history)
        latest = history[-1]
        guards = sizes.Guards(self._values(latest))
        specs = [Spec(item.shape, item.dtype) for item in latest]
        exact = specialize(segment, specs, {})
        with sizes.guarded_by(guards):
            graph = specialize(segment, [Spec(t.shape, t.dtype) for t in self.types], {})
            if not _shapes(graph, guards).items() >= _shapes(exact, guards, graph).items():
                raise sizes.NotSymbolic("some shape does not follow from the symbols")
            strides = [item.strides for item in self.types]
            self.bind = targets.generator(device).prepare_general(graph, strides)
        self.guard = compile(" and ".join(guards.conditions) or "True", "<guards>", "eval")
        self.expected = compile(repr([tuple(t[1:]) for t in self.types]), "<types>", "eval")

    @staticmethod
    def of(segment: Segment, history: Sequence[Signature], device: str) -> "General | None":
        """None if some op needs its sizes as numbers. That may raise anything."""
        with suppress(Exception):
            return General(segment, history, device)
        return None

    def _values(self, types: Signature) -> dict[str, int]:
        return {name: types[at].shape[axis] for name, (at, axis) in self.places.items()}

    def runner(self, types: Signature) -> Runner | None:
        """None if these arrays are not typed as the plan assumes."""
        pairs = list(zip(types, self.types, strict=True))
        if any((a.dtype, len(a.shape)) != (b.dtype, len(b.shape)) for a, b in pairs):
            return None
        values = self._values(types)
        if eval(self.expected, {}, values) != [item[1:] for item in types]:
            return None
        with suppress(ZeroDivisionError):
            if eval(self.guard, {}, values):
                run: Runner = self.bind(values)
                return run
        return None


class Plans:
    """The general plans of one segment. From its second signature on, a changed size is bound."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self._generals: list[General | None] = []  # None for each attempt that failed
        self._missed: list[Signature] = []  # the signatures that none of them has fitted

    def runner(self, arrays: Sequence[Array], device: str) -> Runner | None:
        if (types := types_of(arrays)) is None:
            return None
        generals = (item for item in self._generals if item and item.device == device)
        run = next(filter(None, (item.runner(types) for item in generals)), None)
        if run is None and len(self._generals) < _MOST_GENERAL_PLANS:
            self._missed = [*self._missed[-_MOST_GENERAL_PLANS:], types]
            if has_changed(self._missed):
                general = General.of(self.segment, self._missed, device)
                self._generals.insert(0, general)
                run = general.runner(types) if general else None
        return run


def _symbolic(history: Sequence[Signature]) -> tuple[dict[str, tuple[int, int]], list[Typed]]:
    """Where to read each symbol, and the last signature in their terms.

    A size that has moved with another, or been the sum of two others, is taken to go on so: a
    mask's length is that of the cache plus that of the new tokens. 0 and 1 stay as they are.
    """
    axes = _axes(history)
    places: dict[str, tuple[int, int]] = {}
    formulas: dict[tuple[int, ...], int] = {}
    for place, seen in sorted(axes.items(), key=lambda item: item[1][::-1]):
        if seen in formulas or len(set(seen)) == 1:
            continue
        pairs = itertools.combinations(formulas, 2)
        found = [seen[-1]] if seen[-1] <= 1 else []
        found += [formulas[a] + formulas[b] for a, b in pairs if tuple(np.add(a, b)) == seen]
        found += [
            formula + seen[-1] - other[-1]
            for other, formula in formulas.items()
            if len(set(np.subtract(seen, other))) == 1
        ]
        if not found:
            places[name := f"s{len(places)}"] = place
            found = [sizes.symbol(name)]
        formulas[seen] = found[0]
    types = []
    for at, item in enumerate(history[-1]):
        shape = tuple(formulas.get(axes[at, axis], size) for axis, size in enumerate(item.shape))
        earlier = [other[at].strides for other in history if len(other[at].shape) == len(shape)]
        have_changed = [len(set(seen) - {0}) > 1 for seen in zip(*earlier, strict=True)]
        types.append(Typed(item.dtype, shape, _strides(item, shape, have_changed)))
    return places, types


def _strides(example: Typed, shape: Sequence[int], have_changed: Sequence[bool]) -> tuple[int, ...]:
    """An axis that steps over all of the one before it in memory is taken to go on doing so.

    So is one that has changed, with the same gap: the rows of `x[:, 1:]` are one element apart.
    """
    strides, reach, formula = list(example.strides), 1, 1
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        if step := strides[axis]:
            if step == reach or have_changed[axis]:
                strides[axis] = formula + step - reach
            reach, formula = step * example.shape[axis], strides[axis] * shape[axis]
    return tuple(strides)


def _shapes(graph: Graph, guards: sizes.Guards, within: Graph | None = None) -> dict[str, object]:
    return {
        tensor.name: sizes.value_of(tensor.spec.shape, guards.example)
        for node in graph.nodes
        for tensor in node.outputs
        if node.inputs and (within is None or node.name in within and within[node.name].inputs)
    }
