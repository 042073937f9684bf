"""How shapes relate to a loop: what it reduces, and what it would compute more than once."""

from itertools import zip_longest

from graphviz_opt import ops
from graphviz_opt.ir import Node, Tensor, dims
from graphviz_opt.ir.dims import Shape

Reduction = tuple[Shape, tuple[int, ...]]  # the operand's shape and the axes


def shape_of(tensor: Tensor) -> Shape:
    return tensor.spec.shape or ()


def reduction_of(node: Node) -> Reduction | None:
    if "axes" in node.attrs and node.op.reduces:
        axes = node.attrs["axes"]
    elif "axis" in node.attrs and node.op.rowwise:
        rank = len(shape_of(node.inputs[0]))
        first = dims.axis_in(rank, node.attrs["axis"])
        axes = range(first, rank) if node.op in (ops.LayerNorm, ops.RMSNorm) else [first]
    else:
        return None
    shape = shape_of(node.inputs[0])
    return shape, tuple(sorted(dims.axes_in(len(shape), axes)))


def is_along_rows(reduction: Reduction) -> bool:
    shape, axes = reduction
    return axes == tuple(range(len(shape) - len(axes), len(shape)))


def _repeated_axes(small: Shape, large: Shape) -> list[bool]:
    """From the last axis to the first, whether `small` is repeated to fill `large`."""
    pairs = zip_longest(reversed(small), reversed(large), fillvalue=1)
    return [a == 1 for a, b in pairs if b != 1]


def same_loop_shape(a: Shape, b: Shape) -> bool:
    """Whether one loop could run over both: no sizes differ, and neither is broadcast."""
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return not any(dims.differ(x, y) or (x == 1) != (y == 1) for x, y in pairs)


def once_per_row(small: Shape, large: Shape) -> bool:
    """Whether `small` is repeated along trailing axes only, so a loop computes it once."""
    repeated = _repeated_axes(small, large)
    pairs = zip_longest(reversed(small), reversed(large), fillvalue=1)
    fits = not any(a != 1 and (b == 1 or dims.differ(a, b)) for a, b in pairs)
    return fits and repeated == sorted(repeated, reverse=True)
