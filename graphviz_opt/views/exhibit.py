"""One optimization, ready to be shown: its view model, and the resources that the browser asks for.

A resource has a key:
    step/12         what step 12 changed, and the nodes around it
    refusal/3       the node of the third refusal, and the nodes around it
    block/5/0/40    block 5 in the original graph and after step 40
    block/5         block 5 at all times, which can stand in for any of the above
    all/0/40        every node, with no blocks, in the original graph and after step 40
    code/cpu        the generated kernels
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from graphviz_opt.analysis.cost import graph_cost
from graphviz_opt.backends import inspection
from graphviz_opt.ir import Error, dims
from graphviz_opt.ir.errors import byte_size, listing
from graphviz_opt.measure.subject import Subject
from graphviz_opt.rewrite.levels import LEVELS

from .layout import Layouts, overlaid
from .model import Json, graph_model, pipeline_model
from .scenes import Scene, Scenes
from .timeline import Timeline

if TYPE_CHECKING:
    from graphviz_opt.measure.diff import Diff


class Exhibit:
    def __init__(self, subject: Subject, wording: Mapping[str, object] | None = None) -> None:
        self.subject, self.result = subject, subject.result
        self.timeline = Timeline.of(self.result)
        self.scenes, self._layouts = Scenes(self.timeline), Layouts()
        self._wording = wording or {}

    @staticmethod
    def of_diff(diff: Diff, sides: tuple[str, str] | None = None) -> Exhibit:
        names = diff.a.name, diff.b.name
        sides = sides or (names if names[0] != names[1] else ("the first", "the second"))
        wording = {
            "title": " and ".join(dict.fromkeys(names)),
            "subtitle": " compared with ".join(sides),
            "summary": diff.summary,
            "sides": sides,
        }
        return Exhibit(Subject(diff.result), wording)

    @cached_property
    def model(self) -> Json:
        model = graph_model(self.scenes) | pipeline_model(self.result, self.timeline)
        return model | {"subtitle": self._subtitle(), "figures": self._figures(), **self._wording}

    @property
    def opening(self) -> str:
        return f"block/0/0/{self.timeline.end}"

    def resources(self, keys: Iterable[str]) -> dict[str, Json]:
        """What cannot be made is an `error` with the reason, which the browser shows instead."""
        keys = list(keys)
        found = {key: self._code(key[5:]) for key in keys if key.startswith("code/")}
        scenes = {key: self._scenes(key) for key in keys if key not in found}
        try:
            placed = iter(self._layouts.place([s for parts in scenes.values() for s in parts]))
        except Error as error:
            return found | {key: {"error": f"{error}."} for key in scenes}
        return found | {
            key: overlaid([next(placed) for _ in parts]) for key, parts in scenes.items()
        }

    def _scenes(self, key: str) -> list[Scene]:
        """One scene for both sides, or one for each."""
        kind, number, *times = key.split("/")
        if kind == "step":
            return [self.scenes.of_step(int(number))]
        if kind == "refusal":
            refusal = self.model["refusals"][int(number) - 1]
            time = self.result.passes[refusal["pass"]].stop
            return [self.scenes.around(refusal["nodes"], [time])]
        if kind == "all":
            return self.scenes.of_span(None, int(number), int(times[0]))
        if not times:
            return [self.scenes.of_block(int(number), None)]
        return self.scenes.of_span(int(number), *map(int, times))

    def _subtitle(self) -> str:
        extra = sorted(self.result.permissions - LEVELS[self.result.level])
        parts = [f"level {self.result.level}", *([f"allowing {listing(extra)}"] if extra else [])]
        try:
            inputs = self.subject.inputs()
        except Error:
            return ", ".join(parts)
        # The figures beside it hold only for these sizes.
        sizes = {
            dims.label(dim): size
            for node in self.result.original.inputs
            for dim, size in zip(
                node.outputs[0].spec.shape or (), inputs[node.name].shape, strict=False
            )
            if isinstance(dim, str)
        }
        return ", ".join([*parts, *(f"{name} = {size}" for name, size in sizes.items())])

    def _figures(self) -> list[Json]:
        graphs = self.result.original, self.result.graph
        figures = {"nodes": [f"{len(graph.nodes):,}" for graph in graphs]}
        try:
            inputs = self.subject.inputs()
            costs = [graph_cost(inspection.specialized(graph, inputs)) for graph in graphs]
        except Error:
            pass  # a graph that cannot run has no costs, and its timing panel says why
        else:
            figures["kernels"] = [f"{cost.kernels:,}" for cost in costs]
            figures["bytes moved"] = [byte_size(cost.bytes_moved) for cost in costs]
        return [{"label": label, "before": a, "after": b} for label, (a, b) in figures.items()]

    def _code(self, device: str) -> Json:
        try:
            kernels = inspection.kernels(self.result.graph, device, self.subject.inputs())
        except Error as error:
            return {"error": f"No code was generated: {error}"}
        sources: dict[str, int] = {}
        nodes: dict[int, list[int]] = {}
        for kernel in kernels:
            # Without their numbered names, the kernels of repeated layers are stored once.
            number = sources.setdefault(kernel.source.replace(kernel.name, "kernel"), len(sources))
            nodes.setdefault(kernel.node_id, []).append(number)
        return {"sources": list(sources), "nodes": nodes}
