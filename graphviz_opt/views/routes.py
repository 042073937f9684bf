"""Tidies the edges that Graphviz routed."""

import math
from itertools import pairwise
from typing import Any

from .labels import EDGE_LABEL_HEIGHT, text_width

Json = dict[str, Any]
Point = tuple[float, float]
Area = tuple[Point, Point]  # centre and size
_LEAST_DETOUR, _ARROW, _CLEARANCE, _SAMPLES = 1.4, 6, 4, 24


def without_hooks(spline: list[list[int]]) -> list[list[int]]:
    """Graphviz sometimes throws a control point far upwards, and a falling edge climbs to it."""
    tidy = list(spline)
    for index in range(0, len(spline) - 3, 3):
        (_, start), (_, first), (x, second), (_, end) = spline[index : index + 4]
        if second < start < end:
            tidy[index + 2] = [x, min(max(start, first), end)]
    return tidy


def take_shortcut(link: Json, source: Json, target: Json, boxes: list[Json]) -> None:
    """Gives a link that makes a long detour a direct curve, if nothing is in the way of that.

    A scene holds the boxes of both sides, so a new edge swerves past the nodes that it replaces.
    """
    old = list(zip(link["route"][::2], link["route"][1::2], strict=True))
    curve = _direct(source, target)
    if curve is None or _length(old) < _LEAST_DETOUR * math.dist(curve[0], curve[-1]):
        return
    if all(_coexist(box, link) for box in boxes):
        return  # Graphviz had its reasons
    points = [_along(curve, step / _SAMPLES) for step in range(_SAMPLES + 1)]
    width = max(text_width(span[2]) for span in link["spans"])
    x, y = points[_SAMPLES // 2]
    label = x + width / 2 + 2 * _CLEARANCE, y - _CLEARANCE * (curve[-1][0] > curve[0][0])
    taken = [*((point, (0, 0)) for point in points), (label, (width, EDGE_LABEL_HEIGHT))]
    others = [b for b in boxes if b is not source and b is not target and _coexist(b, link)]
    if not any(_touch(area, (box["centre"], box["size"])) for box in others for area in taken):
        tip = curve[-1][0], curve[-1][1] + _ARROW
        link["route"] = [round(value) for point in (*curve, tip) for value in point]
        link["label"] = [round(value) for value in label]


def _direct(source: Json, target: Json) -> list[Point] | None:
    """The control points of a curve from the bottom of one box down to the top of another."""
    (left, top), (right, bottom) = source["centre"], target["centre"]
    top, bottom = top + source["size"][1] / 2, bottom - target["size"][1] / 2 - _ARROW
    if bottom - top < 3 * EDGE_LABEL_HEIGHT:
        return None
    # Each end leans towards the other, so that edges from different boxes stay apart.
    lean = (right - left) / 4
    left += math.copysign(min(abs(lean), source["size"][0] / 4), lean)
    right -= math.copysign(min(abs(lean), target["size"][0] / 4), lean)
    middle = (top + bottom) / 2
    return [(left, top), (left, middle), (right, middle), (right, bottom)]


def _along(curve: list[Point], share: float) -> Point:
    while len(curve) > 1:
        curve = [(x + share * (u - x), y + share * (v - y)) for (x, y), (u, v) in pairwise(curve)]
    return curve[0]


def _length(points: list[Point]) -> float:
    return sum(math.dist(*pair) for pair in pairwise(points))


def _coexist(box: Json, link: Json) -> bool:
    return any(
        face["born"] < died and born < face["died"]
        for face in box["faces"]
        for born, died, *_ in link["spans"]
    )


def _touch(first: Area, second: Area) -> bool:
    return all(
        abs(first[0][axis] - second[0][axis]) < (first[1][axis] + second[1][axis]) / 2 + _CLEARANCE
        for axis in (0, 1)
    )
