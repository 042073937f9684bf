"""Where values come from, and the ops that alias, copy or overwrite memory."""

from collections.abc import Sequence
from typing import Any

from graphviz_opt.ir import Error, Graph, Node, Op, Spec, Value, dims
from graphviz_opt.ir.inference import infer
from graphviz_opt.ir.spec import BOOL, Array

from .define import common_dtype, same_type


def _infer_constant(value: Array) -> Spec:
    spec = Spec.of(value)
    if spec.can_track_elements:
        return Spec(spec.shape, spec.dtype, tuple(value.ravel().tolist()))
    return spec


Input = Op("Input", lambda spec, **attrs: spec, pure=False, is_source=True)
Const = Op("Const", _infer_constant, lambda xp, value: xp.asarray(value), is_source=True)
# Keeps its contents between the runs of one program. `initial` is optional.
Variable = Op("Variable", lambda spec, **attrs: spec, pure=False, is_source=True)

Identity = Op(
    "Identity",
    same_type,
    lambda xp, x: x,
    gradient=lambda g, out, x: [g],
    aliases=True,
    moves_data=True,
)
Snapshot = Op(
    "Snapshot",
    same_type,
    lambda xp, x: x.copy(),
    gradient=lambda g, out, x: [g],
    scalar=lambda x: x,
    moves_data=True,
)
# Only gathers control inputs. Its output, always True, lets a caller ask for it by name.
NoOp = Op("NoOp", lambda: Spec((), BOOL), lambda xp: xp.asarray(True), pure=False)


def _infer_assign(target: Spec, value: Spec) -> Spec:
    if target.shape is not None and value.shape is not None:
        pairs = zip(reversed(target.shape), reversed(value.shape), strict=False)
        mismatches = any(b != 1 and dims.differ(a, b) for a, b in pairs)
        if len(value.shape) > len(target.shape) or mismatches:
            raise Error(f"{dims.show(value.shape)} does not fit into {dims.show(target.shape)}")
    return Spec(target.shape, common_dtype(target, value))


def _assign(xp: Any, target: Array, value: Array) -> Array:
    xp.copyto(target, value)
    return target


def writes_first_input(node: Node) -> Sequence[int]:
    return (0,)


Assign = Op("Assign", _infer_assign, _assign, writes=writes_first_input, aliases=True, pure=False)

# An op that the project does not know. `label` is its name in its own format, `specs` its output
# types, and `may_write` is set for TensorFlow, whose ops can take references.
Opaque = Op(
    "Opaque",
    lambda *inputs, specs, **attrs: specs,
    writes=lambda node: range(len(node.inputs)) if node.attrs.get("may_write") else (),
    pure=False,
    jumps="anywhere",
)


def _infer_fused(*inputs: Spec, body: Graph) -> list[Spec]:
    return body.walk(inputs, lambda node, specs: infer(node.op, specs, node.attrs))


def _expand_fused(*inputs: Value, body: Graph) -> list[Value]:
    results = inputs[0].builder.inline(body, inputs)
    return [Snapshot(result) if result.op.aliases else result for result in results]


# A group of ops that runs as one kernel. `body` is a graph with an input for each of the node's.
# Every output is an array of its own, even one that is a view inside the body.
Fused = Op("Fused", _infer_fused, expand=_expand_fused, regions=("body",), inlines=True)
