"""Products, resizing and normalization."""

from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Spec, dims
from graphviz_opt.ir.spec import FLOAT32, FLOAT64, FLOATS, accumulator_dtype

from ..draft import Draft, Wire
from .reductions import reduction
from .shapes import transpose
from .table import Expand, rank_of, writes

_RESIZE_NAMES = {
    "mode": "mode",
    "grid": "coordinate_transformation_mode",
    "rounding": "nearest_mode",
    "cubic": "cubic_coeff_a",
}

writes("Einsum")(lambda out, *operands, equation: out.add("Einsum", *operands, equation=equation))


def activated(out: Draft, x: Wire, activation: str, alpha: float) -> Wire:
    op, attrs = ops.ACTIVATIONS[activation]
    if op is ops.LeakyRelu:
        attrs = {"alpha": alpha}
    return x if op is None else out.apply(op.name, x, **attrs)


def _swapped(out: Draft, x: Wire) -> Wire:
    rank = rank_of(x)
    if rank < 2:
        return x
    if x.array is not None and x.readers == 1:
        return Wire(out, Spec(None, x.dtype), array=x.array.swapaxes(-1, -2), hint=x.hint)
    return transpose(out, x, (*range(rank - 2), rank - 1, rank - 2))


@writes("MatMul", "FusedMatMul")
def _matmul(
    out: Draft,
    a: Wire,
    b: Wire,
    *bias: Wire,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: str = "linear",
    alpha: float = ops.DEFAULT_LEAK,
) -> Wire:
    flags = {name: 1 for name, on in (("transA", transpose_a), ("transB", transpose_b)) if on}
    ranks = {a.spec.rank, b.spec.rank}
    are_matrices = ranks == {2} or (None in ranks and out.came_from("Gemm"))
    is_float = not {a.dtype, b.dtype}.isdisjoint(FLOATS)
    if are_matrices and (bias or flags) and (is_float or None in ranks):
        result = out.add("Gemm", a, b, *(bias or ([0] if out.opset < 11 else [])), **flags)
    else:
        a, b = _swapped(out, a) if transpose_a else a, _swapped(out, b) if transpose_b else b
        result = out.add("MatMul", a, b)
        result = result + bias[0] if bias else result
    return activated(out, result, activation, alpha)


@writes("Resize")
def _resize(out: Draft, x: Wire, sizes: Any = None, scales: Any = None, **method: Any) -> Wire:
    out.need(11)
    attrs = {_RESIZE_NAMES[key]: value for key, value in method.items()}
    unused = None if out.opset >= 13 else np.zeros(0, FLOAT32)
    if sizes is not None:
        return out.add("Resize", x, unused, unused, out.ints(sizes), **attrs)
    factors = scales if isinstance(scales, Wire) else np.array(scales, FLOAT32)
    return out.add("Resize", x, unused, factors, **attrs)


def _write_softmax(name: str) -> None:
    @writes(name)
    def write(out: Draft, x: Wire, axis: int) -> Wire:
        """Before opset 13 it runs over all the axes from `axis` on."""
        if out.opset >= 13 or (axis == -1 and out.opset >= 11):
            return out.add(name, x, axis=axis)
        rank = rank_of(x)
        axis = dims.axis_in(rank, axis)
        if all(size == 1 for size in (x.spec.shape or ())[axis + 1 :]):
            return out.add(name, x, axis=axis)
        swap = [{axis: rank - 1, rank - 1: axis}.get(index, index) for index in range(rank)]
        return transpose(out, out.add(name, transpose(out, x, swap), axis=rank - 1), swap)


_write_softmax("Softmax")
_write_softmax("LogSoftmax")


@writes("LayerNorm")
def _layer_norm(out: Draft, x: Wire, *parameters: Wire, axis: int, epsilon: float) -> Wire:
    """The node's statistics and epsilon are float32, so float64 is spelled out."""
    sizes: Any = None if x.spec.shape is None else x.spec.shape[axis:]
    has_node = out.opset >= 17 and x.dtype not in {FLOAT64}
    if has_node and parameters and all(sizes in (None, item.spec.shape) for item in parameters):
        return out.add("LayerNormalization", x, *parameters, axis=axis, epsilon=float(epsilon))
    if has_node and x.dtype is not None and dims.all_ints(sizes):
        ones = np.ones(sizes, x.dtype)
        result = out.add("LayerNormalization", x, ones, axis=axis, epsilon=float(epsilon))
    else:
        result = _normalized(out, x, axis, epsilon, is_centred=True)
    result = result * parameters[0] if parameters else result
    return result + parameters[1] if len(parameters) > 1 else result


@writes("RMSNorm")
def _rms_norm(out: Draft, x: Wire, *scale: Wire, axis: int, epsilon: float) -> Wire:
    if scale and out.opset >= 23 and x.dtype not in {FLOAT64}:
        attrs = {"axis": axis, "epsilon": float(epsilon)}
        return out.step("RMSNormalization", [x, *scale], attrs, [Spec(None, x.dtype)])[0]
    result = _normalized(out, x, axis, epsilon, is_centred=False)
    return result * scale[0] if scale else result


def _normalized(out: Draft, x: Wire, axis: int, epsilon: float, is_centred: bool) -> Wire:
    """Spelled as PyTorch exports it, which is the form that runtimes recognise."""
    axes = tuple(range(axis, 0 if axis < 0 else rank_of(x)))
    if x.spec.rank is not None and out.opset < 11:
        axes = dims.axes_in(x.spec.rank, axes)
    z = x.cast(accumulator_dtype(x.dtype))
    z = z - reduction(out, "ReduceMean", z, axes, True) if is_centred else z
    variance = reduction(out, "ReduceMean", out.add("Pow", z, 2), axes, True)
    return (z / out.add("Sqrt", variance + epsilon)).cast(x.dtype)


@writes("BatchNorm")
def _batch_norm(
    out: Draft, x: Wire, *parameters: Wire, epsilon: float, channel_axis: int = 1
) -> Wire:
    is_second = channel_axis == 1 or dims.axis_in(rank_of(x), channel_axis) == 1
    if not is_second or len({item.dtype for item in (x, *parameters)} - {None}) > 1:
        raise Expand
    return out.add("BatchNormalization", x, *parameters, epsilon=float(epsilon))


writes("InstanceNorm")(
    lambda out, *wires, **attrs: out.add("InstanceNormalization", *wires, **attrs)
)
writes("LocalResponseNorm")(
    lambda out, x, size, **factors: out.add(
        "LRN", x, size=size, **{key: float(number) for key, number in factors.items()}
    )
)
