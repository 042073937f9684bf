"""What a model means once it is read, and that what we cannot run survives."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphviz_opt as gvo
from graphviz_opt.formats.onnx.read import control
from graphviz_opt.formats.onnx.read.table import ANY_OP, DEFINITIONS, READERS
from graphviz_opt.ir.verify import verify
from tests.formats.onnx_models import (
    check_against_runtime,
    ints,
    one_node,
    ops_in,
    parse,
    run_in_runtime,
    saved,
)
from tests.support import ROOT, assert_close, normal, ops_of

X = normal(2, 3, 4)


@pytest.mark.parametrize(
    ("op", "opset", "weights", "attrs"),
    [
        ("Softmax", 7, (), {}),
        ("LogSoftmax", 11, (), {"axis": 0}),
        ("Softmax", 13, (), {"axis": 0}),
        ("Clip", 7, (), {"min": -0.5, "max": 0.25}),
        ("Clip", 11, (np.float32(1), np.float32(-1)), {}),
        ("Clip", 13, (None, np.float32(0)), {}),
        ("Pad", 7, (), {"pads": [0, 1, 0, 0, -1, 2], "value": 3.0}),
        ("Slice", 9, (), {"starts": [1, -3], "ends": [9, -1], "axes": [1, 2]}),
        ("Slice", 13, (ints(-9), ints(-99), ints(1), ints(-1)), {}),
        ("Unsqueeze", 7, (), {"axes": [0, 4]}),
        ("ReduceL2", 11, (), {"axes": [-1], "keepdims": 0}),
        ("ReduceSum", 13, (ints(),), {"noop_with_empty_axes": 1}),
        ("ReduceSum", 13, (ints(),), {}),
        ("Reshape", 7, (ints(0, -1),), {}),
        ("Flatten", 13, (), {"axis": -1}),
        ("Pow", 13, (np.int64(2),), {}),
        ("PRelu", 9, (normal(3, 1),), {}),
        ("HardSwish", 14, (), {}),
        ("Dropout", 7, (), {"ratio": 0.5}),
    ],
)
def test_an_op_means_what_its_opset_says(op, opset, weights, attrs):
    model = one_node(op, X, *weights, opset=opset, **attrs)
    graph = check_against_runtime(model, {"x": X}, ["eager"], opsets=(None, 11, 18, 21))
    assert len(saved(graph).graph.node) == 1 or "Softmax" in op


def test_an_opset_before_7_is_brought_up_to_it():
    model = parse(
        "g (float[2, 3] x) => (float[2, 3] y) { y = Add<broadcast = 1>(x, b) }", 6, b=normal(3)
    )
    del model.opset_import[1]
    assert_close(gvo.compile(gvo.load(model), "eager")(normal(2, 3)), normal(2, 3) + normal(3))


def test_names_scopes_and_order():
    model = parse(
        "g (float[4] x) => (float[2] y) { y = Add(a, b)  a, b = Split(x)  dead = Neg(x) }"
    )
    model.graph.node[0].name, model.graph.node[1].name = "/block/head/Add", "split"
    before = model.SerializeToString()
    graph = gvo.load(model)
    assert [node.name for node in graph.nodes] == ["x", "split", "/block/head/Add", "dead"]
    assert graph["y"].origin[0].scope == ("block", "head")
    parts = gvo.compile(gvo.load(model, outputs=["split:1", "a"]), "eager").run({"x": normal(4)})
    np.testing.assert_array_equal([parts["a"], parts["split:1"]], normal(4).reshape(2, 2))
    assert model.SerializeToString() == before


def test_nodes_may_share_a_name_with_each_other_or_with_tensors():
    model = parse("g (float[4] x) => (float[4] y) { a = Neg(x)  b = Softsign(a)  y = Exp(b) }")
    for node, name in zip(model.graph.node, ["y", "x", "y"], strict=True):
        node.name = name
    graph, x = gvo.load(model), normal(4)
    verify(graph)
    for result in (gvo.compile(graph, "eager")(x), run_in_runtime(saved(graph), {"x": x})[0]):
        assert_close(result, np.exp(-x / (1 + abs(x))))


def test_an_initializer_that_is_an_input_can_be_overridden():
    text = "g (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }"
    model, x = parse(text, w=np.ones(3, "float32")), normal(3)
    for feeds in ({"x": x}, {"x": x, "w": x}):
        check_against_runtime(model, feeds, ["eager"])
    old = gvo.load(parse(text, opset=8, ir_version=3, w=normal(3)))
    assert [node.name for node in old.inputs] == ["x"]


def test_a_sparse_initializer():
    model = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, places = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(ints(1, 2)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, (2, 2)))
    check_against_runtime(model, {"x": normal(2, 2)}, ["eager"])


def test_local_functions_are_inlined():
    model = parse(
        """
        g (float[N] x) => (float[N] y) { t = custom.outer<k = 0.5>(x)  y = custom.inner(t, w) }
        <domain: "custom", opset_import: ["" : 17, "custom" : 1]>
        outer <k> (a) => (b) { w = Neg(a)  b = custom.inner<slope: float = @k>(w, a) }
        <domain: "custom", opset_import: ["" : 17]>
        inner <slope: float = 0.25> (a, c) => (b) {
            t = LeakyRelu<alpha: float = @slope>(a)  b = Sub(t, c) }
        """,
        w=normal(1),
    )
    graph = check_against_runtime(model, {"x": normal(9)})
    assert not saved(graph).functions
    assert ("t", "b") in {node.origin[0].scope for node in gvo.load(model).nodes}


def test_functions_inside_bodies_and_bodies_inside_functions():
    model = parse("""
        g (float[2] x, bool c) => (float[2] y) { t = custom.choose(c, x)  y = custom.choose(c, t) }
        <domain: "custom", opset_import: ["" : 17, "custom" : 1]>
        choose (c, a) => (b) {
            b = If(c) <then_branch = g () => (float[2] t) { t = custom.twice(a) },
                       else_branch = g () => (float[2] t) { t = Neg(a) }> }
        <domain: "custom", opset_import: ["" : 17]>
        twice (a) => (b) { b = Add(a, a) }""")
    result = saved(gvo.optimize(gvo.load(model)).graph)
    assert_close(run_in_runtime(result, {"x": normal(2), "c": np.array(True)})[0], normal(2) * 4)


@pytest.mark.parametrize("batch", [0, 1, 5])
def test_shapes_that_are_computed_at_run_time(batch):
    model = parse(
        """
        g (float[N, M, 3] x) => (float[?, 3] f, float[N, ?, 3] a, float[N, ?, 3] b) {
            f = Flatten<axis = 2>(x)
            a, b = Split<axis = 1, num_outputs = 2>(x)
        }""",
        opset=18,
    )
    graph = check_against_runtime(model, {"x": normal(batch, 5, 3)})
    assert graph.tensor("f").spec.shape == ("(M*N)", 3)


def test_sizes_without_a_real_name_need_not_agree():
    model = parse("g (float[N] a, float[N] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    for item in model.graph.input:
        item.type.tensor_type.shape.dim[0].dim_param = "?"
    check_against_runtime(model, {"a": normal(2), "b": normal(3)}, ["eager"])


CONTROL_FLOW = """
    g (float[N] x, bool c, int64 n) => (float[N] y, float[N] z) {
        one = Constant<value = float {1}>()
        same = Mul(x, one)
        e1 = Exp(x)
        e2 = Exp(x)
        y = If(c) <
            then_branch = t () => (float[N] u) { exp = Add(same, e2)  u = Neg(exp) },
            else_branch = e () => (float[N] v) {
                v = If(c) <then_branch = tt () => (float[N] p) { p = Abs(e1) },
                           else_branch = ee () => (float[N] q) { s = ReduceSum(e2)  q = Mul(s, w) }>
            }>
        looped = Loop(n, "", y) <body = b (int64 i, bool go, float[N] v) => (bool on, float[N] r) {
            on = Identity(go)  r = Add(v, same) }>
        z = Mul(looped, one)
    }"""
_THROUGH = "{1} = SequenceConstruct({0})  {1}_ = ConcatFromSequence<axis = 0>({1})  "
WITH_SEQUENCES = CONTROL_FLOW.replace("u = Neg(exp)", _THROUGH.format("exp", "a") + "u = Neg(a_)")
WITH_SEQUENCES = WITH_SEQUENCES.replace("r = Add(v,", _THROUGH.format("v", "b") + "r = Add(b_,")


@pytest.mark.parametrize("opset", [None, 21])
@pytest.mark.parametrize("condition", [True, False])
@pytest.mark.parametrize("text", [CONTROL_FLOW, WITH_SEQUENCES], ids=["regions", "opaque"])
def test_bodies_keep_what_they_capture(opset, condition, text):
    model = parse(text, w=normal(3))
    feeds = {"x": normal(3, seed=1), "c": np.array(condition), "n": np.array(2)}
    graph = check_against_runtime(model, feeds, modes=(), opsets=[opset])
    assert ops_of(graph).count("Exp") == 1
    assert "Mul" not in ops_of(graph)


def test_running_lists_every_unknown_op_at_once():
    graph = gvo.load(parse(WITH_SEQUENCES, w=normal(3)))
    feeds = {"x": normal(3), "c": np.array(True), "n": np.array(2)}
    with pytest.raises(gvo.Error, match=r"If \(y\) and Loop \(looped\)"):
        gvo.compile(graph).run(feeds)
    assert_close(gvo.compile(graph, "eager").run(feeds, ["e1"])["e1"], np.exp(normal(3)))


def test_a_custom_op_is_written_back_unchanged_and_never_merged():
    model = parse(
        """g (float[2] x) => (float[2] y) {
        a = custom.Noise<level = 0.5, tags = ["a", "b"]>(x, "", w)
        b = custom.Noise<level = 0.5, tags = ["a", "b"]>(x, "", w)
        s = Add(a, b)  r = Relu(s)  y = Softmax(r) }""",
        w=normal(2),
    )
    graph = gvo.optimize(gvo.load(model), "aggressive").graph
    assert [node.attrs["label"] for node in graph.nodes if node.op == "Opaque"] == ["Noise"] * 2
    assert saved(graph).graph.node[:2] == model.graph.node[:2]
    assert ops_in(saved(graph)) == ops_in(model)


def test_a_quantized_model_keeps_its_types_and_results():
    model = parse(
        """g (float[N, 4] x) => (float[N, 3] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        p = MatMulInteger(q, w, zero)
        f = Cast<to = 1>(p)
        y = Mul(f, scale) }""",
        w=(normal(4, 3) * 20).astype("int8"),
    )
    graph = check_against_runtime(model, {"x": normal(2, 4)}, modes=())
    assert str(graph.tensor("p").spec) == "int32[N, 3]"


def test_types_that_we_lack_pass_through():
    model = parse("""
        g (float[2] x, string[2] words) => (float[2] y, string[2] same, seq(float[2]) s) {
        narrow = Cast<to = 16>(x)
        both = Concat<axis = 0>(narrow, w)
        wide = Cast<to = 1>(both)
        y, rest = Split(wide)
        same = Identity(words)
        s = SequenceConstruct(y, rest) }""")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.BFLOAT16, (2,), [1, 2]))
    feeds = {"x": np.float32([1.001, 3.003]), "words": np.array(["a", "b"], object)}
    graph = gvo.optimize(gvo.load(model), "aggressive").graph
    np.testing.assert_equal(run_in_runtime(saved(graph), feeds), run_in_runtime(model, feeds))
    assert graph["same"].attrs["type"] == "string"


def test_an_op_that_an_opset_lacks_cannot_be_moved_there():
    graph = gvo.load(parse("g (float[2, 2] x) => (float y) { y = Det(x) }"))
    with pytest.raises(gvo.Error, match="Det 'y' cannot be moved from opset 17 to 9"):
        saved(graph, 9)


def test_the_manual_lists_the_ops_that_are_read():
    section = (ROOT / "docs/formats.md").read_text().partition("### Ops that run")[2]
    rows = section.split("\n\n")[1].splitlines()[2:]
    listed = {op for row in rows for op in row.split("|")[2].split()}
    assert listed == (READERS | DEFINITIONS | control.READERS).keys() - {ANY_OP}
