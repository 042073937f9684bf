"""Saved graphs pass ONNX's full checker, and give NumPy's answers in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import graphviz_opt as gvo
from graphviz_opt import formats, nn, ops
from graphviz_opt.formats.onnx.write import saving
from graphviz_opt.formats.onnx.write.draft import WRITERS
from graphviz_opt.ir import Builder, Op, Spec
from graphviz_opt.ir.spec import DTYPES
from tests.formats.onnx_models import ops_in, parse, run_in_runtime, saved
from tests.support import assert_close, normal, shared_data

BINARY = (
    "Add Sub Mul Div CopySign Maximum Minimum FloorDiv Mod TruncDiv FMod Equal NotEqual Less"
    " LessEqual Greater GreaterEqual And Or Xor ShiftLeft ShiftRight Hypot Atan2 LogAddExp Pow"
    " PRelu"
)
ATTRIBUTES = {
    "LeakyRelu": {"alpha": 0.1},
    "Elu": {"alpha": 0.5},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Gelu": {"approximate": True},
    "Cast": {"dtype": np.dtype("float32")},
}
ONLY_IN_FLOAT32 = ("Erf", "Asin", "Acos", "Atan", "Atan2")  # in ONNX Runtime
ELEMENTWISE = [op for op in Op.registry.values() if op.elementwise]
REDUCTIONS = [op for op in Op.registry.values() if op.reduces]


def samples(dtype):
    if dtype.kind == "f":
        return np.array([-30, -2.5, -1, -0.3, 1e-4, 0.1, 0.5, 1, 3, 7], dtype)
    return np.array([-100, -7, -2, 1, 2, 3, 5, 9, 70, 127]).astype(dtype)


def check_op(build, arrays, opsets):
    """`build` takes a value for each array. A dtype that the op itself lacks is passed over."""
    builder = Builder()
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    try:
        result = build(*(builder.input(name, Spec.of(array)) for name, array in feeds.items()))
    except gvo.Error:
        return False
    graph = builder.finish({"y": result})
    expected = gvo.compile(graph, "eager")(*arrays)
    for opset in opsets:
        assert_close(run_in_runtime(saved(graph, opset), feeds)[0], expected)
    return True


def test_every_op_has_a_way_out():
    special = {
        "KnownSizes",
        "Input",
        "Variable",
        "Opaque",
        "Assign",
        "Put",
        "Library",
        "Draw",
        "If",
        "Loop",
        "IntegerProduct",
    }
    lacking = {op.name for op in Op.registry.values() if op.expand is None} - WRITERS.keys()
    assert {name for name in lacking if hasattr(ops, name)} == special


@pytest.mark.parametrize("op", ELEMENTWISE, ids=str)
def test_each_elementwise_op_in_each_dtype(op):
    def check(dtype):
        x = samples(dtype)
        operands = [x[:, None], x] if op.name in BINARY.split() else [x]
        if op is ops.Where:
            operands = [x > 2, x, x[::-1].copy()]
        if op is ops.Pow and dtype.kind != "f":
            operands = [x[3:8, None], x[3:6]]
        if op is ops.PRelu:
            operands = [x, x[::-1].copy()]
        opsets = (11, 20) if dtype.kind == "f" else (20,)
        return check_op(lambda *xs: op(*xs, **ATTRIBUTES.get(op.name, {})), operands, opsets)

    dtypes = DTYPES - ({np.dtype("float64")} if op.name in ONLY_IN_FLOAT32 else set())
    assert sum(map(check, sorted(dtypes, key=str)))


@pytest.mark.parametrize("op", [*REDUCTIONS, ops.ArgMax, ops.CumSum], ids=str)
def test_each_reduction_in_each_dtype(op):
    attrs = {"axes": (-1,)} if op in REDUCTIONS else {"axis": -1}
    dtypes = sorted(DTYPES - {np.dtype("uint64")}, key=str)
    arrays = [samples(dtype)[3:9].reshape(2, 3) for dtype in dtypes]
    assert sum(check_op(lambda x: op(x, **attrs), [x], (12, 13, 20)) for x in arrays)


def check_function(fn, *args, specs=None, opsets=(None,)):
    original = gvo.trace(fn, *(specs or args))
    expected = fn(*args)
    feeds = {node.name: np.asarray(a) for node, a in zip(original.inputs, args, strict=True)}
    for graph in (original, gvo.optimize(original).graph):
        for opset in opsets:
            results = run_in_runtime(saved(graph, opset), feeds)
            wanted = expected if isinstance(expected, tuple) else [expected]
            for pair in zip(results, wanted, strict=True):
                assert_close(*pair)
    return saved(graph)


def block(x, w, b):
    h = nn.layer_norm(nn.gelu(x @ w + b), b, b)
    return nn.softmax(h, axis=0), nn.layer_norm(h).T[::-1, 1:]


def test_layers_are_single_nodes_where_the_opset_has_them():
    model = check_function(block, normal(3, 4), normal(4, 5), normal(5), opsets=(10, 13, 17, 20))
    assert ops_in(model)[:3] == ["Gemm", "Gelu", "LayerNormalization"]
    assert ops_in(model).count("Softmax") == 1


def test_symbolic_dimensions_and_names_are_kept():
    specs = [Spec(("batch", 4)), Spec((4, 5)), Spec((5,))]
    model = check_function(block, normal(7, 4), normal(4, 5), normal(5), specs=specs)
    assert [item.name for item in model.graph.input] == ["x", "w", "b"]
    for item in (model.graph.input[0], model.graph.output[0]):
        assert item.type.tensor_type.shape.dim[0].dim_param == "batch"


def loss(x, w, b, rows):
    h = np.tanh(x @ w + b)[:, 1:] * x[:, :1]
    return np.mean(np.concatenate([h[rows], h]) ** 2) + np.max(h) + np.cumsum(h, axis=0).sum()


@pytest.mark.parametrize("sizes", [(6, 6), ("n", "m")])
def test_gradients(sizes):
    args = normal(6, 4), normal(4, 3), normal(6, 3), np.array([0, -1, 0])
    specs = [Spec((sizes[0], 4)), Spec((4, 3)), Spec((sizes[1], 3)), Spec((3,), "int64")]
    check_function(
        lambda x, w, b, rows: gvo.grad(loss, (0, 1, 2))(x, w, b, rows), *args, specs=specs
    )


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: (x, x, x * 1, np.ones(3)),
        lambda x, i: (x[1], x[..., None, ::-2], x[:, -9::-1], x[i], x[i, i], x[:, i[0]]),
        lambda x, i: (*np.split(x, 2), *np.split(x, [1], 1), np.stack([x, x]), x[:0].reshape(5, 0)),
        lambda x, i: (np.zeros_like(x), np.clip(x, -0.5, 0.5), x.astype("int8") // 2, x.var(0)),
        lambda x, i: (x.T @ x, x @ x[0], x[None].swapaxes(1, 2) @ x, i[None] @ i[None].T),
        lambda x, i: nn.dropout(x, 0.5, seed=3),
    ],
)
def test_traced_functions(fn):
    check_function(fn, normal(4, 6), np.array([3, -2, 0]))


def overwriting(x, i):
    y = x * 2
    row, before = y[1], y + 0
    y += 1
    y.T[::2, 1:3] = x[0, 0]
    y.reshape(-1)[5] *= 3
    y[i] = -x[:3]
    y[i, i] = 9
    return y, row * 1, before


def test_writes_to_temporaries_become_values():
    check_function(overwriting, normal(4, 6), np.array([3, -2, 0]))


def test_what_onnx_cannot_express_is_an_error():
    def step(w, g):
        w -= g
        return g

    with pytest.raises(gvo.Error, match="writes to 'w' in place"):
        saved(gvo.trace(step, normal(2), normal(2)))
    with pytest.raises(gvo.Error, match="needs opset 11 or later, not 9"):
        saved(gvo.trace(lambda x: np.cumsum(x), normal(2)), 9)
    builder = Builder()
    with pytest.raises(gvo.Error, match="number of axes .* 'x' is only known"):
        saved(builder.finish({"y": -builder.input("x", Spec(None))}))
    for opset in (6, 99, "17", 17.0):
        with pytest.raises(gvo.Error, match="opset must be a whole number"):
            saved(gvo.trace(lambda x: -x, normal(2)), opset)


def test_tensorflow_state_is_not_frozen_silently():
    path = next(shared_data("grappler").glob("read_then_assign*.pbtxt"))
    with pytest.raises(gvo.Error, match="variable"):
        saved(gvo.load(path, outputs=["out"]))


def test_metadata_is_kept():
    model = parse("g (float[N, 2] x) => (float[rows, 2] y) { a = Identity(x)  y = Relu(a) }", 13)
    model.producer_name, model.doc_string, model.model_version = "maker", "About it", 3
    model.graph.doc_string, model.graph.input[0].doc_string = "The graph", "The input"
    helper.set_model_props(model, {"labels": "cat, dog"})
    result = saved(gvo.optimize(gvo.load(model)).graph)
    assert ops_in(result) == ["Relu"]
    for each in (model, result):
        each.graph.ClearField("node")
    assert result == model


def test_a_large_fill_stays_compact():
    model = saved(gvo.trace(lambda x: x + np.full((1000, 1000), 2, "float32"), normal(1)))
    assert model.ByteSize() < 1000
    assert_close(run_in_runtime(model, {"x": normal(1)})[0], np.full((1000, 1000), normal(1) + 2))


@pytest.fixture
def weighty():
    w, v = normal(30, 40), normal(40, 50)
    return gvo.trace(lambda x: np.tanh(x @ w) @ v + 1, normal(2, 30))


def test_the_streamed_file_is_the_model(weighty, tmp_path):
    assert onnx.load(saving.save_model(weighty, tmp_path / "m.onnx", None)) == formats.to_onnx(
        weighty
    )


def test_weights_too_large_for_one_file_never_replace_other_weights(weighty, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "LARGEST_FILE", 2000)
    (tmp_path / "m.onnx.data").write_bytes(b"another model's")
    path, x = saving.save_model(weighty, tmp_path / "m.onnx", None), normal(2, 30)
    onnx.checker.check_model(path, full_check=True)
    assert path.stat().st_size < 2000
    assert (tmp_path / "m.onnx.data").read_bytes() == b"another model's"
    for result in (run_in_runtime(path, {"x": x})[0], gvo.compile(gvo.load(path), "eager")(x)):
        assert_close(result, gvo.compile(weighty, "eager")(x))


def test_a_failed_save_leaves_the_old_file(weighty, tmp_path, monkeypatch):
    def fail(array):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.onnx").write_bytes(b"old")
    monkeypatch.setattr(saving, "_contents", fail)
    with pytest.raises(gvo.Error, match="No space left"):
        saving.save_model(weighty, tmp_path / "m.onnx", None)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64", "bool"])
def test_sorting_is_stable_and_puts_nan_last(dtype):
    x = np.array([[3, -1, 0, 3, 7, -1], [0, 5, 5, -2, 0, 1]]).astype(dtype)
    if x.dtype.kind == "f":
        x[0, :3], x[1, 3:] = [np.nan, np.inf, -0.0], [np.nan, -np.inf, np.nan]

    def function(x):
        return np.sort(x), np.argsort(x, kind="stable"), np.argsort(x, 0, kind="stable")

    model = saved(gvo.trace(function, gvo.Spec(("rows", "columns"), dtype)))
    for actual, expected in zip(run_in_runtime(model, {"x": x}), function(x), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
