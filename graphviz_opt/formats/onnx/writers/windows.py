"""Convolution and pooling.

ONNX's automatic padding is avoided where it may be: ONNX Runtime refuses it, or moves the windows,
when they are dilated or leave gaps.
"""

from typing import Any

from graphviz_opt import ops
from graphviz_opt.ir import dims

from ..draft import Draft, Wire
from .layers import activated
from .table import rank_of, writes


def _motion(x: Wire, window: Any, pads: Any = (), **steps: Any) -> dict[str, Any] | None:
    """A node's attributes, or None if its padding has to be computed at run time."""
    attrs = {key: numbers for key, numbers in steps.items() if set(numbers) - {1}}
    attrs |= {"kernel_shape": window} if dims.all_ints(window) else {}
    if not isinstance(pads, str):
        return attrs | ({"pads": pads} if any(pads) else {})
    leaves_gaps = "strides" in attrs
    if dims.all_ints(window):
        pairs = list(zip(window, attrs.get("strides", [1] * len(window)), strict=True))
        sizes = [None] * len(window) if x.spec.shape is None else x.spec.shape[2:]
        # With a window or a stride of 1, every size gets the same padding.
        space: Any = [1 if 1 in pair else size for size, pair in zip(sizes, pairs, strict=True)]
        if dims.all_ints(space):
            return _motion(x, window, ops.explicit_pads(space, window, pads=pads, **steps), **steps)
        leaves_gaps = any(span < stride for span, stride in pairs)
    is_portable = not leaves_gaps and "dilations" not in attrs
    return attrs | {"auto_pad": pads.upper()} if is_portable or x.draft.is_from_onnx else None


def _space(x: Wire, count: int) -> Wire:
    return x.draft.add("Gather", x.draft.add("Shape", x), x.draft.ints(range(2, 2 + count)))


def _same_pads(
    space: Wire, window: Wire, pads: str, strides: Any = (), dilations: Any = ()
) -> Wire:
    """The input of a Pad that makes room for `ceil(size / stride)` windows."""
    out = space.draft
    out.need(11)
    reach = (window - 1) * out.ints(dilations or 1)
    total = out.apply("Maximum", reach - out.add("Mod", space - 1, out.ints(strides or 1)), 0)
    half, none = total / 2, out.ints([0, 0])
    before, after = (half, total - half) if pads == "same_upper" else (total - half, half)
    return out.add("Concat", none, before, none, after, axis=0)


@writes("Conv")
def _conv(
    out: Draft,
    x: Wire,
    filters: Wire,
    *bias: Wire,
    groups: int = 1,
    activation: str = "linear",
    alpha: float = ops.DEFAULT_LEAK,
    pads: Any = (),
    **steps: Any,
) -> Wire:
    window = None if filters.spec.shape is None else filters.spec.shape[2:]
    if (attrs := _motion(x, window, pads, **steps)) is None:
        count = rank_of(x) - 2 if window is None else len(window)
        spans = out.ints(window) if dims.all_ints(window) else _space(filters, count)
        x = out.add("Pad", x, _same_pads(_space(x, count), spans, pads, **steps))
        attrs = _motion(x, window, **steps)
    result = out.add("Conv", x, filters, *bias, group=groups, **attrs or {})
    return activated(out, result, activation, alpha)


@writes("ConvTranspose")
def _conv_transpose(
    out: Draft, *operands: Wire, groups: int = 1, extra: Any = (), **motion: Any
) -> Wire:
    attrs = motion | ({"output_padding": extra} if extra else {})
    return out.add("ConvTranspose", *operands, group=groups, **attrs)


def _padded_pool(op: str, x: Wire, count_pads: bool, window: Any, pads: str, **steps: Any) -> Wire:
    out, space = x.draft, _space(x, len(window))
    margins = _same_pads(space, out.ints(window), pads, **steps)

    def pooled(wire: Wire, *fill: Any) -> Wire:
        padded = out.add("Pad", wire, margins, *(out.constant(x.dtype.type(n)) for n in fill))
        return out.add(op, padded, **_motion(padded, window, **steps) or {})

    if op == "MaxPool":
        return pooled(x, ops.extreme(x.dtype, highest=False))
    if count_pads:
        return pooled(x)
    # The average of a padded image of ones is the share of each window that counts.
    image = out.add("Concat", out.ints([1, 1]), space, axis=0)
    return pooled(x) / pooled(out.add("Expand", x.dtype.type(1), image))


def _write_pool(ours: str, theirs: str) -> None:
    @writes(ours)
    def write(
        out: Draft, x: Wire, ceil_mode: bool = False, count_pads: bool = False, **motion: Any
    ) -> Wire:
        if (attrs := _motion(x, **motion)) is None:
            return _padded_pool(theirs, x, count_pads, **motion)
        rounds_up = ceil_mode and not isinstance(motion.get("pads"), str)
        if rounds_up and x.spec.is_static:  # older opsets count a window that is all padding
            rounds_up = getattr(ops, ours).infer(x.spec, **motion) != out.node.outputs[0].spec
        flags = {"ceil_mode": rounds_up, "count_include_pad": count_pads}
        return out.add(theirs, x, **attrs, **{key: 1 for key, on in flags.items() if on})


_write_pool("MaxPool", "MaxPool")
_write_pool("AvgPool", "AveragePool")
