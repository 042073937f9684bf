"""Removes the arithmetic on sizes that exporters leave, even where the sizes are symbols."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Dim, Node, Spec, Value, dims
from graphviz_opt.ir.spec import INT64
from graphviz_opt.rewrite import Match, Outcome, rule

_LONGEST_CHAIN = 64
_BATCH = Spec(("batch", 6))


def fixed_target(old: dims.Shape | None, new: Sequence[Dim | None]) -> dict[str, Any] | None:
    """Reshape's attributes for going from one shape to the other, if no size need be computed."""
    if dims.all_ints(new):
        return {"shape": tuple(new)}
    copied = [
        not isinstance(size, int) and old is not None and old[axis : axis + 1] == (size,)
        for axis, size in enumerate(new)
    ]
    if 0 in new:
        return None
    if all(copy or isinstance(size, int) for copy, size in zip(copied, new, strict=True)):
        shape = tuple(0 if copy else size for copy, size in zip(copied, new, strict=True))
        return {"shape": shape, "copy_zeros": True}
    # Beside a symbol, -1 would be ambiguous whenever that symbol was 0.
    if sum(not isinstance(size, int) or size < 0 for size in new) == 1:
        return {"shape": tuple(size if isinstance(size, int) else -1 for size in new)}
    return None


def _fixed_reshape(reshape: Node) -> dict[str, Any] | None:
    x, target = (tensor.spec for tensor in reshape.inputs)
    result, sizes = reshape.outputs[0].spec.shape, target.elements
    if result is not None and (attrs := fixed_target(x.shape, result)):
        return attrs
    if sizes is None or None in sizes or 0 in sizes:
        return None
    return fixed_target(x.shape, sizes)  # keeps a -1 that the target already has


def _sizes_may_be_overwritten(node: Match, sizes: Value) -> bool:
    """What is known of a computed shape assumes that nothing wrote to it on the way."""
    if not node.graph.writers:
        return False
    chain = _chain(sizes)
    return len(chain) >= _LONGEST_CHAIN or any(node.aliases.writers(x.tensor) for x in chain)


def _chain(end: Value) -> list[Value]:
    """The values that a computed shape is made from, back to the Shape nodes and constants."""
    found = [end]
    for value in found:
        if value.op is not ops.Shape and len(found) < _LONGEST_CHAIN:
            found += [item for item in dict.fromkeys(value.inputs) if item not in found]
    return found


@rule(ops.Reshape, pass_name="shape_folding", example=lambda x=_BATCH: x.reshape(x.shape[0], 2, 3))
def fix_reshape_target(node: Match) -> Outcome:
    """Reshape(x, Concat(Shape(x)[0], 2, 3))  ->  Reshape(x, shape=(0, 2, 3)): 0 keeps a size."""
    if not node.node.dynamic:
        return None
    x, target = node.inputs
    if node.shape is None or _sizes_may_be_overwritten(node, target):
        return None
    if given := next((item for item in _chain(target) if item.op is ops.Input), None):
        return node.refuse(f"The target of {node.name} depends on the values in {given.name}")
    if (attrs := _fixed_reshape(node.node)) is None:
        return node.refuse(
            f"The sizes {dims.show(node.shape)} of {node.name} cannot be told from those of"
            f" {x.name}, {dims.show(x.shape)}, so they are computed at run time"
        )
    meanings = {0: "0 keeps a size", -1: "-1 takes what is left"}
    legend = [text for size, text in meanings.items() if size in attrs["shape"]]
    reason = (
        f"{node.name} always turns {dims.show(x.shape)} into {dims.show(node.shape)}, so its"
        f" target can be the fixed {attrs['shape']}"
    )
    reason += f", where {' and '.join(legend)}" if legend else ""
    return node.rewrite(ops.Reshape(x, **attrs), reason)


def _ends_a_chain(node: Match) -> bool:
    """Whether these sizes are wanted for their own sake, and not just on the way to others."""
    readers = (node.graph.node(reader.id) for reader in node.readers(node))
    return node.is_output(node) or any(
        reader.outputs[0].spec.elements is None
        and not (reader.op == "Reshape" and reader.dynamic and _fixed_reshape(reader))
        for reader in readers
    )


@rule(
    *(ops.Concat, ops.Gather, ops.Slice, ops.Reshape, ops.ExpandDims, ops.Squeeze),
    pass_name="shape_folding",
    example=lambda x=_BATCH: np.broadcast_to(x[:, :1], (x.shape[0], x.shape[0])),
)
def read_sizes_directly(node: Match) -> Outcome:
    """Concat(Shape(x)[0], Shape(x)[1])  ->  Shape(x), or one Gather from it."""
    sizes = node.spec.elements
    if sizes is None or dims.all_ints(sizes) or node.dtype != INT64:
        return None
    if node.inputs[0].op is ops.Shape or not _ends_a_chain(node):
        return None
    for source in _chain(node):
        known = source.spec.elements
        if source.op is not ops.Shape or known is None or not set(sizes) <= set(known):
            continue
        if _sizes_may_be_overwritten(node, node):
            return None
        reason = f"{node.name} only lists sizes of {source.inputs[0].name}, which {source.name} has"
        if sizes == known and node.shape == source.shape:
            return node.rewrite(source, reason)
        axes = np.array([known.index(size) for size in sizes], INT64).reshape(node.spec.sizes)
        return node.rewrite(ops.Gather(source, axes, axis=0), reason)
    return None
