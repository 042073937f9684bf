"""The same program on more or less data, for the size sweep."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphviz_opt.ir import Builder, Dim, Error, Graph, Node, Spec, Tensor, Value, constants, dims
from graphviz_opt.ir.graph import walk
from graphviz_opt.ir.spec import Array


@dataclass(frozen=True)
class Dimension:
    """A size that some axes of the inputs share. It is a symbol, or a number in a static graph."""

    dim: Dim
    size: int
    axis: int | None = None  # the only axis that counts, or None for any that has this size

    def axes(self, shape: tuple[Dim, ...]) -> list[int]:
        return [i for i, dim in enumerate(shape) if dim == self.dim and self.axis in (None, i)]

    def axes_of(self, node: Node) -> list[int]:
        return self.axes(_shape(node))

    def label(self, graph: Graph) -> str:
        if dims.is_named(self.dim):
            return str(self.dim)
        node = next(node for node in graph.inputs if self.axes_of(node))
        return f"{node.name}.shape[{self.axes_of(node)[0]}]"

    def inputs(self, graph: Graph, inputs: Mapping[str, Array], size: int) -> dict[str, Array]:
        """The inputs cut short or repeated, so that their values stay valid."""
        resized = dict(inputs)
        for node in graph.inputs:
            for axis in self.axes_of(node):
                resized[node.name] = resized[node.name].take(np.arange(size) % self.size, axis)
        return resized

    def graph(self, graph: Graph, size: int) -> Graph:
        """An Error if the shapes no longer fit, as when a weight has the old size."""
        if not isinstance(self.dim, int) or size == self.size:
            return graph
        builder = Builder()
        ids: dict[int, int] = {}
        copies: dict[Tensor, Value] = {}
        walk(graph.nodes, copies, lambda node, xs: builder.replay(self._node(node, size), xs, ids))
        outputs = [replace(out, tensor=copies[out.tensor].tensor) for out in graph.outputs]
        effects = tuple(ids[effect] for effect in graph.effects)
        return Graph.of(builder.nodes.values(), outputs, effects=effects, name=graph.name)

    def _node(self, node: Node, size: int) -> Node:
        """Inputs, fills and explicit shapes carry the size. Every other shape follows from them."""

        def resized(shape: tuple[Dim, ...]) -> tuple[Dim, ...]:
            return tuple(size if i in self.axes(shape) else dim for i, dim in enumerate(shape))

        attrs = dict(node.attrs)
        if node.op == "Input" and attrs["spec"].shape is not None:
            attrs = {"spec": Spec(resized(attrs["spec"].shape), attrs["spec"].dtype)}
        elif node.op == "Const" and (fill := constants.fill_of(attrs["value"])) is not None:
            attrs["value"] = np.broadcast_to(fill, resized(attrs["value"].shape))  # type: ignore[arg-type]
        elif isinstance(attrs.get("shape"), tuple):
            attrs["shape"] = resized(attrs["shape"])
        return replace(node, attrs=attrs)


def _shape(node: Node) -> tuple[Dim, ...]:
    return node.outputs[0].spec.shape or ()


def dimension_to_sweep(graph: Graph, inputs: Mapping[str, Array]) -> Dimension:
    """The first symbol, or else the size that the most inputs lead with and the graph survives."""
    sized = [
        (dim, size, axis)
        for node in sorted(graph.inputs, key=lambda node: -inputs[node.name].nbytes)
        for axis, (dim, size) in enumerate(zip(_shape(node), inputs[node.name].shape, strict=False))
        if size
    ]
    for dim, size, _ in sized:
        if not isinstance(dim, int):
            return Dimension(dim, size)
    leading = [size for _, size, axis in sized if axis == 0]
    sized.sort(key=lambda item: (item[2], -leading.count(item[1])))
    candidates = [Dimension(n, n, only) for _, n, axis in sized if n > 1 for only in (axis, None)]
    for candidate in dict.fromkeys(candidates):
        try:
            if _scales(graph, candidate):
                return candidate
        except Error:
            continue
    raise Error(
        "The inputs have no size that can change and that the work grows with. To choose one,"
        ' trace with a named dimension, such as Spec(("batch", 64))'
    )


def _scales(graph: Graph, dimension: Dimension) -> bool:
    """Whether most of the work grows with the dimension. A loop unrolled along it does not."""

    def volume(sized: Graph) -> int:
        made = [node for node in sized.nodes if node.inputs and not node.op.is_view]
        return sum(t.spec.size or 0 for node in made for t in (*node.inputs, *node.outputs))

    dimension.graph(graph, 1)
    return volume(dimension.graph(graph, 3 * dimension.size + 1)) > 1.5 * volume(graph)
