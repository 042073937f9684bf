"""Ops that ask about shapes, fill them, or view the same memory under another shape.

A view's `evaluate` keeps to `reshape`, `transpose`, slicing and `xp.broadcast_to`, because the
kernel generator runs it on arrays that exist only as strides.
"""

import math
from collections.abc import Sequence
from typing import Any

from graphviz_opt.ir import Dim, Error, Op, Spec, Value, dims
from graphviz_opt.ir.spec import INT64, Array, DType

from .define import no_gradient

Sizes = Sequence[Dim | None] | None
_LONGEST_QUOTIENT = 100  # characters in the name of a size


def view(name: str, infer: Any, evaluate: Any, gradient: Any) -> Op:
    return Op(name, infer, evaluate, gradient=gradient, aliases=True, moves_data=True)


def shape_of(x: Value) -> Any:
    """A value's shape as an attribute: fixed if it is known, and read at run time if not."""
    return x.spec.sizes if dims.all_ints(x.shape) else Shape(x)


Shape = Op(
    "Shape",
    lambda x: Spec((x.rank,), INT64, x.shape),
    lambda xp, x: xp.asarray(x.shape, INT64),
    gradient=no_gradient,
    shape_only=True,
)
FullLike = Op(
    "FullLike",
    lambda x, value, dtype: Spec(x.shape, dtype),
    lambda xp, x, value, dtype: xp.full(x.shape, value, dtype),
    gradient=no_gradient,
    shape_only=True,
)
# Each element's position in row-major order.
Positions = Op(
    "Positions",
    lambda x: Spec(x.shape, INT64),
    lambda xp, x: xp.arange(x.size, dtype=INT64).reshape(x.shape),
    gradient=no_gradient,
    shape_only=True,
)
# Numbers that follow from symbolic sizes, in a graph that is being specialized.
KnownSizes = Op(
    "KnownSizes",
    lambda values, shape, dtype: Spec(shape, dtype),
    lambda xp, values, shape, dtype: xp.asarray(values, dtype).reshape(shape),
    gradient=no_gradient,
)


def zeros_like(x: Value) -> Value:
    return FullLike(x, value=0, dtype=x.dtype)


def _range_length(start: Any, stop: Any, step: Any) -> Dim | None:
    if step == 0:
        raise Error("the step is 0")
    if all(isinstance(bound, int) for bound in (start, stop, step)):
        return max(0, -((start - stop) // step))
    if all(isinstance(bound, int | float) for bound in (start, stop, step)):
        if not math.isfinite((stop - start) / step):
            raise Error(f"there is no range from {start} to {stop} in steps of {step}")
        return max(0, int(math.ceil((stop - start) / step)))
    return stop if (start, step) == (0, 1) else None


def _range(xp: Any, start: Any, stop: Any, step: Any, dtype: DType) -> Array:
    return (start + xp.arange(_range_length(start, stop, step)) * step).astype(dtype)


Range = Op(
    "Range",
    lambda start, stop, step, dtype: Spec((_range_length(start, stop, step),), dtype),
    _range,
    gradient=no_gradient,
    jumps="anywhere",
)


def reshaped(old: dims.Shape | None, shape: Sizes, copy_zeros: bool = False) -> Sizes:
    """Resolve a -1, and under `copy_zeros` each 0, which stands for the old size of that axis."""
    if shape is None:
        return None
    new = list(shape)
    for axis, size in enumerate(shape):
        if copy_zeros and size == 0:
            if old is not None and axis >= len(old):
                raise Error(f"{dims.show(old)} has no axis {axis} to copy")
            new[axis] = None if old is None else old[axis]
    if new.count(-1) > 1:
        raise Error("only one size may be -1")
    if old is None or None in new:
        return [None if size == -1 else size for size in new]
    count = dims.product(old)
    rest = dims.product(size for size in new if size is not None and size != -1)
    missing = dims.quotient(count, rest) if -1 in new else 1
    if dims.all_ints([count, rest]) and (missing is None or (-1 not in new and count != rest)):
        raise Error(f"cannot reshape {dims.show(old)} into {tuple(shape)}")
    if missing is None and len(spelling := f"?({count}/{rest})") < _LONGEST_QUOTIENT:
        missing = dims.Unknown(spelling)  # so that equal reshapes give equal sizes
    return [missing if size == -1 else size for size in new]


def _reshape_gradient(g: Value, out: Value, x: Value, **attrs: Any) -> Any:
    return [Reshape(g, shape=shape_of(x))]


Reshape: Op = view(
    "Reshape",
    lambda x, shape, copy_zeros=False: Spec(reshaped(x.shape, shape, copy_zeros), x.dtype),
    lambda xp, x, shape, copy_zeros=False: x.reshape(
        reshaped(x.shape, shape, True) if copy_zeros else shape
    ),
    _reshape_gradient,
)


def _flattened(shape: dims.Shape | None, axis: int) -> Sizes:
    if shape is None:
        return None, None
    if not -len(shape) <= axis <= len(shape):
        raise Error(f"axis {axis} is out of range for {len(shape)} dimensions")
    return dims.product(shape[:axis]), dims.product(shape[axis:])


# A matrix, whose rows are the axes before `axis`. Unlike a -1, this is clear where a size is 0.
Flatten = view(
    "Flatten",
    lambda x, axis: Spec(_flattened(x.shape, axis), x.dtype),
    lambda xp, x, axis: x.reshape(_flattened(x.shape, axis)),
    _reshape_gradient,
)


def _expanded(shape: dims.Shape | None, axes: Any) -> Sizes:
    if shape is None or axes is None:
        return None
    rank = len(shape) + len(axes)
    if not dims.all_ints(axes):
        return [None] * rank
    new, sizes = dims.axes_in(rank, axes), iter(shape)
    return [1 if axis in new else next(sizes) for axis in range(rank)]


def squeezed(shape: dims.Shape | None, axes: Any = "all") -> Sizes:
    if shape is None or axes is None:
        return None
    if axes == "all":
        return [size for size in shape if size != 1] if dims.all_ints(shape) else None
    if not dims.all_ints(axes):
        return [None] * (len(shape) - len(axes))
    dropped = dims.axes_in(len(shape), axes)
    if any(dims.differ(shape[axis], 1) for axis in dropped):
        raise Error(f"cannot drop axes {dropped} of {dims.show(shape)}: they must have size 1")
    return [size for axis, size in enumerate(shape) if axis not in dropped]


ExpandDims = view(
    "ExpandDims",
    lambda x, axes: Spec(_expanded(x.shape, axes), x.dtype),
    lambda xp, x, axes: x.reshape(_expanded(x.shape, axes)),
    lambda g, out, x, axes: [Squeeze(g, axes=axes)],
)
# Without `axes`, it drops every axis of size 1.
Squeeze: Op = view(
    "Squeeze",
    lambda x, axes="all": Spec(squeezed(x.shape, axes), x.dtype),
    lambda xp, x, axes="all": x.reshape(squeezed(x.shape, axes)),
    _reshape_gradient,
)


def _infer_transpose(x: Spec, perm: Any) -> Spec:
    if x.shape is None or not dims.all_ints(perm):
        return Spec(None if perm is None else [None] * len(perm), x.dtype)
    if len(perm) != len(x.shape):
        raise Error(f"{perm} is not an order for the axes of {dims.show(x.shape)}")
    return Spec([x.shape[axis] for axis in dims.axes_in(len(perm), perm)], x.dtype)


def _transpose_gradient(g: Value, out: Value, x: Value, perm: Sequence[int]) -> Any:
    return [Transpose(g, perm=dims.inverse_order(perm))]


Transpose: Op = view(
    "Transpose", _infer_transpose, lambda xp, x, perm: x.transpose(perm), _transpose_gradient
)


def _broadcast_shape(old: dims.Shape | None, shape: Sizes) -> dims.Shape | None:
    return dims.broadcast(old, Spec(shape).shape)


# The result's shape is the broadcast of the operand's and `shape`, as in ONNX's Expand.
BroadcastTo = view(
    "BroadcastTo",
    lambda x, shape: Spec(_broadcast_shape(x.shape, shape), x.dtype),
    lambda xp, x, shape: xp.broadcast_to(x, _broadcast_shape(x.shape, shape)),
    lambda g, out, x, shape: [g],
)


def broadcast_axes(shape: Sequence[Dim], full: Sequence[Dim]) -> tuple[int, ...]:
    """The axes of `full` that an operand of this shape is repeated along."""
    extra = len(full) - len(shape)
    return tuple(
        axis
        for axis, size in enumerate(full)
        if size != 1 and (axis < extra or shape[axis - extra] == 1)
    )


def _broadcast_gradient_args(xp: Any, *shapes: Array) -> list[Array]:
    sizes = [tuple(shape.tolist()) for shape in shapes]
    full = dims.broadcast(*sizes) or ()
    return [xp.asarray(broadcast_axes(shape, full), INT64) for shape in sizes]


# From the shapes of a broadcasting op's operands, the axes to sum each one's gradient over.
BroadcastGradientArgs = Op(
    "BroadcastGradientArgs",
    lambda *shapes: [Spec((None,), INT64) for _ in shapes],
    _broadcast_gradient_args,
    gradient=no_gradient,
)
