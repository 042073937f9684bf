"""Finds the tensors of two graphs that stand for the same quantity, whatever their precision."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from graphviz_opt.ir import Graph, Node
from graphviz_opt.ir.spec import Array, is_float

from .matching import Sketch

_FURTHEST = 0.5  # as a relative error. Unrelated tensors are 1 or more apart.
# How many times nearer another tensor must be, to overrule a name or a structure.
_DOUBTED, _TRUSTED = 4, 300

Candidate = tuple[float, int, int]  # the gap, b's id and a's


def counterparts(
    a: Graph,
    b: Graph,
    sketches: tuple[Mapping[int, Sketch], Mapping[int, Sketch]],
    partner: Mapping[int, int],
) -> dict[int, int]:
    """From b's ids to a's, nearest first. `partner` is what the matching of nodes found."""
    first, second = _activations(a, sketches[0]), _activations(b, sketches[1])
    nearest, matched, named = list[Candidate](), list[Candidate](), list[Candidate]()
    for shape in first.keys() & second.keys():
        olds, news = first[shape], second[shape]
        rows = np.stack([sketches[0][old.id].elements for old in olds])
        gaps = np.stack([_gaps(rows, sketches[1][new.id].elements) for new in news])
        is_mutual = (gaps == gaps.min(0)) & (gaps == gaps.min(1, keepdims=True))
        is_near = is_mutual & (gaps < _FURTHEST) & rows.any(1)
        nearest += [(gaps[j, i], news[j].id, olds[i].id) for j, i in np.argwhere(is_near)]
        by_id = {old.id: i for i, old in enumerate(olds)}
        by_name = {old.outputs[0].name: i for i, old in enumerate(olds)}
        for j, new in enumerate(news):
            if (i := by_id.get(partner.get(new.id, -1))) is not None:
                matched.append((gaps[j, i], new.id, olds[i].id))
            if (i := by_name.get(new.outputs[0].name)) is not None:
                named.append((gaps[j, i], new.id, olds[i].id))
    candidates = [*_favoured(matched), *_favoured(named), *nearest]
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for _, new_id, old_id in sorted(candidates, key=lambda candidate: candidate[0]):
        if new_id not in pairs and old_id not in taken:
            pairs[new_id] = old_id
            taken.add(old_id)
    return pairs


def _favoured(hints: list[Candidate]) -> list[Candidate]:
    """A kind of hint is trusted if it is nearly always plausible, as renumbered names are not."""
    is_trusted = sum(gap < _FURTHEST for gap, _, _ in hints) >= 0.9 * len(hints)
    return [
        (gap / (_TRUSTED if is_trusted and gap < _FURTHEST else _DOUBTED), new, old)
        for gap, new, old in hints
    ]


def _activations(graph: Graph, sketches: Mapping[int, Sketch]) -> dict[object, list[Node]]:
    """By shape, the floats that depend on an input. A weight's error counts where it is used."""
    varying = {node.id for node in graph.inputs} | {n.id for n in graph.nodes if n.op == "Variable"}
    found: defaultdict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if any(tensor.node in varying for tensor in node.inputs):
            varying.add(node.id)
            if node.id in sketches and is_float(sketches[node.id].spec.dtype):
                found[sketches[node.id].spec.shape].append(node)
    return dict(found)


@np.errstate(all="ignore")
def _gaps(rows: Array, sample: Array) -> Array:
    distances = np.linalg.norm(rows - sample, axis=1)
    return np.nan_to_num(distances / np.linalg.norm(rows, axis=1), nan=0)
