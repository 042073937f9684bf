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
    """Graphviz sometimes throws a control point far up or down, and a falling edge hooks to it."""
    tidy = list(spline)
    for index in range(0, len(spline) - 3, 3):
        (_, start), (u, first), (x, second), (_, end) = spline[index : index + 4]
        if start < end:
            first = min(max(first, start), end)
            second = min(max(second, first if second < start else start), end)
            tidy[index + 1 : index + 3] = [u, first], [x, second]
    return tidy


def take_shortcut(
    link: Json, source: Json, target: Json, boxes: list[Json], links: list[Json]
) -> None:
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
    taken = [
        (b["centre"], b["size"])
        for b in boxes
        if b is not source and b is not target and _coexist(b, link)
    ]
    if any(_touch((point, (0, 0)), area) for area in taken for point in points):
        return
    if "label" in link:
        taken += [
            (o["label"], _label_size(o))
            for o in links
            if o is not link and _overlap(o["spans"], link["spans"])
        ]
        (x, y), size = points[_SAMPLES // 2], _label_size(link)
        outwards = -1 if curve[-1][0] > curve[0][0] else 1  # away from the edges that it joins
        places = [(x + side * (size[0] / 2 + 2 * _CLEARANCE), y) for side in (outwards, -outwards)]
        free = [place for place in places if not any(_touch((place, size), area) for area in taken)]
        if not free:
            return
        link["label"] = [round(value) for value in free[0]]
    tip = curve[-1][0], curve[-1][1] + _ARROW
    link["route"] = [round(value) for point in (*curve, tip) for value in point]


def _label_size(link: Json) -> Point:
    return max(text_width(label) for _, _, label in link["spans"]), EDGE_LABEL_HEIGHT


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
    rest = 1 - share
    a, b, c, d = rest**3, 3 * rest * rest * share, 3 * rest * share * share, share**3
    x, y = (a * p + b * q + c * r + d * s for p, q, r, s in zip(*curve, strict=True))
    return x, y


def _length(points: list[Point]) -> float:
    return sum(math.dist(*pair) for pair in pairwise(points))


def _coexist(box: Json, link: Json) -> bool:
    return _overlap([(face["born"], face["died"]) for face in box["faces"]], link["spans"])


def _overlap(spans: list[Any], others: list[Any]) -> bool:
    return any(a[0] < b[1] and b[0] < a[1] for a in spans for b in others)


def _touch(first: Area, second: Area) -> bool:
    ((x, y), (width, height)), ((u, v), (other_width, other_height)) = first, second
    return (
        abs(y - v) < (height + other_height) / 2 + _CLEARANCE
        and abs(x - u) < (width + other_width) / 2 + _CLEARANCE
    )
