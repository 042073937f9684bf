"""Products, convolution, pooling, normalization, reductions and scans."""

from collections.abc import Callable
from typing import Any

from graphviz_opt import ops
from graphviz_opt.formats.importing import MOST_AXES, require, static_rank
from graphviz_opt.ir import Error, Op, Value, dims
from graphviz_opt.ir.spec import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, accumulator_dtype

from ..schemas import REDUCTIONS
from .shapes import flatten
from .table import Context, dtype_of, integer, integers, length_of, reads

reads("MatMul")(lambda ctx, a, b: ops.MatMul(a, b))
reads("Einsum")(lambda ctx, *operands, equation: ops.Einsum(*operands, equation=equation))


@reads("Gemm")
def _gemm(
    ctx: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if b.spec.rank not in (2, None) or (a.spec.rank not in (2, None) and ctx.opset < 29):
        raise Error(f"it multiplies two matrices, not {a.spec} and {b.spec}")
    require(alpha == beta == 1 or (a.dtype in FLOATS and (c is None or c.dtype in FLOATS)))
    flags = {name: True for name, on in (("transpose_a", transA), ("transpose_b", transB)) if on}
    bias = None if beta == 0 else c
    if bias is not None and beta != 1:
        bias = bias * beta
    if alpha == 1:
        return ops.MatMul(a, b, **flags) if bias is None else ops.FusedMatMul(a, b, bias, **flags)
    product = ops.MatMul(a, b, **flags) * alpha
    return product if bias is None else product + bias


def _window_attrs(
    auto_pad: str = "NOTSET", pads: Any = (), strides: Any = (), dilations: Any = (), **others: Any
) -> dict[str, Any]:
    """How a window moves, without the attributes that have their default."""
    require(not others)
    attrs: dict[str, Any] = {}
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        attrs["pads"] = auto_pad.lower()
    elif auto_pad not in ("NOTSET", "VALID", ""):
        raise Error(f"{auto_pad!r} is not a kind of padding")
    elif auto_pad != "VALID" and any(pads):
        attrs["pads"] = pads
    steps = {"strides": strides, "dilations": dilations}
    return attrs | {key: numbers for key, numbers in steps.items() if set(numbers) - {1}}


def _most_skipped(x: Value, window: Any, attrs: dict[str, Any]) -> int:
    """How many elements may follow the last window under automatic padding.

    ONNX's tests start the first window at the first element even so. ONNX Runtime moves it along.
    """
    if not isinstance(attrs.get("pads"), str):
        return 0
    skipped = [0]
    for axis, stride in enumerate(attrs.get("strides", ())):
        size, span = (x.shape or ())[2 + axis : 3 + axis], window[axis : axis + 1]
        last = (int(size[0]) - 1) % stride + 1 if size and dims.all_ints(size) else stride
        skipped.append(last - (span[0] if span and dims.all_ints(span) else 1))
    return max(skipped)


def convolution_attrs(
    x: Value, filters: Value, kernel_shape: Any = (), **options: Any
) -> dict[str, Any]:
    if any(map(dims.differ, kernel_shape, (filters.shape or ())[2:])):
        raise Error(f"kernel_shape is {kernel_shape}, but the filters are {filters.spec}")
    group = options.pop("group", 1)
    attrs = _window_attrs(**options) | ({} if group == 1 else {"groups": group})
    require(_most_skipped(x, kernel_shape or (filters.shape or ())[2:], attrs) < 3)
    return attrs


@reads("Conv")
def _conv(ctx: Context, x: Value, filters: Value, *bias: Value, **options: Any) -> Value:
    return ops.Conv(x, filters, *filter(None, bias), **convolution_attrs(x, filters, **options))


@reads("ConvTranspose")
def _conv_transpose(
    ctx: Context, *operands: Value, group: int = 1, kernel_shape: Any = (), **options: Any
) -> Value:
    extra = options.pop("output_padding", ())
    attrs = _window_attrs(**options) | ({"extra": extra} if any(extra) else {})
    require(not isinstance(attrs.get("pads"), str))
    return ops.ConvTranspose(*filter(None, operands), groups=group, **attrs)


@reads("Resize")
def _resize(
    ctx: Context,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0,
    exclude_outside: int = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    axes: Any = (),
) -> Value:
    if ctx.opset < 11:
        return _upsample(ctx, x, roi, mode)
    grid, fit = coordinate_transformation_mode, keep_aspect_ratio_policy
    require(
        grid in (*ops.RESIZE_GRIDS, "tf_crop_and_resize") and fit in ("stretch", *ops.RESIZE_FITS)
    )
    require(nearest_mode in ops.RESIZE_ROUNDINGS)
    require(mode == "nearest" or (mode in ("linear", "cubic") and x.dtype in FLOATS))
    attrs: dict[str, Any] = {"mode": mode, "grid": grid}
    attrs |= {"rounding": nearest_mode} if mode == "nearest" else {}
    attrs |= {"cubic": cubic_coeff_a} if mode == "cubic" else {}
    options = {"axes": axes, "antialias": antialias, "excludes_outside": exclude_outside}
    attrs |= {key: value for key, value in options.items() if value}
    if grid == "tf_crop_and_resize":
        require(roi is not None and roi.spec.size != 0)
        attrs |= {"box": roi, "fill": float(extrapolation_value)}
    if sizes is not None and sizes.spec.size != 0:
        attrs |= {} if fit == "stretch" else {"fit": fit}
        return ops.Resize(x, sizes=integers(sizes), **attrs)
    require("box" not in attrs)  # the standard counts the box in the new size, and runtimes do not
    return ops.Resize(x, scales=_scales(scales), **attrs)


def _scales(scales: Any) -> Any:
    if isinstance(scales, tuple):
        return scales
    if scales is None or scales.spec.rank not in (1, None) or scales.dtype not in {FLOAT32, None}:
        raise Error("it needs sizes, or a float32 vector of scales")
    return scales


@reads("Upsample")
def _upsample(ctx: Context, x: Value, scales: Any, mode: str = "nearest") -> Value:
    """What Resize was before opset 11."""
    require(mode == "nearest" or (mode == "linear" and x.dtype in FLOATS))
    attrs = {"mode": mode, "grid": "asymmetric"}
    if mode == "nearest":
        attrs["rounding"] = "floor" if ctx.node.op_type == "Upsample" else "by_scale"
    return ops.Resize(x, scales=_scales(scales), **attrs)


@reads("MaxPool", "AveragePool")
def _pool(
    ctx: Context,
    x: Value,
    kernel_shape: Any,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **options: Any,
) -> Value:
    flags = {"ceil_mode": ceil_mode, "count_pads": count_include_pad}
    attrs = _window_attrs(**options) | {key: True for key, on in flags.items() if on}
    # ONNX's own tests and ONNX Runtime disagree about the last window in these two cases.
    require(not (ceil_mode and options.get("auto_pad") == "VALID" and "strides" in attrs))
    require(not (ceil_mode and count_include_pad and "dilations" in attrs))
    require(_most_skipped(x, kernel_shape, attrs) < 2)
    require(not (isinstance(attrs.get("pads"), str) and "dilations" in attrs))
    op = ops.MaxPool if ctx.node.op_type == "MaxPool" else ops.AvgPool
    return op(x, window=kernel_shape, **attrs)


@reads("Softmax", "LogSoftmax")
def _softmax(ctx: Context, x: Value, axis: int | None = None) -> Value:
    op = ops.Softmax if ctx.node.op_type == "Softmax" else ops.LogSoftmax
    if ctx.opset >= 13 or axis == -1:
        return op(x, axis=-1 if axis is None else axis)
    # Before opset 13 it ran over all the axes from `axis` on.
    axis = dims.axis_in(static_rank(x), 1 if axis is None else axis)
    if all(size == 1 for size in (x.shape or ())[axis + 1 :]):
        return op(x, axis=axis)
    return ops.Reshape(op(flatten(ctx, x, axis), axis=1), shape=ops.shape_of(x))


@reads("LayerNormalization")
def _layer_norm(
    ctx: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    result = ops.LayerNorm(x, scale, *filter(None, [bias]), axis=axis, epsilon=epsilon)
    if not any(ctx.wanted[1:]):
        return [result]
    require(stash_type == 1)
    over = {"axes": _trailing_axes(x, axis), "keepdims": True}
    x = x.cast(FLOAT32)
    mean = ops.Mean(x, **over)
    return [result, mean, ops.Rsqrt(ops.Mean(ops.Square(x - mean), **over) + epsilon)]


def _trailing_axes(x: Value, axis: int) -> tuple[int, ...]:
    rank = MOST_AXES if axis < 0 and x.shape is None else static_rank(x)
    return tuple(range(dims.axis_in(rank, axis) - rank, 0))


@reads("RMSNormalization")
def _rms_norm(
    ctx: Context, x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    attrs = {"axis": _trailing_axes(x, axis)[0], "epsilon": epsilon}
    if dtype_of(x) == dtype_of(scale):
        return ops.RMSNorm(x, scale, **attrs)
    return ops.RMSNorm(x.cast(accumulator_dtype(x.dtype)), **attrs).cast(scale.dtype) * scale


@reads("BatchNormalization")
def _batch_norm(
    ctx: Context,
    *operands: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Value:
    require(spatial and not training_mode and not any(ctx.node.output[1:]))
    require(operands[0].spec.rank != 1)
    return ops.BatchNorm(*operands, epsilon=epsilon)


@reads("InstanceNormalization")
def _instance_norm(
    ctx: Context, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5
) -> Value:
    require(static_rank(x) > 2)
    return ops.InstanceNorm(x, scale, bias, epsilon=epsilon)


@reads("LRN")
def _local_response_norm(
    ctx: Context, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return ops.LocalResponseNorm(x, size=size, alpha=alpha, beta=beta, bias=bias)


@reads("Dropout")
def _dropout(
    ctx: Context, x: Value, ratio: Any = None, training_mode: Value | None = None, seed: int = 0
) -> list[Value]:
    """Outside training it does nothing. In training its draws are the runtime's own."""
    require(training_mode is None or (training_mode.is_constant and training_mode.fill == 0))
    if not any(ctx.wanted[1:]):
        return [ops.Identity(x)]
    dtype = BOOL if ctx.opset >= 10 else dtype_of(x)
    return [ops.Identity(x), ops.FullLike(x, value=1, dtype=dtype)]


def _read_reduction(name: str, reduce: Callable[..., Value], needs_floats: bool) -> None:
    @reads(name)
    def read(
        ctx: Context, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        axes = () if axes is None else integers(axes)
        if not noop_with_empty_axes and length_of(axes) == 0:
            axes = tuple(range(static_rank(x)))
        operand = x.cast(FLOAT64) if needs_floats and x.dtype in INTEGERS else x
        if needs_floats and not isinstance(reduce, Op):  # it rounds more than once
            operand = operand.cast(accumulator_dtype(operand.dtype))
        return reduce(operand, axes=axes, **({"keepdims": True} if keepdims else {})).cast(x.dtype)


def _log_sum_exp(x: Value, axes: Any, keepdims: bool = False) -> Value:
    dtype_of(x)
    largest = ops.Max(x, axes=axes, keepdims=True)
    shift = ops.Where(ops.IsInf(largest), 0, largest)
    result = ops.Log(ops.Sum(ops.Exp(x - shift), axes=axes, keepdims=True)) + shift
    return result if keepdims or axes == () else ops.Squeeze(result, axes=axes)


for _name, _op in REDUCTIONS.items():
    _read_reduction(_name, _op, needs_floats=_op is ops.Mean)
_read_reduction("ReduceL1", lambda x, **attrs: ops.Sum(abs(x), **attrs), False)
_read_reduction("ReduceSumSquare", lambda x, **attrs: ops.Sum(ops.Square(x), **attrs), False)
_read_reduction("ReduceL2", lambda x, **attrs: ops.Sqrt(ops.Sum(ops.Square(x), **attrs)), True)
_read_reduction("ReduceLogSum", lambda x, **attrs: ops.Log(ops.Sum(x, **attrs)), True)
_read_reduction("ReduceLogSumExp", _log_sum_exp, True)


@reads("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(ctx: Context, x: Value) -> Value:
    op = ops.Max if ctx.node.op_type == "GlobalMaxPool" else ops.Mean
    return op(x, axes=tuple(range(2, static_rank(x))), keepdims=True)


@reads("ArgMax", "ArgMin")
def _position(
    ctx: Context, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    op = ops.ArgMax if ctx.node.op_type == "ArgMax" else ops.ArgMin
    if not select_last_index:
        return op(x, axis=axis, keepdims=bool(keepdims))
    size = None if x.shape is None else x.shape[dims.axis_in(len(x.shape), axis)]
    count = size if isinstance(size, int) else ops.Gather(ops.Shape(x), INT64.type(axis), axis=0)
    return count - 1 - op(ops.reverse(x, axis), axis=axis, keepdims=bool(keepdims))


@reads("CumSum")
def _cumulative_sum(
    ctx: Context, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0
) -> Value:
    if not (exclusive or reverse):
        return ops.CumSum(x, axis=integer(axis))
    axes = integers(integer(axis))
    along = {"steps": (1,), "axes": axes}
    backwards = {"starts": (ops.AFTER_LAST,), "stops": (ops.BEFORE_FIRST,), "steps": (-1,)}
    x = ops.Slice(x, **backwards, axes=axes) if reverse else x
    if exclusive:
        x = ops.Slice(ops.Pad(x, pads=(1, 0), axes=axes), starts=(0,), stops=(-1,), **along)
    total = ops.CumSum(x, axis=integer(axis))
    return ops.Slice(total, **backwards, axes=axes) if reverse else total


@reads("TopK")
def _top_k(
    ctx: Context, x: Value, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Any:
    count = integer(k) if isinstance(k, Value) else k
    return ops.TopK.many(x, k=count, axis=axis, largest=bool(largest))
