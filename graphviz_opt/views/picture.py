"""Still pictures that Graphviz draws by itself: for files, and for pages that run no script."""

from collections.abc import Mapping
from html import escape

import graphviz

from graphviz_opt.ir import Graph
from graphviz_opt.ir.errors import unknown_name

from .dot import HASTY, run_dot
from .scenes import Appearance, Scene, Scenes
from .timeline import Timeline

FORMATS = ("dot", "svg", "png")
_TIME_LIMIT, _OVERVIEW_TIME_LIMIT, _MOST_CAREFUL_LINKS = 60, 10, 400
_MOST_PNG_INCHES = 160  # Cairo cannot make an image of more than 32,767 pixels a side
_FONT, _MUTED = "Helvetica,Arial,sans-serif", "#5d6878"
# The fill, border and sign of each mark, as in static/theme.css.
_MARKS = {
    "": ("#ffffff", "#aab3c0", ""),
    "removed": ("#fdebe0", "#c24e00", "✕ "),
    "added": ("#dff5ec", "#00805d", "+ "),
    "rewritten": ("#fff4d1", "#9a6b00", "~ "),
    "fused": ("#ece7fd", "#6644cc", "◆ "),
}


def picture(graph: Graph, format: str) -> bytes:
    """Every node of a graph, as "dot", "svg" or "png"."""
    timeline = Timeline(graph)
    return _draw(Scenes(timeline).whole([0]), timeline, {0: ""}, format)


def overview(scenes: Scenes, format: str) -> bytes:
    """The first graph beside the last, with the blocks of a large one closed."""
    timeline = scenes.timeline
    titles = {0: "Before", timeline.end: "After"} if timeline.end else {0: timeline.name}
    for time in titles:
        count = sum(key >= 0 and timeline.lives(key, [time]) for key in timeline.versions)
        closed = ", in closed blocks" if len(scenes.blocks.all) > 1 else ""
        titles[time] += f": {count:,} node{'s' * (count != 1)}{closed}"
    return _draw(scenes.of_block(0, titles), timeline, titles, format, _OVERVIEW_TIME_LIMIT)


def _draw(
    scene: Scene,
    timeline: Timeline,
    titles: Mapping[int, str],
    format: str,
    seconds: float = _TIME_LIMIT,
) -> bytes:
    """A scene at each of the times in `titles`, side by side."""
    if format not in FORMATS:
        raise unknown_name("picture format", format, FORMATS)
    page = graphviz.Digraph(
        graph_attr={"ranksep": "0.22", "nodesep": "0.25", "fontname": _FONT, "pad": "0.1"},
        node_attr={"shape": "box", "fontname": _FONT, "fontsize": "11", "height": "0.3"},
        edge_attr={"fontname": _FONT, "fontsize": "9", "arrowsize": "0.6"},
    )
    page.attr("edge", color="#8792a2", fontcolor=_MUTED)
    if len(scene.links) > _MOST_CAREFUL_LINKS:
        page.attr(**HASTY)
    if format == "png":
        page.attr(size=str(_MOST_PNG_INCHES))
    for time, title in titles.items():
        with page.subgraph(name=f"cluster_{time}") as side:
            side.attr(label=f"<{_text(title)}>" if title else "", color="transparent")
            other = next((other for other in titles if other != time), time)
            _add_side(side, scene, timeline, time, other)
    return page.source.encode() if format == "dot" else run_dot([page.source], format, seconds)


def _add_side(
    side: graphviz.Digraph, scene: Scene, timeline: Timeline, time: int, other: int
) -> None:
    for number, box in enumerate(scene.boxes):
        for item in box.appearances:
            if item.born <= time < item.died:
                mark = "" if box.is_block else _mark(timeline, item.key, time, other)
                fill, border, sign = _MARKS[mark]
                is_plain = not mark and item.face.family in ("port", "constant", "block")
                side.node(
                    f"n{time}_{number}",
                    _label(item, sign),
                    shape="box3d" if box.is_block else "box",
                    style="filled,rounded" + ",dashed" * (mark == "removed"),
                    fillcolor="#eef1f5" if is_plain else fill,
                    color=border,
                )
    for link in scene.links:
        for label in [label for born, died, label in link.spans if born <= time < died][:1]:
            side.edge(
                f"n{time}_{link.source}",
                f"n{time}_{link.target}",
                f"< {_text(label)}>" if label else None,
                style="dashed" if link.is_control else None,
            )


def _mark(timeline: Timeline, key: int, time: int, other: int) -> str:
    here, there = timeline.at(key, time), timeline.at(key, other)
    if here is None or here is there:
        return ""
    later = max(time, other)
    while not (heir := timeline.at(key, later)) and key in timeline.became:
        gone, key = timeline.versions[key][-1], timeline.became[key]
        if all(version.born != gone.died for version in timeline.versions[key]):
            break  # it gave way to a node that was already there
    if heir and heir.op.startswith("Fused") and heir.born > min(time, other):
        return "fused"
    return "rewritten" if there else "added" if time > other else "removed"


def _label(item: Appearance, sign: str) -> str:
    face = item.face
    title = _text(f"{sign}{'∇ ' * face.backward}{face.title}")
    small = "<br/>".join(_text(row) for row in (f" {face.note}", *face.rows) if row.strip()) or " "
    return f'<<b>{title}</b> <font color="{_MUTED}" point-size="9">{small}</font>>'


def _text(text: str) -> str:
    """Graphviz gives a backslash a meaning even inside an HTML label."""
    return escape(text or " ").replace("\\", "\\\\")
