"""A model comes back with its notes, and with no more nodes or weights than it had."""

import numpy as np
import onnx
import pytest
from onnx import helper

import graphviz_opt as gvo
from graphviz_opt import ops
from graphviz_opt.formats.onnx.write.saving import save_model
from tests.formats.onnx_models import (
    check_against_runtime,
    ints,
    one_node,
    ops_in,
    parse,
    run_in_runtime,
    saved,
)
from tests.support import assert_close, normal, shared_data

X = normal(2, 3, 4)


@pytest.mark.parametrize("shape", [None, ("a", "b", "c")])
@pytest.mark.parametrize(
    ("op", "opset", "weights", "attrs"),
    [
        ("RMSNormalization", 23, [normal(4)], {}),
        ("RMSNormalization", 23, [normal(3, 4)], {"axis": 1, "epsilon": 0.1}),
        ("LayerNormalization", 17, [normal(4), normal(4)], {}),
        ("Selu", 17, [], {}),
        ("Celu", 17, [], {"alpha": 0.7}),
        ("Mish", 18, [], {}),
        ("Softsign", 17, [], {}),
        ("ThresholdedRelu", 17, [], {"alpha": 0.5}),
        ("Max", 17, [normal(4), normal(3, 4)], {}),
        ("Softmax", 11, [], {"axis": 1}),
        ("ReduceLogSumExp", 13, [], {"axes": [1], "keepdims": 0}),
        ("ReduceL1", 18, [ints(0, 2)], {}),
        ("CumSum", 14, [np.int64(1)], {"exclusive": 1, "reverse": 1}),
    ],
)
def test_one_node_stays_one_node(op, opset, weights, attrs, shape):
    model = one_node(op, X, *weights, opset=opset, shape=shape, **attrs)
    graph = check_against_runtime(model, {"x": X}, opsets=(None, 18))
    assert ops_in(saved(graph)) == [op]


def test_a_node_with_very_many_inputs():
    model = parse(f"g (float[2] x) => (float[2] y) {{ y = Mean({', '.join('x' * 1500)}) }}")
    assert ops_in(saved(gvo.load(model))) == ["Mean"]


def test_a_node_that_a_rule_has_changed_is_not_restored():
    @gvo.rule(ops.Softplus)
    def sharpen(node):
        return node.rewrite(ops.Relu(node.inputs[0]))

    graph = gvo.optimize(gvo.load(one_node("Mish", X)), rules=[sharpen]).graph
    assert_close(run_in_runtime(saved(graph), {"x": X})[0], X * np.tanh(np.maximum(X, 0)))


@pytest.mark.parametrize(
    "nodes",
    [
        "m = ReduceSumSquare<axes = [1]>(x)  r = Sqrt(m)  y = Div(x, r)",
        "y = Pow(x, three)",
        "i = Cast<to = 7>(x)  d = Div(i, i)  l = Less(i, d)  n = Not(l)  y = Cast<to = 1>(n)",
        "t = Transpose(x)  u = Unsqueeze<axes = [0]>(x)  v = Neg(u)  a = MatMul(u, t)"
        " b = MatMul(v, t)  c = Mul(a, b)  y = Squeeze<axes = [0]>(c)",
    ],
)
def test_rewrites_for_speed_add_no_nodes(nodes):
    model = parse(f"g (float[4, 4] x) => (float[4, 4] y) {{ {nodes} }}", 11, three=np.float32(3))
    graph = check_against_runtime(model, {"x": 1 + abs(normal(4, 4))})
    assert len(ops_in(saved(graph))) <= len(ops_in(model))


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose(w)  y = MatMul(e, t)",
        "same = Identity(w)  t = Transpose(same)  y = MatMul(e, t)",
        "t = Reshape(w, shape)  y = MatMul(e, t)",
        "t = Mul(w, half)  u = Transpose(t)  y = MatMul(e, u)",
        "f = Reshape(e, rows)  p = Gemm<transB = 1>(f, w)  s = Mul(p, half) y = Unsqueeze(s, axes)",
        "d = Cast<to = 11>(w)  t = Transpose(d)  f = Cast<to = 11>(e)  p = MatMul(f, t)"
        " y = Cast<to = 1>(p)",
    ],
)
def test_a_shared_weight_is_stored_once(nodes):
    constants = {"half": np.float32(0.5), "shape": ints(16, 50), "rows": ints(-1, 16)}
    text = f"g (int64[1, n] ids) => (float[1, n, 50] y) {{ e = Gather(w, ids)  {nodes} }}"
    model = parse(text, w=normal(50, 16), axes=ints(0), **constants)
    graph = check_against_runtime(model, {"ids": ints(3, 1, 49)[None]})
    assert saved(graph).ByteSize() < 1.5 * normal(50, 16).nbytes


def test_weights_are_folded_if_that_takes_no_more_room():
    model = parse(
        """g (float[2, 16] x) => (float[2, 25] y) {
        t = Transpose(w)  again = Transpose(w)
        a = Slice(t, zero, half, one)  b = Slice(again, half, all, one)
        p = MatMul(x, a)  q = MatMul(x, b)  y = Mul(p, q) }""",
        w=normal(50, 16),
        **{"zero": ints(0), "one": ints(1), "half": ints(25), "all": ints(50)},
    )
    graph = check_against_runtime(model, {"x": normal(2, 16)})
    assert ops_in(saved(graph)) == ["MatMul", "MatMul", "Mul"]


@pytest.mark.parametrize(
    "making", ["t = Cast<to = 1>(w)", "t = ConstantOfShape<value = float[1] {2}>(shape)"]
)
def test_compact_weights_stay_compact(making):
    text = f"g (float[2, 64] x) => (float[2, 64] y) {{ {making}  y = MatMul(x, t) }}"
    weights = (
        {"w": normal(64, 64, dtype="float16")} if "Cast" in making else {"shape": ints(64, 64)}
    )
    model = parse(text, **weights)
    graph = check_against_runtime(model, {"x": normal(2, 64)})
    assert saved(graph).ByteSize() < model.ByteSize() + 200


def annotate(item, text):
    item.doc_string = text
    item.metadata_props.add(key="owner", value=text)


def notes_of(item):
    return item.doc_string, {entry.key: entry.value for entry in item.metadata_props}


@pytest.mark.parametrize("opset", [None, 13])
def test_nodes_and_weights_keep_their_notes(opset, tmp_path):
    model = parse(
        """g (float[1, 2, 30] x) => (float[1, 2, 30] y) {
        p = MatMul(x, w)  q = Add(p, b)  r = Relu(q)  s = Softsign(r)  t = custom.f(s)  y = Exp(t) }
        <domain: "custom", opset_import: ["" : 17]> f (a) => (b) { b = Tanh(a) }""",
        ir_version=10,
        w=normal(30, 30),
        b=normal(30),
    )
    for node in model.graph.node:
        annotate(node, "Tanh" if node.domain else node.op_type)
    for weight in model.graph.initializer:
        annotate(weight, weight.name)
    graph = gvo.optimize(gvo.load(model)).graph
    result = onnx.load(save_model(graph, tmp_path / "m.onnx", opset))
    assert ops_in(result) == ["MatMul", "Add", "Relu", "Softsign", "Tanh", "Exp"]
    for item in (*result.graph.node, *result.graph.initializer):
        text = item.op_type if isinstance(item, onnx.NodeProto) else item.name
        assert notes_of(item) == (text, {"owner": text})


def test_module_scopes_survive_a_round_trip():
    model = one_node("Relu", X)
    scopes = {"pkg.torch.onnx.name_scopes": "['', 'block', 'block.act', 'relu']"}
    helper.set_metadata_props(model.graph.node[0], scopes)
    again = gvo.load(saved(gvo.optimize(gvo.load(model)).graph))
    assert again["y"].origin[0].scope == ("block", "act")


@pytest.mark.parametrize(
    "name", ["bert", "bert_fp16", "bert_int8_dynamic", "llama_kv", "llama_kv_opset23", "unet"]
)
def test_real_models_do_not_grow(name):
    path = shared_data("zoo") / f"{name}.onnx"
    model, result = onnx.load(path), saved(gvo.optimize(gvo.load(path)).graph)
    assert len(ops_in(result)) <= sum(op != "Constant" for op in ops_in(model))
    assert result.ByteSize() <= model.ByteSize()
    feeds = dict(np.load(path.with_suffix(".npz")))
    for pair in zip(run_in_runtime(result, feeds), run_in_runtime(model, feeds), strict=True):
        assert_close(*pair, scale=200 if "fp16" in name else 1)
