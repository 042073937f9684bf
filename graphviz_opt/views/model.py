"""The view model: a history as plain JSON, with no weights in it."""

from __future__ import annotations

import re
from typing import Any

from graphviz_opt.ir import Graph, Node, Origin
from graphviz_opt.ir.text import attribute_texts
from graphviz_opt.rewrite import Result
from graphviz_opt.rewrite.levels import PERMISSIONS

from .labels import constant_text, is_backward, short_name
from .scenes import Scenes
from .timeline import MARKS, Timeline, Version

Json = dict[str, Any]
FORMAT_VERSION = 1
_MOST_LISTED, _LONGEST_TEXT = 200, 300
_STRING = re.compile(r"""(["'])((?:\\.|.)*?)(\1|$)""")
# A path begins at a root or ends in a suffix. A name such as "layer1/weight" does neither.
_PATH = re.compile(r"^([/\\~.{$%]|[A-Za-z]:)|\.\w+$|[/\\]$")


def graph_model(scenes: Scenes) -> Json:
    """The nodes with their lives, and the blocks. It has no steps until a pipeline is added."""
    timeline, blocks = scenes.timeline, scenes.blocks
    origins: dict[Origin, int] = {}
    nodes = [
        {
            "id": key,
            "block": blocks.home[key],
            "became": timeline.became.get(key),
            "marks": timeline.marks[key],
            "versions": [_version(version, origins) for version in versions],
            "inputs": [[e.source, e.position, e.born, e.died] for e in timeline.incoming[key]],
        }
        for key, versions in timeline.versions.items()
    ]
    return {
        "formatVersion": FORMAT_VERSION,
        "title": timeline.name,
        "subtitle": "",
        "end": timeline.end,
        "nodes": nodes,
        "marks": {name: {"sign": mark.sign, "text": mark.text} for name, mark in MARKS.items()},
        "origins": [[o.name, o.op, o.place, _without_paths(o.code)] for o in origins],
        "canOpenAll": scenes.can_open_all,
        "ops": blocks.ops,
        "blocks": [{"name": block.name, "parent": block.parent} for block in blocks.all],
        "figures": [],
        "panels": [],
        "passes": [],
        "steps": [],
        "refusals": [],
    }


def pipeline_model(result: Result, timeline: Timeline) -> Json:
    named: dict[str, list[int]] = {}
    for key, versions in timeline.versions.items():
        if key >= 0:
            named.setdefault(versions[0].name, []).append(key)
    passes: list[Json] = []
    steps: list[Json] = []
    refusals: list[Json] = []
    for index, run in enumerate(result.passes):
        passes.append(
            {
                "name": run.name,
                "summary": run.definition.summary,
                "start": run.start,
                "stop": run.stop,
                "warning": run.warning,
            }
        )
        for step in result.steps[run.start : run.stop]:
            touched = timeline.touched[step.index + 1]
            steps.append(
                {"pass": index, "rule": step.rule, "reason": step.reason, "nodes": touched}
            )
        for refusal in run.refusals:
            alive = [key for key in named.get(refusal.node, ()) if timeline.at(key, run.stop)]
            refusals.append(
                {
                    "pass": index,
                    "rule": refusal.rule,
                    "reason": refusal.reason,
                    "nodes": alive[:1],
                    "missing": refusal.missing,
                }
            )
    rules = {rule.name: rule.doc for run in result.passes for rule in run.definition.rules}
    return {
        "passes": passes,
        "steps": steps,
        "refusals": refusals,
        "rules": rules,
        "permissions": PERMISSIONS,
    }


def _version(version: Version, origins: dict[Origin, int]) -> Json:
    record: Json = {
        "name": version.name,
        "op": version.op,
        "born": version.born,
        "died": version.died,
    }
    if (node := version.node) is None:
        return record
    details: Json = {
        "types": [str(tensor.spec) for tensor in node.outputs],
        "attributes": {key: _without_paths(text) for key, text in attribute_texts(node).items()},
        "origins": [origins.setdefault(o, len(origins)) for o in node.origin[:_MOST_LISTED]],
        "moreOrigins": max(0, len(node.origin) - _MOST_LISTED),
        "backward": is_backward(node),
        "body": [
            _inner_text(n, region) for region in node.regions for n in region.nodes if n.inputs
        ],
    }
    return record | {key: value for key, value in details.items() if value}


def _inner_text(node: Node, body: Graph) -> str:
    """A line of a fused node's body, such as `scaled = Mul(x, 0.25)`."""
    sources = ((tensor, body.by_id[tensor.node]) for tensor in node.inputs)
    arguments = [
        constant_text(n) if n.op == "Const" else short_name(t.name, 30) for t, n in sources
    ]
    arguments += [f"{key}={text}" for key, text in attribute_texts(node).items()]
    results = ", ".join(short_name(tensor.name, 30) for tensor in node.outputs)
    return f"{results} = {node.op}({', '.join(arguments)})"


def _without_paths(text: str) -> str:
    """A report is passed around, and a line of code may name a file in someone's home folder."""

    def shortened(string: re.Match[str]) -> str:
        opening, content, closing = string.groups()
        if "://" in content:  # any part of an address may be a key
            content = "…"
        elif _PATH.search(content):
            content = re.sub(r".*[/\\]", "…/", content)
        return opening + content + closing

    return _STRING.sub(shortened, text[: 4 * _LONGEST_TEXT])[:_LONGEST_TEXT]
