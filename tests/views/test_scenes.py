from itertools import combinations

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.api import subject_of
from graphviz_opt.examples import EXAMPLES
from graphviz_opt.ir import Spec
from graphviz_opt.views import geometry
from graphviz_opt.views.dot import TooSlow, run_dot
from graphviz_opt.views.labels import Face, shape_text
from graphviz_opt.views.model import ViewModel
from graphviz_opt.views.scenes import Scenes
from graphviz_opt.views.timeline import Timeline
from tests.support import normal
from tests.views.programs import deep_subject, small_subject


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_timeline_agrees_with_the_graph_after_every_step(name):
    result = subject_of(name, level="aggressive").result
    timeline = Timeline.of(result)
    for time, editor in enumerate(result.replay()):
        graph = editor.graph()
        expected = {
            node.id: (
                node.op,
                {(t.node, i) for i, t in enumerate(node.inputs)} | {(c, -1) for c in node.control},
            )
            for node in graph.nodes
        }
        expected |= {~i: ("Output", {(out.tensor.node, 0)}) for i, out in enumerate(graph.outputs)}
        actual = {
            key: (
                version.op,
                {(e.source, e.position) for e in timeline.incoming[key] if e.meets([time])},
            )
            for key in timeline.versions
            if (version := timeline.at(key, time))
        }
        assert actual == expected


def wide_result():
    arrays = [normal(2, seed=seed) for seed in range(400)]
    return gvo.optimize(gvo.trace(lambda parts: np.split(np.concatenate(parts), 400), arrays))


@pytest.mark.parametrize(
    "make",
    [lambda: deep_subject(80).result, lambda: subject_of("lstm_training").result, wide_result],
)
def test_every_node_is_in_one_block_and_no_block_is_too_large_to_read(make):
    timeline = Timeline.of(make())
    scenes = Scenes(timeline)
    assert sorted(scenes.blocks.nodes_within(0)) == sorted(timeline.versions)
    assert len(scenes.of_block(0, [0]).boxes) <= 24
    drawn = set()
    for block in scenes.blocks.all:
        boxes = scenes.of_block(block.index, [0]).boxes
        assert len(boxes) <= 180
        faces = [face for box in boxes if not box.is_block for face in box.appearances]
        drawn |= {key for face in faces for key in (face.key, *face.inside)}
    assert drawn == {key for key in timeline.versions if timeline.at(key, 0)}


def test_a_training_step_opens_on_its_phases():
    blocks = Scenes(Timeline(subject_of("lstm_training").result.original)).blocks
    assert [blocks.all[i].name for i in blocks.all[0].children] == ["forward", "backward", "update"]


def test_blocks_follow_source_functions():
    def encoder(x):
        for _ in range(20):
            x = np.tanh(x) * x
        return x

    def decoder(x):
        for _ in range(10):
            x = np.sin(x) + x
        return x

    blocks = Scenes(Timeline(gvo.trace(lambda x: decoder(encoder(x)), normal(3)))).blocks
    names = [blocks.all[index].name.rpartition("/")[2] for index in blocks.all[0].children]
    assert names == ["encoder", "decoder"]


def test_a_step_in_a_large_graph_shows_all_that_it_changed_and_little_else():
    timeline = Timeline.of(deep_subject().result)
    scenes = Scenes(timeline)
    for time in range(1, timeline.end + 1):
        scene = scenes.of_step(time)
        faces = [face for box in scene.boxes for face in box.appearances]
        assert set(timeline.touched[time]) <= {
            k for face in faces for k in (face.key, *face.inside)
        }
        assert len(scene.boxes) <= len(timeline.touched[time]) + 12


def test_a_weight_sits_inside_its_op_and_a_small_constant_shows_its_value():
    weight = normal(16, 32)
    graph = gvo.trace(lambda x: x @ weight / 4, normal(2, 16))
    faces = [box.appearances[0].face for box in Scenes(Timeline(graph)).whole([0]).boxes]
    assert {face.title: face.rows for face in faces} == {
        "x": (),
        "4": (),
        "MatMul": ("weight ⟨16×32⟩",),
        "Div": (),
        "output": (),
    }


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (Spec((), "float32"), "scalar"),
        (Spec(("batch_size", "sequence_length", 8), "int64"), "int64 batch×seq×8"),
        (Spec(("dim_0", "dim_1")), "dim_0×dim_1"),
        (Spec((2,)), "[2]"),
        (Spec(None, None), "?"),
    ],
)
def test_shapes_are_short_but_never_ambiguous(spec, text):
    assert shape_text(spec) == text


def test_boxes_that_are_drawn_together_never_overlap():
    view = ViewModel(small_subject())
    end = view.timeline.end
    keys = [view.opening, "block/0", "refusal/1", *(f"step/{n + 1}" for n in range(end))]
    for scene in view.resources(keys).values():
        for time in range(end + 1):
            boxes = [
                b for b in scene["boxes"] if any(f["born"] <= time < f["died"] for f in b["faces"])
            ]
            for a, b in combinations(boxes, 2):
                gaps = (
                    np.abs(np.subtract(a["centre"], b["centre"])) - np.add(a["size"], b["size"]) / 2
                )
                assert gaps.max() > 0


def test_expanded_blocks_are_framed_inside_each_other_and_hide_nothing():
    view = ViewModel(subject_of("lstm_training"))
    blocks = view.scenes.blocks
    leaf = next(block.index for block in reversed(blocks.all) if not block.children)
    opened = {*blocks.path(leaf)[1:], blocks.all[0].children[-1]}
    key = f"{view.opening}/{','.join(map(str, opened))}"
    scene = view.resources([key])[key]
    frames = {frame["block"]: frame["place"] for frame in scene["frames"]}
    assert set(frames) == opened
    seen = set()
    for box in scene["boxes"]:
        key = box["faces"][0]["id"]
        path = blocks.path(blocks.all[key].parent if box["isBlock"] else blocks.home[key])
        (x, y) = box["centre"]
        around = {b for b, (u, v, w, h) in frames.items() if u < x < u + w and v < y < v + h}
        assert around == set(path[1:])
        faces = [key for face in box["faces"] for key in (face["id"], *face.get("inside", ()))]
        seen.update(blocks.nodes_within(key) if box["isBlock"] else faces)
    assert seen >= {node.id for node in view.result.original.nodes}


def test_an_outline_shortens_a_number_but_keeps_its_magnitude():
    for value, short in (
        ("5.6554403e-05", "5.655…e-05"),
        ("0.000012345678", "0.0000123…"),
        ("12345678", "12345678"),
    ):
        assert Face(value, "c", (), "constant").outline(is_named=False).title == short


def test_a_dot_program_on_the_path_changes_no_picture(tmp_path, monkeypatch):
    expected = ViewModel(small_subject()).resources(["step/1"])
    program = tmp_path / "dot"
    program.write_text("#!/bin/sh\necho '{}'")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert ViewModel(small_subject()).resources(["step/1"]) == expected


def test_a_failure_of_graphviz_is_put_in_words():
    with pytest.raises(gvo.Error, match="Graphviz failed: .+"):
        run_dot(["digraph {"], "svg", seconds=60)


def test_graphviz_is_stopped_at_the_time_limit():
    with pytest.raises(TooSlow):
        run_dot(["digraph { a -> b }"], "svg", seconds=1e-6)


def test_a_slow_layout_is_tried_with_fast_settings_and_then_given_up_in_words(monkeypatch):
    def only_fast(sources, *rest):
        if not all("nslimit" in source for source in sources):
            raise TooSlow("Too slow")
        return run_dot(sources, *rest)

    monkeypatch.setattr(geometry, "run_dot", only_fast)
    assert ViewModel(small_subject()).resources(["step/1"])["step/1"]["boxes"]
    monkeypatch.setattr(geometry, "run_dot", run_dot)
    monkeypatch.setattr(geometry, "TIME_LIMIT", 1e-6)
    assert "did not finish" in ViewModel(small_subject()).resources(["step/1"])["step/1"]["error"]


def fused_chain():
    x = normal(1000, 1000)
    return ViewModel(subject_of(lambda x, y: np.maximum(x * y + 1, 0), (x, x + 1)))


@pytest.mark.parametrize("make", [fused_chain, lambda: ViewModel(subject_of("tour"))])
def test_no_edge_of_a_first_picture_climbs_on_its_way_down(make):
    view = make()
    for link in view.resources([view.opening])[view.opening]["links"]:
        heights = np.array(link["route"][1::2])
        assert (np.maximum.accumulate(heights) - heights).max() < 12


def test_a_constant_in_a_fused_body_became_that_node():
    view = fused_chain()
    (kernel,) = (node.id for node in view.result.graph.nodes if node.op == "Fused")
    constants = [node.id for node in view.result.original.nodes if node.op == "Const"]
    assert [view.timeline.became[key] for key in constants] == [kernel, kernel]


def test_blocks_that_only_share_a_weight_are_not_neighbours():
    def network(x):
        for _ in range(60):
            x = np.tanh(x) + np.ones_like(x) * np.exp(np.ones_like(x))
        return x

    timeline = Timeline.of(gvo.optimize(gvo.trace(network, normal(4))))
    scenes = Scenes(timeline)
    for block in scenes.blocks.all[1:]:
        scene = scenes.of_block(block.index, (0, timeline.end))
        linked = {end for link in scene.links for end in (link.source, link.target)}
        assert all(n in linked for n, box in enumerate(scene.boxes) if box.is_outside)


def test_a_neighbouring_block_has_room_for_all_of_its_counts():
    scenes = Scenes(Timeline.of(deep_subject().result))
    widths = {}
    for block in scenes.blocks.all:
        for box in scenes.of_block(block.index, None).boxes:
            if box.is_block:
                widths.setdefault(box.appearances[0].key, set()).add(box.appearances[0].face.size)
    assert widths and all(len(sizes) == 1 for sizes in widths.values())


@pytest.mark.parametrize("name", ["mlp", "lstm_training"])
def test_data_flows_from_phase_to_phase_at_every_step(name, monkeypatch):
    monkeypatch.setattr("graphviz_opt.views.blocks.MOST_UNDIVIDED", 0)
    monkeypatch.setattr("graphviz_opt.views.blocks._MOST_BOXES", 12)
    result, order = subject_of(name).result, ["forward", "backward", "update"]
    for timeline in (Timeline.of(result), Timeline(result.graph)):
        scenes = Scenes(timeline)
        assert scenes.blocks.all[0].children
        phases = {
            key: order.index(scenes.blocks.all[child].name)
            for child in scenes.blocks.all[0].children
            for key in scenes.blocks.nodes_within(child)
        }
        for key, phase in phases.items():
            for edge in timeline.incoming[key]:
                if edge.tensor and timeline.at(edge.source, edge.born).node.inputs:
                    assert phases.get(edge.source, 0) <= phase
        for box in scenes.whole([timeline.end]).boxes:
            (item,) = box.appearances
            assert not item.face.backward or phases.get(item.key, 1) == 1


def test_a_comparison_counts_and_draws_only_the_nodes_of_the_two_graphs():
    programs = lambda x: (x, np.exp(x), x), lambda x: (np.sin(x), *np.split(x, 2))
    a, b = (gvo.trace(program, normal(4)) for program in programs)
    view = ViewModel.of_diff(gvo.diff(a, b, timed=False))
    timeline, figure = view.timeline, view.model["figures"][0]
    assert (figure["before"], figure["after"]) == (str(len(a.nodes)), str(len(b.nodes)))
    for time, graph in ((0, a), (timeline.end, b)):
        alive = {key: v for key in timeline.versions if (v := timeline.at(key, time))}
        assert sorted(v.op for v in alive.values() if v.node) == sorted(n.op for n in graph.nodes)
        sources = [e.source for i in range(3) for e in timeline.incoming[~i] if e.meets([time])]
        assert [alive[key].op for key in sources] == [
            graph.by_id[out.tensor.node].op for out in graph.outputs
        ]
    found = view.resources([view.opening, *(f"step/{t + 1}" for t in range(timeline.end))])
    assert not any("error" in scene for scene in found.values())


def test_a_mark_follows_a_node_through_what_it_becomes():
    result = gvo.optimize(gvo.trace(lambda x: np.exp(x * 1) + np.exp(x), normal(4)))
    timeline = Timeline.of(result)
    ops = [node for node in result.original.nodes if node.op != "Const"]
    marks = sorted((node.op, timeline.mark(node.id, 0, timeline.end)) for node in ops)
    assert marks == [
        ("Add", "fused"),
        ("Exp", "fused"),
        ("Exp", "merged"),
        ("Input", ""),
        ("Mul", "removed"),
    ]
    assert not any(timeline.mark(key, 1, 1) for key in timeline.versions)
