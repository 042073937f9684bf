"""Makes every shape static for one signature, cutting a graph where a shape depends on data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Graph, Node, Output, Spec, Tensor, Value
from graphviz_opt.ir.builder import as_attribute
from graphviz_opt.ir.errors import listing
from graphviz_opt.ir.graph import buffers, walk
from graphviz_opt.ir.interpret import evaluate, expansion
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ir.sizes import NotSymbolic, Size, strictly
from graphviz_opt.ir.spec import BOOL, INT64, Array


@dataclass(frozen=True)
class Segment:
    """Nodes whose shapes all follow from the shapes of `inputs` and the values of `deciding`."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Output, ...]
    deciding: frozenset[Tensor]  # what shapes and axes are computed from, inputs included

    @property
    def control(self) -> Node | None:
        """An If or a Loop is a segment by itself, since its results' shapes depend on data."""
        return self.nodes[-1] if self.nodes and _is_control(self.nodes[-1]) else None


def _is_control(node: Node) -> bool:
    return node.op in (ops.If, ops.Loop)


def split(graph: Graph, arguments: Sequence[Tensor]) -> list[Segment]:
    """Most graphs are one segment, whose inputs are the arguments."""
    runs = _runs(graph)
    if len(runs) == 1:
        return [_segment(graph, runs[0], arguments, graph.outputs)]
    segments = []
    wanted = {output.tensor: None for output in graph.outputs}
    for nodes in reversed(runs):
        made = {tensor for node in nodes for tensor in node.outputs}
        read = {tensor: None for node in nodes for tensor in node.inputs}
        if nodes is runs[-1]:
            outputs, read = graph.outputs, read | wanted
        else:
            outputs = tuple(Output(item.name, item, None) for item in wanted if item in made)
        outside = [t for t in read if t not in made and graph.by_id[t.node].op != "Const"]
        segments.append(_segment(graph, nodes, outside, outputs))
        wanted |= read
    return segments[::-1]


def _runs(graph: Graph) -> list[list[Node]]:
    owners = buffers(graph.nodes)
    written = {owners[tensor] for node in graph.nodes for tensor in node.written}
    varying: set[Tensor] = set()  # may differ between calls that have the same shapes
    pending: set[Tensor] = set()  # those of them that the current run computes
    runs: list[list[Node]] = [[]]
    for node in graph.nodes:
        if node.op in (ops.Input, ops.Variable):
            varying.update(node.outputs)
        elif _is_control(node):
            runs[-1:] = [*filter(None, runs[-1:]), [node], []]
            varying.update(node.outputs)
            pending = set()
        elif node.op is not ops.Const:
            if not pending.isdisjoint(node.dynamic_inputs.values()):
                runs.append([])
                pending = set()
            runs[-1].append(node)
            overwritten = any(owners[tensor] in written for tensor in node.outputs)
            if overwritten or not varying.isdisjoint(node.inputs[node.op.shape_only :]):
                varying.update(node.outputs)
                pending.update(node.outputs)
    results = [output.tensor for output in graph.outputs]
    if (
        len(runs) > 1
        and not runs[-1]
        and len(set(results) & set(runs[-2][0].outputs)) == len(results)
    ):
        del runs[-1]  # which would only copy the results of an If or a Loop
    return runs


def _segment(
    graph: Graph, nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: tuple[Output, ...]
) -> Segment:
    deciding: set[Tensor] = set()
    for node in reversed(nodes):
        deciding.update(node.dynamic_inputs.values())
        if not deciding.isdisjoint(node.outputs):
            deciding.update(node.outputs, node.inputs[node.op.shape_only :])
    read = [*(t for node in nodes for t in node.inputs), *(output.tensor for output in outputs)]
    sources = [graph.by_id[tensor.node] for tensor in dict.fromkeys(read)]
    constants = [node for node in sources if node.op is ops.Const]
    return Segment((*constants, *nodes), tuple(inputs), outputs, frozenset(deciding))


def specialize(
    segment: Segment, specs: Sequence[Spec], deciding: Mapping[Tensor, Array], expand: bool = False
) -> Graph:
    """A graph with static shapes, no dynamic attribute, and a copy wherever an output needs one.

    It has an input for each of the segment's, read or not. Under `expand`, composite nodes are
    replaced by their decompositions.
    """
    builder = Builder()
    values = {
        tensor: builder.input(tensor.name, spec)
        for tensor, spec in zip(segment.inputs, specs, strict=True)
    }
    known = {tensor: np.array(array) for tensor, array in deciding.items()}

    def copy(node: Node, given: list[Value]) -> Sequence[Value]:
        count = len(node.operands)
        bound = {key: as_attribute(known[tensor]) for key, tensor in node.dynamic_inputs.items()}
        node = replace(node, inputs=node.operands, attrs={**node.attrs, **bound}, dynamic=())
        try:
            results = _copy(builder, node, given[:count], expand)
        except Error as error:
            places = dict.fromkeys(origin.place for origin in node.origin if origin.place)
            raise Error(f"{error} (at {listing(places)})" if places else str(error)) from None
        if node.op is ops.Shape or not segment.deciding.isdisjoint(node.outputs):
            arrays = _computed_now(node, [known.get(tensor) for tensor in node.inputs], given)
            known.update(zip(node.outputs, arrays, strict=True))
            pairs = zip(arrays, results, strict=True)
            return [_as_value(builder, array, result.dtype) for array, result in pairs]
        return results

    walk(segment.nodes, values, copy)
    outputs = _separated(
        builder, [replace(o, tensor=values[o.tensor].tensor) for o in segment.outputs]
    )
    whole = Graph.of(builder.nodes.values(), outputs)
    running = needed(whole, outputs, [node.id for node in whole.nodes if node.written])
    rest = [node for node in running.nodes if node.op is not ops.Input]
    return replace(running, nodes=(*whole.inputs, *rest))


def _copy(builder: Builder, node: Node, inputs: Sequence[Value], expand: bool) -> Sequence[Value]:
    results = builder.copy(node, inputs)
    if not expand or node.op.evaluate is not None:
        return results
    return _inline(builder, results[0].node, inputs[: len(node.operands)])


def _inline(builder: Builder, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    body = expansion(node, [operand.spec for operand in operands])
    return body.walk(
        operands,
        lambda inner, inputs: _copy(builder, replace(inner, lineage=node.lineage), inputs, True),
    )


@np.errstate(all="ignore")
def _computed_now(node: Node, arrays: list[Array], inputs: Sequence[Value]) -> list[Array]:
    """Symbolic sizes go through NumPy as arrays of objects."""
    if node.op is ops.Shape:
        return [_plain_if_possible(np.array(inputs[0].spec.sizes, object), INT64)]
    if node.op.shape_only:
        arrays[0] = np.broadcast_to(np.zeros((), inputs[0].dtype), inputs[0].spec.sizes)
    if all(array.dtype != object for array in arrays):
        return evaluate(node, arrays, np)
    dtypes = [tensor.spec.dtype for tensor in node.outputs]
    if not all(dtype in (INT64, np.int32, BOOL) for dtype in dtypes):
        raise NotSymbolic(f"{node.name} computes a float from a size")
    with strictly():
        if node.op is ops.Cast and dtypes[0] != BOOL:
            results = arrays
        elif node.op is ops.TruncDiv and all(np.all(array >= 0) for array in arrays):
            results = [np.array(arrays[0] // arrays[1], object)]
        else:
            results = evaluate(node, arrays, np)
    return list(map(_plain_if_possible, results, dtypes))


def _plain_if_possible(array: Array, dtype: Any) -> Array:
    return array if any(isinstance(item, Size) for item in array.flat) else array.astype(dtype)


def _as_value(builder: Builder, array: Array, dtype: Any) -> Value:
    if array.dtype != object:
        return builder.constant(array)
    attrs = {"values": tuple(array.flat), "shape": array.shape, "dtype": dtype}
    return builder.emit(ops.KnownSizes, (), attrs)[0]


def _separated(builder: Builder, outputs: Sequence[Output]) -> list[Output]:
    """Copy each output that rewrites have left sharing memory that it did not share at first."""
    memory = buffers(builder.nodes.values())
    holders: dict[Tensor, int | None] = {
        memory[output.tensor]: output.owner for output in outputs if output.owner is None
    }
    separate = []
    for output in outputs:
        value, buffer = Value(builder, output.tensor), memory[output.tensor]
        shared = holders.setdefault(buffer, output.owner) != output.owner
        lasting = builder.op_of(buffer.node).is_source
        if output.owner is not None and (shared or lasting or _repeats_elements(value)):
            value = ops.Snapshot(value)
        separate.append(replace(output, tensor=value.tensor))
    return separate


def _repeats_elements(value: Value) -> bool:
    while value.op.aliases and value.op is not ops.BroadcastTo:
        value = value.inputs[0]
    return value.op is ops.BroadcastTo
