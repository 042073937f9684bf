"""Where a model says less than it seems to, or ONNX differs from NumPy. ONNX Runtime decides."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

import graphviz_opt as gvo
from graphviz_opt import formats, ops
from graphviz_opt.formats.onnx.write.draft import WRITERS
from tests.formats.onnx_models import (
    check_against_runtime,
    ints,
    one_node,
    ops_in,
    parse,
    run_in_runtime,
    saved,
)
from tests.support import assert_close, normal

EAGER = ["eager"]
CONTRIB = helper.make_opsetid("com.microsoft", 1)


@pytest.mark.parametrize("stale", ["[2]", "[M]", "[1]"])
@pytest.mark.parametrize(
    "making",
    [
        "q = QuantizeLinear(x, one)  t = DequantizeLinear(q, one)",
        "b = Cast<to = 16>(x)  t = Cast<to = 1>(b)",
        "t = com.microsoft.Gelu(x)",
        """t = If(yes) <then_branch = a () => (float[M] u) {{ u = Abs(x) }},
                        else_branch = b () => (float[M] v) {{ v = Neg(x) }}>""",
        """t = Loop(once, yes, x) <body = b (int64 i, bool c, float{0} u) => (bool d, float{0} v) {{
            d = Identity(c)  v = Abs(u) }}>""",
    ],
)
def test_an_annotation_never_fixes_a_size(making, stale):
    model = parse(
        f"""g (float[?] x, float[M] other) => (float y, int64[1] sizes)
        <float{stale} t, bfloat16{stale} b> {{
            {making.format(stale)}
            total = ReduceSum<keepdims = 0>(t)  n = Size(t)  f = Cast<to = 1>(n)  y = Div(total, f)
            target = Shape(t)  spread = Expand(one, target)  sizes = Shape(spread) }}""",
        one=np.float32(1),
        yes=np.array(True),
        once=np.array(1),
    )
    model.opset_import.append(CONTRIB)
    feeds = {"x": np.float32([1, 2, 3, 6]), "other": normal(2)}
    graph = check_against_runtime(model, feeds, modes=())
    assert run_in_runtime(saved(graph), feeds)[1] == [4]


def test_an_annotation_never_fixes_a_rank():
    model = parse(
        """g (float[2, 3] x) => (float y) <float[6] t> {
        t = com.microsoft.Gelu(x)  y = ReduceSum<keepdims = 0>(t) }"""
    )
    model.opset_import.append(CONTRIB)
    check_against_runtime(model, {"x": normal(2, 3)}, modes=())


def test_what_follows_an_unknown_shape_is_still_saved():
    model = parse(
        """g (float[2, 3] x) => (float[3, 4] y) <float[2, 3] t> {
        t = com.microsoft.Gelu(x)  r = Relu(t)  y = Gemm<transA = 1>(r, w) }""",
        w=normal(2, 4),
    )
    model.opset_import.append(CONTRIB)
    feeds = {"x": normal(2, 3)}
    check_against_runtime(model, feeds, modes=())
    for name in "tr":
        part = formats.to_onnx(gvo.load(model, outputs=[name]))
        assert run_in_runtime(part, feeds)[0].shape == (2, 3)


@pytest.mark.parametrize(
    "node",
    [
        "y, i = MaxPool<kernel_shape = [3], strides = [3], pads = [2, 2], ceil_mode = 1>(x)"
        " read = Neg(i)",
        'y = Resize<antialias = 1, mode = "linear">(x, "", scales)',
        'y = ConvTranspose<auto_pad = "SAME_LOWER", strides = [2], output_padding = [1]>(x, w)',
        "y = Squeeze(x, none)",
    ],
)
def test_sizes_that_inference_gets_wrong(node):
    weights = {"scales": np.float32([1, 1, 0.7]), "w": normal(1, 1, 2), "none": ints()}
    text = f"g (float[1, 1, 10] x) => (int64[?] sizes) {{ {node}  sizes = Shape(y) }}"
    check_against_runtime(parse(text, 18, **weights), {"x": normal(1, 1, 10)}, modes=())


@pytest.mark.parametrize("grid", ops.RESIZE_GRIDS)
@pytest.mark.parametrize("method", [*ops.RESIZE_ROUNDINGS, "linear", "cubic"])
def test_resizing_picks_the_same_elements(method, grid):
    attrs = {"nearest_mode": method} if method in ops.RESIZE_ROUNDINGS else {"mode": method}
    scales = (2, 3) if grid == "align_corners" else (0.3, 0.6, 0.7, 1.05, 1.1, 1.2, 1.7, 7 / 3)
    targets = [(np.float32([1, scale]),) for scale in scales]
    targets += [(np.float32([2, 1.05]),)] * (grid != "align_corners")
    targets += [(None, ints(2, size)) for size in (1, 3, 6, 14, 21, 82)]
    for size, target in itertools.product((4, 10, 14, 35), targets):
        x = normal(2, size)
        model = one_node("Resize", x, None, *target, coordinate_transformation_mode=grid, **attrs)
        (expected,) = run_in_runtime(model, {"x": x})
        assert_close(gvo.compile(gvo.load(model), "eager")(x), expected)


def test_a_folded_resize_is_the_runtimes():
    model = parse(
        """g (float[6] x) => (float[6] y) {
        r = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(w, "", s)
        y = Add(x, r) }""",
        w=np.arange(10, dtype="float32"),
        s=np.float32([0.6]),
    )
    graph = check_against_runtime(model, {"x": normal(6)})
    assert gvo.compile(graph)(np.zeros(6, "float32")).tolist() == [0, 1, 3, 5, 6, 8]


@pytest.mark.parametrize(
    "node",
    [
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
        'y = Resize(x, "", scales)',
        "y = Concat<axis = 2>(x, x)",
        "f = Flatten(x)  y = Unsqueeze(f, axes)",
        "y = LpPool<kernel_shape = [2, 2]>(x)",
    ],
)
def test_a_size_of_minus_one_is_any_size(node):
    text = f"g (float[-1, 3, -1, -1] x) => (float[-1, -1, -1, -1] y) {{ {node} }}"
    model = parse(text, scales=np.float32([1, 1, 2, 2]), axes=ints(2, 3))
    modes = () if "LpPool" in node else EAGER
    check_against_runtime(model, {"x": normal(2, 3, 4, 6)}, modes, opsets=(None, 18))


def stft():
    return parse(
        """g (float[1, 16] x) => (float[1, 3, 5, 2] y) {
        signal = Neg(x)  spectrum = STFT(signal, step, "", length)  y = Abs(spectrum) }""",
        step=np.array(4),
        length=np.array(8),
    )


def test_a_fault_of_the_source_does_not_block_saving():
    repeats_a_key = parse("g (float[1, 16] x) => (float[1, 16] y) { y = Neg(x) }")
    for _ in range(2):
        repeats_a_key.metadata_props.add(key="author", value="someone")
    feeds = {"x": normal(1, 16)}
    for model in (stft(), repeats_a_key):
        result = formats.to_onnx(gvo.optimize(gvo.load(model)).graph)
        assert_close(run_in_runtime(result, feeds)[0], run_in_runtime(model, feeds)[0])


def test_a_fault_of_our_own_still_does(monkeypatch):
    monkeypatch.setitem(WRITERS, "Neg", lambda out, x: out.add("Gather", x, x))
    with pytest.raises(gvo.Error, match="cannot be saved as valid ONNX"):
        formats.to_onnx(gvo.load(stft()))


@pytest.mark.parametrize("axis", [0, 1, 2, -1, 4])
@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (2, 2, 0, 3), (3, 2, 2, 0), (2, 2, 3, 1)])
def test_flattening_an_empty_tensor(shape, axis):
    x = normal(*shape)
    model = one_node("Flatten", x, axis=axis, opset=11, shape=("N", 2, "H", "W"))
    graph = check_against_runtime(model, {"x": x}, opsets=(None, 9, 20))
    assert len(ops_in(saved(graph))) == 1


BOUNDS = list(
    itertools.product([-9, -4, -3, -1, 1, 5], [-9, -2, 0, 2**31 - 1, 2**63 - 1], [-2, -1])
)


@pytest.mark.parametrize("shape", [(3,), ("n",)])
def test_slicing_backwards_as_onnx_does(shape):
    x = np.float32([1, 2, 3])
    text = f"g (float[{shape[0]}] x, int64[1] a, int64[1] b, int64[1] c) => (float[?] y)"
    computed = parse(text + " { y = Slice(x, a, b, axes, c) }", axes=ints(0))
    for start, stop, step in BOUNDS:
        model = one_node("Slice", x, ints(start), ints(stop), ints(0), ints(step), shape=shape)
        graph = check_against_runtime(model, {"x": x}, EAGER, opsets=(11,))
        assert ops_in(saved(graph, 11)) == ["Slice"]
        feeds = {"x": x, "a": ints(start), "b": ints(stop), "c": ints(step)}
        check_against_runtime(computed, feeds, EAGER)


@pytest.mark.parametrize("shape", [(3,), ("n",)])
def test_slicing_backwards_as_python_does(shape):
    def slices(x):
        return [x[start:stop:step] for start, stop, step in BOUNDS]

    graph, x = gvo.trace(slices, gvo.Spec(shape)), np.float32([1, 2, 3])
    for opset in (11, 20):
        for pair in zip(run_in_runtime(saved(graph, opset), {"x": x}), slices(x), strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op", ["AveragePool", "Conv"])
def test_automatic_padding_is_the_runtimes_or_is_not_run(op, padding):
    x, outcomes = normal(1, 1, 8), set()
    for window, stride, dilation, size in itertools.product((1, 2, 3), (1, 2, 4), (1, 2), (8, "n")):
        if op == "Conv" and dilation > 1:
            continue  # which ONNX Runtime refuses
        attrs = {"kernel_shape": [window], "strides": [stride], "dilations": [dilation]}
        weights = [normal(1, 1, window)] * (op == "Conv")
        model = one_node(op, x, *weights, shape=(1, 1, size), auto_pad=padding, **attrs)
        runs = gvo.load(model).nodes[-1].op != "Opaque"
        check_against_runtime(model, {"x": x}, EAGER if runs else ())
        outcomes.add(runs)
    assert outcomes == {True, False}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_are_saved_exact_and_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[high - 2, high - 4, 3, low + 1, 5], [low, 7, high, 11, high // 3]], dtype)
    y = np.array([0, -1, 1, 2, -7]).astype(dtype)

    def function(x, y):
        totals = [f(x, axis, dtype) for f in (np.sum, np.prod) for axis in (0, 1, None)]
        pairs = x[..., None], y
        quotients = np.floor_divide(*pairs), np.mod(*pairs), np.fmod(*pairs), x // 0
        return *totals, x.sum(), x.prod(1, keepdims=True), x**5, *quotients

    with np.errstate(all="ignore"):
        expected = function(x, y)
    for shape, opset in [(x.shape, 13), (("rows", "columns"), 20)]:
        graph = gvo.optimize(gvo.trace(function, gvo.Spec(shape, dtype), y)).graph
        results = run_in_runtime(saved(graph, opset), {"x": x, "y": y})
        for pair in zip(results, expected, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize(("opset", "version"), [(None, 10), (9, 4), (11, 6), (17, 8), (21, 10)])
def test_the_ir_version_suits_the_opset(opset, version):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 17, ir_version=10)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 5))
    assert saved(gvo.load(model), opset).ir_version == version


def test_a_part_leaves_out_an_unused_input_that_has_no_rank():
    model = parse("g (float[2] x) => (float[2] y) { part = Neg(x)  y = Add(part, other) }")
    model.graph.input.append(helper.make_tensor_value_info("other", TensorProto.FLOAT, None))
    part = saved(gvo.load(model, outputs=["part"]))
    assert_close(run_in_runtime(part, {"x": normal(2)})[0], -normal(2))
