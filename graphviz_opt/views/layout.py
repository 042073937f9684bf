"""Asks Graphviz where the boxes and edges of scenes go, and hands the browser the result.

Graphviz sees only sizes and numbers, so blocks that repeat in a model are laid out once.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .dot import HASTY, TooSlow, run_dot
from .labels import EDGE_LABEL_HEIGHT, text_width
from .routes import take_shortcut, without_hooks
from .scenes import Appearance, Box, Scene

Json = dict[str, Any]
TIME_LIMIT, _SCENES_PER_LIMIT = 5.0, 10
_MOST_CAREFUL_LINKS, _MOST_REMEMBERED = 220, 2000
_POINTS_PER_INCH, _GRID = 72, 16


class Layouts:
    def __init__(self) -> None:
        self._known: dict[str, Json] = {}

    def place(self, scenes: Sequence[Scene]) -> list[Json]:
        """Each scene with its geometry, as the browser draws it."""
        try:
            return self._place(scenes, hasty=False)
        except TooSlow:
            return self._place(scenes, hasty=True)

    def _place(self, scenes: Sequence[Scene], hasty: bool) -> list[Json]:
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        sources = [_source(s, hasty or len(s.links) > _MOST_CAREFUL_LINKS) for s in scenes]
        if new := [source for source in dict.fromkeys(sources) if source not in self._known]:
            seconds = TIME_LIMIT * (1 + len(new) // _SCENES_PER_LIMIT)
            text, decoder = run_dot(new, "json0", seconds).decode(), json.JSONDecoder()
            position = 0
            for source in new:
                graph, position = decoder.raw_decode(text, text.index("{", position))
                self._known[source] = _geometry(graph)
        return [_placed(s, self._known[source]) for s, source in zip(scenes, sources, strict=True)]


def _size(box: Box) -> tuple[int, int]:
    widths, heights = zip(*(item.face.size for item in box.appearances), strict=True)
    return _GRID * math.ceil(max(widths) / _GRID), max(heights)


def _source(scene: Scene, hasty: bool) -> str:
    lines = ['digraph { ranksep=0.2; nodesep=0.25; node [shape=box fixedsize=true label=""];']
    lines.append("edge [arrowsize=0.6];")
    lines += [f"{key}={value};" for key, value in HASTY.items() if hasty]
    for number, box in enumerate(scene.boxes):
        width, height = (side / _POINTS_PER_INCH for side in _size(box))
        lines.append(f"{number} [width={width:.3f} height={height:.3f}];")
    if scene.block:
        within = (str(number) for number, box in enumerate(scene.boxes) if not box.is_outside)
        lines.append(f"subgraph cluster {{ margin=22; {' '.join(within)} }}")
    readers = Counter(link.source for link in scene.links)
    fed = {link.target for link in scene.links}
    for number, link in enumerate(scene.links):
        several = ", …" * link.has_several_shapes
        width = max(text_width(label + several) for _, _, label in link.spans) * 0.92 + 8
        room = f'<td width="{width:.0f}" height="{EDGE_LABEL_HEIGHT}"></td>'
        table = f'<table border="0" cellpadding="0" cellspacing="0"><tr>{room}</tr></table>'
        # Edges between ops pull hardest, so that a chain runs straight down and not as a staircase.
        is_chain = not link.is_control and link.source in fed
        weight = 1 + is_chain * 12 // readers[link.source]
        lines.append(f"{link.source}->{link.target} [id={number} weight={weight} label=<{table}>];")
    return "\n".join([*lines, "}"])


def _geometry(graph: Json) -> Json:
    _, _, width, height = map(float, graph.get("bb", "0,0,0,0").split(","))

    def point(text: str) -> list[int]:
        x, y = text.split(",")[-2:]
        return [round(float(x)), round(height - float(y))]

    geometry: Json = {"size": [round(width), round(height)], "boxes": {}, "links": {}}
    for item in graph.get("objects", ()):
        if "pos" in item:
            geometry["boxes"][int(item["name"])] = point(item["pos"])
        elif "bb" in item:
            left, bottom, right, top = map(float, item["bb"].split(","))
            geometry["frame"] = [left, height - top, right - left, top - bottom]
    for edge in graph.get("edges", ()):
        if "pos" in edge:  # the tip of the arrow, then the control points of a spline
            tip, *curve = map(point, edge["pos"].split(";")[0].split())
            route = [number for xy in (*without_hooks(curve), tip) for number in xy]
            geometry["links"][int(edge["id"])] = route, point(edge["lp"]) if "lp" in edge else tip
    return geometry


def _placed(scene: Scene, geometry: Json) -> Json:
    boxes = [
        {
            "centre": geometry["boxes"][number],
            "size": _size(box),
            "isBlock": box.is_block,
            "isOutside": box.is_outside,
            "faces": [_face(item) for item in box.appearances],
        }
        for number, box in enumerate(scene.boxes)
    ]
    links = []
    for number, link in enumerate(scene.links):
        ends = [*boxes[link.source]["centre"], *boxes[link.target]["centre"]]
        route, label = geometry["links"].get(number, (ends, ends[:2]))
        links.append(
            {"route": route, "label": label, "isControl": link.is_control, "spans": link.spans}
        )
        take_shortcut(links[-1], boxes[link.source], boxes[link.target], boxes)
    frames = [geometry["frame"]] if "frame" in geometry else []
    drawn = {"boxes": boxes, "links": links, "frames": frames}
    return {"size": geometry["size"], "block": scene.block, **drawn}


def overlaid(parts: Sequence[Json]) -> Json:
    """Scenes of different times as one, with their tops and their middles lined up."""
    if len(parts) == 1:
        return parts[0]
    size = [max(part["size"][axis] for part in parts) for axis in (0, 1)]
    whole: Json = {"size": size, "block": parts[0]["block"], "boxes": [], "links": [], "frames": []}
    for part in parts:
        shift = (size[0] - part["size"][0]) // 2

        def moved(points: Sequence[int], shift: int = shift) -> list[int]:
            return [value + shift * (index % 2 == 0) for index, value in enumerate(points)]

        whole["boxes"] += [box | {"centre": moved(box["centre"])} for box in part["boxes"]]
        whole["frames"] += [moved(frame[:2]) + frame[2:] for frame in part["frames"]]
        whole["links"] += [
            link | {"route": moved(link["route"]), "label": moved(link["label"])}
            for link in part["links"]
        ]
    return whole | {"isApart": True}


def _face(item: Appearance) -> Json:
    face = {"id": item.key, "born": item.born, "died": item.died, "inside": item.inside}
    face |= vars(item.face) | {"cutAbove": item.cut[0], "cutBelow": item.cut[1]}
    return {key: value for key, value in face.items() if value is not False and value != ()}
