"""Still pictures that Graphviz draws by itself: for files, and for pages that run no script."""

from collections import Counter
from collections.abc import Mapping
from html import escape

import graphviz

from graphviz_opt.ir import Graph
from graphviz_opt.ir.errors import counted, unknown_name

from .dot import FAST_LAYOUT, run_dot
from .labels import Face
from .scenes import Scene, Scenes
from .timeline import MARKS, Mark, Timeline

FORMATS = ("dot", "svg", "png")
_TIME_LIMIT, _OVERVIEW_TIME_LIMIT, _MOST_LINKS_FULL_QUALITY = 60, 10, 400
_MOST_PNG_INCHES = 160  # Cairo cannot make an image of more than 32,767 pixels a side
_FONT, _MUTED = "Helvetica,Arial,sans-serif", "#5d6878"
_UNMARKED = Mark("", "", ("#aab3c0", ""), ("#ffffff", ""))


def picture(graph: Graph, format: str) -> bytes:
    """Every node of a graph, as "dot", "svg" or "png"."""
    scenes = Scenes(Timeline(graph))
    return _draw(scenes.whole([0]), scenes, {0: ""}, format)


def overview(scenes: Scenes, format: str) -> bytes:
    """The first graph beside the last, with the blocks of a large one closed."""
    timeline = scenes.timeline
    titles = {0: "Before", timeline.end: "After"} if timeline.end else {0: timeline.name}
    for time in titles:
        count = sum(key >= 0 and timeline.lives(key, [time]) for key in timeline.versions)
        closed = ", in closed blocks" if len(scenes.blocks.all) > 1 else ""
        titles[time] += f": {counted(count, 'node')}{closed}"
    return _draw(scenes.of_block(0, titles), scenes, titles, format, _OVERVIEW_TIME_LIMIT)


def _draw(
    scene: Scene,
    scenes: Scenes,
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
    if len(scene.links) > _MOST_LINKS_FULL_QUALITY:
        page.attr(**FAST_LAYOUT)
    if format == "png":
        page.attr(size=str(_MOST_PNG_INCHES))
    for time, title in titles.items():
        with page.subgraph(name=f"cluster_{time}") as side:
            side.attr(label=f"<{_text(title)}>" if title else "", color="transparent")
            _add_side(side, scene, scenes, time, (min(titles), max(titles)))
    return page.source.encode() if format == "dot" else run_dot([page.source], format, seconds)


def _add_side(
    side: graphviz.Digraph, scene: Scene, scenes: Scenes, time: int, span: tuple[int, int]
) -> None:
    for number, box in enumerate(scene.boxes):
        for item in box.appearances:
            if item.born <= time < item.died:
                mark = "" if box.is_block else scenes.timeline.mark(item.key, *span)
                look = MARKS.get(mark, _UNMARKED)
                is_plain = not mark and item.face.family in ("port", "constant", "block")
                counts = _counts(scenes, item.key, time, span) if box.is_block else ""
                side.node(
                    f"n{time}_{number}",
                    _label(item.face, look, counts),
                    shape="box3d" if box.is_block else "box",
                    style="filled,rounded" + ",dashed" * (mark == "removed"),
                    fillcolor="#eef1f5" if is_plain else look.fill[0],
                    color=look.border[0],
                )
    for link in scene.links:
        if labels := [label for born, died, label in link.spans if born <= time < died]:
            shapes = [*dict.fromkeys(filter(None, labels))]
            label = f"{shapes[0]}, …" if len(shapes) > 1 else "".join(shapes)
            side.edge(
                f"n{time}_{link.source}",
                f"n{time}_{link.target}",
                f"< {_text(label)}>" if label else None,
                style="dashed" if link.is_control else None,
            )


def _counts(scenes: Scenes, block: int, time: int, span: tuple[int, int]) -> str:
    """How many nodes a closed block holds, and how many of them have each mark."""
    timeline = scenes.timeline
    keys = [k for k in scenes.blocks.nodes_within(block) if k >= 0 and timeline.at(k, time)]
    marks = Counter(timeline.mark(key, *span) for key in keys)
    rows = [
        f'<font color="{look.border[0]}">{look.sign} {marks[mark]:,} {mark}</font>'
        for mark, look in MARKS.items()
        if marks[mark]
    ]
    pairs = ("&#160;&#160;".join(rows[at : at + 2]) for at in range(0, len(rows), 2))
    return "".join(f"<br/>{row}" for row in (counted(len(keys), "node"), *pairs))


def _label(face: Face, mark: Mark, counts: str) -> str:
    title = _text(f"{'∇ ' * face.backward}{face.title}")
    small = "<br/>".join(_text(row) for row in (f" {face.note}", *face.rows) if row.strip()) or " "
    text = f'<b>{title}</b> <font color="{_MUTED}" point-size="9">{small}{counts}</font>'
    if not mark.sign:
        return f"<{text}>"
    # On a badge, or a removed constant would look negative.
    badge = f'<td bgcolor="{mark.border[0]}"><font color="white">{mark.sign}</font></td>'
    return f'<<table border="0" cellpadding="1"><tr>{badge}<td>{text}</td></tr></table>>'


def _text(text: str) -> str:
    """Graphviz gives a backslash a meaning even inside an HTML label."""
    return escape(text or " ").replace("\\", "\\\\")
