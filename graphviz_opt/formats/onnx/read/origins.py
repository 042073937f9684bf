"""Where a node came from, as far as its exporter has recorded that."""

import re

from onnx import NodeProto

from graphviz_opt.ir import Origin


def origin_of(node: NodeProto, name: str) -> Origin:
    return Origin(name, node.op_type, scope=_scope(node))


def _scope(node: NodeProto) -> tuple[str, ...]:
    """The modules around a node, which PyTorch's exporters record in one of two ways."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            paths = list(filter(None, re.findall(r"'([^']*)'", str(entry.value))[:-1]))
            return tuple(
                path.removeprefix(f"{outer}.")
                for outer, path in zip(["", *paths], paths, strict=False)
            )
    return tuple(filter(None, node.name.split("/")[:-1]))
