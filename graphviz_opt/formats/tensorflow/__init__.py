"""Reads TensorFlow's GraphDef and SavedModel formats, without TensorFlow.

`parsing` turns bytes into messages, `records` and `functions` turn those into a flat, ordered list
of nodes, and `importer` builds each node with its entry in `converters`.
"""

from collections.abc import Sequence
from pathlib import Path

from graphviz_opt.formats.importing import check_node_count, topological_order
from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.errors import unknown_name

from . import records
from .functions import inline_calls
from .importer import Importer
from .parsing import Message, kind_of, parse
from .records import Edge, Record

_NOT_INITIALIZED = "it is uninitialized, and checkpoints are not read; run its initializer first"
_IN_CHECKPOINT = "it is in the checkpoint, which is not read; freeze the model to run it"


def load_graphdef(data: bytes, name: str = "graph", outputs: Sequence[str] | None = None) -> Graph:
    """Every node of a GraphDef. Without `outputs`, the nodes that nothing reads are the outputs."""
    if kind_of(data) == "SavedModel":
        return _served(parse(data, "SavedModel"), name, outputs)
    graph = parse(data, "GraphDef")
    return _build(graph, _records(graph), name, outputs, _NOT_INITIALIZED)


def load_saved_model(folder: Path, outputs: Sequence[str] | None = None) -> Graph:
    """What a SavedModel serves, without the nodes that save and restore it.

    `outputs` may name signatures as well as tensors.
    """
    for path in (folder / "saved_model.pb", folder / "saved_model.pbtxt"):
        if path.is_file():
            try:
                data = path.read_bytes()
            except OSError as error:
                raise Error(f"Cannot read {path}: {error.strerror}") from None
            if data.startswith(b"version https://git-lfs"):
                raise Error(f"{path} is a Git LFS pointer, not the model: run `git lfs pull`")
            return _served(parse(data, "SavedModel"), folder.resolve().name, outputs)
    raise Error(f"The folder {folder} is not a SavedModel: it has no saved_model.pb")


def _served(model: Message, name: str, outputs: Sequence[str] | None) -> Graph:
    if not model.meta_graphs:
        raise Error("The SavedModel holds no graph")
    meta = max(model.meta_graphs, key=lambda item: "serve" in item.meta_info_def.tags)
    nodes = _records(meta.graph_def)
    signatures = {
        key: [str(Edge.parse(t.name)) for _, t in sorted(signature.outputs.items()) if t.name]
        for key, signature in sorted(meta.signature_def.items())
        if not key.startswith("__")  # such as the op that sets up assets
    }
    if outputs is None:
        keys = ["serving_default"] if "serving_default" in signatures else signatures
        outputs = [tensor for key in keys for tensor in signatures[key]] or None
    else:
        expanded = ([item] if item in nodes else signatures.get(item, [item]) for item in outputs)
        outputs = [tensor for tensors in expanded for tensor in tensors]
    if outputs is not None:
        roots = [Edge.parse(item).node for item in outputs]
        # A node inside a call can only be found once the calls are inlined.
        if not all(root in nodes for root in roots):
            nodes = records.by_name(inline_calls(nodes, meta.graph_def.library))
        for root in roots:
            if root not in nodes:
                raise unknown_name("output", root, [*signatures, *nodes])
        nodes = records.needed_by(roots, nodes)
    return _build(meta.graph_def, nodes, name, outputs, _IN_CHECKPOINT)


def _records(graph: Message) -> dict[str, Record]:
    if not graph.node:
        raise Error("The TensorFlow graph has no nodes")
    check_node_count(len(graph.node))
    return records.by_name(map(Record.of, graph.node))


def _build(
    graph: Message,
    nodes: dict[str, Record],
    name: str,
    outputs: Sequence[str] | None,
    why_no_value: str,
) -> Graph:
    if graph.library.function:
        nodes = records.by_name(inline_calls(nodes, graph.library))
    nodes = records.without_back_edges(nodes)
    ordered = [nodes[key] for key in topological_order({k: n.sources for k, n in nodes.items()})]
    return Importer(ordered, outputs, graph.versions.producer, why_no_value).graph(name)
