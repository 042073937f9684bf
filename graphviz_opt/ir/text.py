"""The text form of a graph: a line for each node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import constants

if TYPE_CHECKING:
    from .graph import Graph, Node

_OPEN_END = 2**62


def graph_text(graph: Graph, most: int | None = None) -> str:
    inputs = ", ".join(f"{node.name}: {node.outputs[0].spec}" for node in graph.inputs)
    body = [node for node in graph.nodes if node.op != "Input"]
    lines = [f"graph {graph.name}({inputs}):"]
    for node in body[:most]:
        lines += _lines(node, graph, "  ")
    if most is not None and len(body) > most:
        lines.append(f"  ... and {len(body) - most} more nodes: print() shows them all")
    return "\n".join([*lines, f"  return {', '.join(out.tensor.name for out in graph.outputs)}"])


def _lines(node: Node, graph: Graph, margin: str) -> Iterator[str]:
    yield margin + node_text(node, graph)
    for name, region in zip(node.op.regions, node.regions, strict=True):
        if not node.op.inlines:
            yield f"{margin}  {name}({', '.join(item.name for item in region.inputs)}):"
        for inner in region.nodes:
            if inner.inputs or not (node.op.inlines or inner.op == "Input"):
                yield from _lines(inner, region, f"{margin}  | ")
        if not node.op.inlines:
            yield f"{margin}  | return {', '.join(out.tensor.name for out in region.outputs)}"


def node_text(node: Node, graph: Graph) -> str:
    arguments = [tensor.name for tensor in node.operands]
    arguments += [f"{key}={tensor.name}" for key, tensor in node.dynamic_inputs.items()]
    arguments += [f"^{graph.by_id[earlier].name}" for earlier in node.control]
    for key, text in attribute_texts(node).items():
        arguments.append(text if node.op == "Const" else f"{key}={text}")
    results = ", ".join(f"{tensor.name}: {tensor.spec}" for tensor in node.outputs)
    return f"{results or node.name} = {node.op}({', '.join(arguments)})"


def attribute_texts(node: Node) -> dict[str, str]:
    """The attributes worth showing to a reader. Those that start with `_` are a format's own."""
    hidden = (*node.op.regions, "spec", "unavailable")
    return {
        key: _attribute_text(value)
        for key, value in node.attrs.items()
        if key not in hidden and not key.startswith("_")
    }


def _attribute_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return constants.describe(value) or "..."
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute_text, value))}]"
    if isinstance(value, int) and abs(value) >= _OPEN_END:
        return "end"
    return f"{value:g}" if isinstance(value, float) else str(value)
