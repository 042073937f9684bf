"""Convolution and pooling straight from the image, with no matrix of windows in between.

An image keeps its shape, (batch, channels, *space), but lies in memory with its channels last, so
that they fill a vector. If a window will slide over its edge, it lies inside a *halo* of padding.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphviz_opt import ops
from graphviz_opt.ir import Graph, Node, Tensor
from graphviz_opt.ir.scalar import Expr, apply, literal
from graphviz_opt.ir.spec import DType

from .emitter import Emitter, Launch
from .lazy import Buffer, Layout, Lazy, Sizes, reads_in
from .plain import contraction_nest

_LARGEST_POOL = 16  # elements of a window that is written out


class Halo(NamedTuple):
    before: Sizes
    after: Sizes
    fill: Any = 0

    def covers(self, other: "Halo") -> bool:
        pairs = zip((*self.before, *self.after), (*other.before, *other.after), strict=True)
        return all(own >= needed for own, needed in pairs) and bool(self.fill == other.fill)


def _sweeps(node: Node) -> Sequence[ops.Sweep] | None:
    """How the window of a node moves, if it can be lowered here."""
    motion = {key: node.attrs[key] for key in ops.MOTION if key in node.attrs}
    if node.op is ops.Conv and node.attrs.get("channels_last"):
        return ops.sweeps_of(node.inputs[1].spec.sizes[2:], **motion)
    if node.op is ops.MaxPool and math.prod(node.attrs["window"]) <= _LARGEST_POOL:
        return ops.sweeps_of(node.attrs["window"], **motion)
    return None


def _halo_for(node: Node, sweeps: Sequence[ops.Sweep]) -> Halo:
    spec = node.inputs[0].spec
    pairs = list(zip(sweeps, spec.sizes[2:], strict=True))
    before = tuple(sweep.margins(size)[0] for sweep, size in pairs)
    after = tuple(sweep.margins(size)[1] + sweep.overhang(size) for sweep, size in pairs)
    return Halo(
        before, after, ops.extreme(spec.dtype, highest=False) if node.op is ops.MaxPool else 0
    )


class Images:
    """Places the images of one graph, and lowers the nodes that slide a window over them."""

    def __init__(self, emitter: Emitter, graph: Graph) -> None:
        self.emitter = emitter
        self.buffers: set[Buffer] = set()
        self.halos: dict[Layout, Halo] = {}
        self.wanted: dict[Tensor, Halo] = {}
        for node in graph.nodes:
            if sweeps := _sweeps(node):
                halo = _halo_for(node, sweeps)
                known = self.wanted.setdefault(node.inputs[0], halo)
                before, after = (
                    tuple(map(max, a, b)) for a, b in zip(known[:2], halo[:2], strict=True)
                )
                self.wanted[node.inputs[0]] = Halo(before, after, known.fill)

    def is_channels_last(self, value: Lazy) -> bool:
        """Whether most of the images that a value is computed from lie so."""
        layouts = [
            read.layout for read in reads_in(value.expr) if read.layout.buffer.kind == "temporary"
        ]
        whole = [at for at in layouts if value.ndim > 2 and at.strides[1] and any(at.strides[2:])]
        return bool(self.halos) and 2 * sum(at.strides[1] == 1 for at in whole) > len(whole) - bool(
            whole
        )

    def place(
        self, dtype: DType, shape: Sizes, tensor: Tensor | None, halo: Halo | None = None
    ) -> Layout:
        """New memory for an image, with the halo that its readers want."""
        batch, channels, *space = shape
        halo = halo or (tensor and self.wanted.get(tensor)) or Halo(*[(0,) * len(space)] * 2)
        padded = [sum(sizes) for sizes in zip(halo.before, space, halo.after, strict=True)]
        whole = self.emitter.temporary(dtype, (batch, *padded, channels))
        place, borders = whole.transpose([0, len(shape) - 1, *range(1, len(shape) - 1)]), []
        for axis, (start, size) in enumerate(zip(halo.before, space, strict=True), 2):
            parts = slice(start), slice(start + size, None), slice(start, start + size)
            others = [slice(None)] * len(shape)
            *sides, place = (
                place.sliced([*others[:axis], part, *others[axis + 1 :]]) for part in parts
            )
            borders += sides
        fill = literal(halo.fill, dtype)
        self.emitter.store([(Lazy(self.emitter.pool, fill, at.shape), at) for at in borders])
        self.buffers.add(whole.buffer)
        self.halos[place] = halo
        return place

    def lower(
        self, node: Node, operands: Sequence[Lazy], finish: Callable[[Lazy], Lazy]
    ) -> Lazy | None:
        """None for any other node. `finish` applies a convolution's epilogue."""
        sweeps, x = _sweeps(node), operands[0]
        if not sweeps or not x.size or not node.outputs[0].spec.size:
            return None
        if node.op is ops.Conv:
            return self._convolve(node, self._windows(node, x, sweeps), operands[1], finish)
        if not self.is_channels_last(x):
            return None
        windows, shape = self._windows(node, x, sweeps), node.outputs[0].spec.sizes
        strides, steps = windows.strides[: len(shape)], windows.strides[len(shape) :]
        shifted = []
        for position in itertools.product(*map(range, node.attrs["window"])):
            offset = windows.offset + sum(n * step for n, step in zip(position, steps, strict=True))
            shifted.append(self.emitter.lazy(Layout.of(windows.buffer, offset, shape, strides)))
        largest = functools.reduce(functools.partial(apply, "Maximum"), (s.expr for s in shifted))
        return shifted[0].with_expr(largest)

    def _windows(self, node: Node, x: Lazy, sweeps: Sequence[ops.Sweep]) -> Layout:
        """A view of shape (batch, channels, *positions, *window)."""
        halo, place = _halo_for(node, sweeps), self.emitter.in_memory(x)
        has_room = not any(halo.before + halo.after) or (
            place in self.halos and self.halos[place].covers(halo)
        )
        needs_lanes = node.attrs.get("groups", 1) == x.shape[1] > 1 and place.strides[1] != 1
        if not has_room or needs_lanes:
            place = self.place(x.dtype, x.shape, None, halo)
            self.emitter.store([(x, place)])
        moves = list(zip(sweeps, place.strides[2:], strict=True))
        if place in self.halos:  # an axis of size 1 has lost its stride, which its halo needs
            whole = place.buffer.whole()
            moves = list(zip(sweeps, whole.strides[1:-1], strict=True))
        start = place.offset - sum(
            n * stride for n, (_, stride) in zip(halo.before, moves, strict=True)
        )
        shape = (*x.shape[:2], *node.outputs[0].spec.sizes[2:], *(s.window for s in sweeps))
        strides = [*(s.stride * n for s, n in moves), *(s.dilation * n for s, n in moves)]
        return Layout.of(place.buffer, start, shape, (*place.strides[:2], *strides))

    def _convolve(
        self, node: Node, windows: Layout, filters: Lazy, finish: Callable[[Lazy], Lazy]
    ) -> Lazy:
        """The loops run over (groups, batch, *positions, filters, *window, channels)."""
        emitter, shape, groups = (
            self.emitter,
            node.outputs[0].spec.sizes,
            node.attrs.get("groups", 1),
        )
        (batch, count, *positions), (_, depth, *window) = shape, filters.shape
        rank, each = len(window), count // groups
        is_depthwise = each == depth == 1  # then the groups fill the lanes, and not the filters
        if is_depthwise:
            groups, each = 1, count
        weights = filters.reshape((groups, each, depth, *window)).transpose(
            [0, *range(3, 3 + rank), 2, 1]
        )
        is_packable = weights.layout is not None and weights.layout.buffer.kind == "constant"
        w = emitter.in_memory(weights) if is_packable else emitter.copied(weights)
        space = (groups, batch, *positions, each, *window, depth)
        down, channel, *steps = windows.strides
        lanes = channel if is_depthwise else 0
        of_x = (depth * channel, down, *steps[:rank], lanes, *steps[rank:], channel)
        of_w = (w.strides[0], *[0] * (1 + rank), w.strides[-1], *w.strides[1:-1])
        out = self.place(filters.dtype, shape, node.outputs[0])

        def grouped(image: Any) -> Any:
            order = [1, 0, *range(3, 3 + rank), 2]
            return image.reshape((batch, groups, each, *positions)).transpose(order)

        epilogue = finish(Lazy(emitter.pool, Expr("Product", filters.dtype), shape))
        nest, arguments = contraction_nest(
            Layout.of(windows.buffer, windows.offset, space, of_x),
            Layout.of(w.buffer, w.offset, space, of_w),
            grouped(epilogue),
            grouped(out),
            merges_rows=True,
        )
        emitter.steps.append(Launch(emitter.node, nest, arguments))
        return emitter.lazy(out)
