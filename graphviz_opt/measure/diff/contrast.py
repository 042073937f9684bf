"""Says how two nodes of one op differ in what they do."""

from collections import Counter
from collections.abc import Hashable

from graphviz_opt.ir import Graph, Node, Op
from graphviz_opt.ir.errors import counted, listing
from graphviz_opt.ir.text import attribute_texts

from .matching import Keys


def contrast(old: Node, new: Node, keys: Keys) -> str:
    """What `new` has, such as "axes=[1] instead of axes=[0]"."""
    for before, now in zip(old.regions, new.regions, strict=False):
        if keys.of(before) != keys.of(now):
            return _of_bodies(before, now, keys)
    return _of_settings(old, new, keys)


def _of_settings(old: Node, new: Node, keys: Keys) -> str:
    if (before := _settings(old)) != (now := _settings(new)):
        return f"{now} instead of {before}"
    names = [name for name in {**old.attrs, **new.attrs} if not name.startswith("_")]
    values = {name: (old.attrs.get(name), new.attrs.get(name)) for name in names}
    unequal = [name for name, (a, b) in values.items() if keys.of(a) != keys.of(b)]
    return f"another {listing(unequal)}" if unequal else "other attributes"


def _settings(node: Node) -> str:
    if node.op in ("Input", "Variable"):
        return f"the type {node.outputs[0].spec}"
    shown = [f"{key}={text}" for key, text in attribute_texts(node).items()]
    shown += [f"{key} given at run time" for key in node.dynamic]
    return ", ".join(shown) or "no attributes"


def _of_bodies(old: Graph, new: Graph, keys: Keys) -> str:
    """The coarsest difference: in the ops, in their settings, or in how they are connected."""
    before, now = (Counter(node.op for node in body.nodes if node.inputs) for body in (old, new))
    gone, come = _ops(before - now), _ops(now - before)
    if gone and come:
        return f"{come} instead of {gone} in its body"
    if gone or come:
        return f"{'lost' if gone else 'gained'} {gone or come} in its body"
    was, is_now = _actions(old, keys), _actions(new, keys)
    lost = [node for action, node in was.items() if action not in is_now]
    for node in (node for action, node in is_now.items() if action not in was):
        if twin := next((other for other in lost if other.op == node.op), None):
            inner = "a constant" if node.op == "Const" else node.op
            return f"{inner} with {_of_settings(twin, node, keys)} in its body"
    for noun, a, b in (("input", old.inputs, new.inputs), ("result", old.outputs, new.outputs)):
        if len(a) != len(b):
            return f"the same ops in its body, with {counted(len(b), noun)} instead of {len(a)}"
    return "the same ops in its body, in another order or with other operands"


def _actions(body: Graph, keys: Keys) -> dict[Hashable, Node]:
    return {keys.action(node): node for node in body.nodes if node.op != "Input"}


def _ops(counts: Counter[Op]) -> str:
    return listing((op if count == 1 else f"{op}×{count}" for op, count in counts.items()), 8)
