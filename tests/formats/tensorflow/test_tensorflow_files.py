"""Recognising files, naming their nodes, and refusing bad ones."""

import codecs
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphviz_opt as gvo
from graphviz_opt.formats import importing
from graphviz_opt.formats.tensorflow import load_graphdef, load_saved_model
from graphviz_opt.formats.tensorflow.parsing import kind_of
from tests.formats.tensorflow.graphdefs import GraphDef, calling, floats, type_number
from tests.support import assert_same_bits, ops_of


def small_graph():
    g = GraphDef()
    g.node("layer/y", "Mul", g.placeholder("x"), g.constant("layer/w", floats(2, 3)))
    return g


ENCODINGS = {
    "binary": lambda message: message.SerializeToString(),
    "text": lambda message: str(message).encode(),
    "comment": lambda message: f"\n# é\n\n{message}".encode(),
    "bom and crlf": lambda message: codecs.BOM_UTF8 + str(message).replace("\n", "\r\n").encode(),
    "utf-16": lambda message: str(message).encode("utf-16"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_format_is_recognised_from_the_content(encoding, tmp_path):
    path = tmp_path / "MODEL.ONNX"
    path.write_bytes(ENCODINGS[encoding](small_graph().message))
    assert gvo.compile(gvo.load(path), "eager")(floats(1, 2)).tolist() == [2, 6]


def test_other_files_are_not_claimed():
    model = onnx.helper.make_model(onnx.helper.make_graph([], "node", [], []), producer_name="x")
    others = [model.SerializeToString(), str(model).encode(), b"", b"PK\x03\x04", b"\n\n\n\nnotes"]
    others += [b"version https://git-lfs.github.com/spec/v1\n", b"\n\n\nSome notes\n"]
    assert [data for data in others if kind_of(data)] == []


def test_without_tensorboard_the_error_says_what_to_install():
    script = (
        "import sys; sys.modules['tensorboard'] = None\n"
        "from graphviz_opt.formats import tensorflow as tf\n"
        "assert tf.kind_of(b'node {}')\n"
        "tf.load_graphdef(b'node {}')"
    )
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "errors.Error" in stderr and "pip install 'graphviz_opt[tensorflow]'" in stderr


def test_results_carry_the_files_names_and_helpers_get_others():
    g = small_graph()
    g.node("d", "SquaredDifference", "x", "layer/y")
    g.node("d/Sub", "Unpack", "d", num=2)
    g.node("Neg", "Neg", g.node("Abs", "Neg", "x"))
    g.placeholder("unused")
    graph = g.load()
    names = [node.name for node in graph.nodes if node.inputs]
    assert names == ["layer/y", "d/Sub_1", "d", "d/Sub", "d/Sub:1", "Abs", "Neg"]
    assert [output.name for output in graph.outputs] == ["d/Sub", "d/Sub:1", "Neg"]
    assert [(o.name, o.op) for o in graph["d/Sub_1"].origin] == [("d", "SquaredDifference")]
    assert graph["layer/y"].origin[0].scope == ("layer",)


def test_computed_axes_and_shapes_are_followed():
    g = GraphDef()
    x, one = g.placeholder("x", (-1, 3, 4)), g.constant("one", np.int32(1))
    g.node("sum", "Sum", x, g.node("axes", "Range", one, g.node("rank", "Rank", x), one))
    g.node("sizes", "Unpack", g.node("shape", "Shape", x), num=3)
    g.node("new", "Pack", "sizes", g.node("area", "Mul", "sizes:1", "sizes:2"))
    g.node("flat", "Reshape", x, "new")
    graph = g.load()
    batch = graph.tensor("x").spec.shape[0]
    assert graph["sum"].attrs["axes"] == (1, 2)
    assert graph.tensor("flat").spec.shape == (batch, 12)


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, ())])
def test_old_files_wrote_an_unknown_shape_like_a_scalar(producer, shape):
    g = GraphDef(producer)
    g.placeholder("x", ())
    assert g.load().tensor("x").spec.shape == shape


def with_constant(dtype, shape, **fields):
    g = GraphDef()
    dims = {"dim": [{"size": size} for size in shape]}
    g.node(
        "c",
        "Const",
        value={"tensor": {"dtype": type_number(dtype), "tensor_shape": dims, **fields}},
    )
    return g


@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        ("float32", {}, [0, 0, 0]),
        ("float32", {"float_val": [-0.0]}, [-0.0] * 3),
        ("float16", {"half_val": [0x3C00, 0xC000]}, [1, -2, -2]),
        ("int8", {"int_val": [-128, 0, 127]}, [-128, 0, 127]),
        ("uint64", {"uint64_val": [1, 2**64 - 1]}, [1, 2**64 - 1, 2**64 - 1]),
        ("bool", {"bool_val": [False, True]}, [False, True, True]),
    ],
)
def test_a_constants_last_element_repeats(dtype, fields, expected):
    value = with_constant(dtype, [3], **fields).load()["c"].attrs["value"]
    assert_same_bits(value, np.array(expected, dtype))


@pytest.mark.parametrize(
    ("shape", "fields", "message"),
    [
        ([2**40, 2**40], {"float_val": [1, 2]}, "limit"),
        ([2**40, 2**40, 0], {}, "limit"),
        ([1] * 100, {}, "100 axes"),
        ([-1], {}, "no definite shape"),
        ([2], {"tensor_content": b"12345"}, "5 bytes"),
        ([2], {"float_val": [1, 2, 3]}, "3 elements"),
    ],
)
def test_bad_constants(shape, fields, message):
    with pytest.raises(gvo.Error, match=message):
        with_constant("float32", shape, **fields).load()


@pytest.mark.parametrize(
    ("name", "op", "inputs", "attrs", "message"),
    [
        ("a", "Neg", ["missing"], {}, "dangling input.*'missing'"),
        ("a", "Neg", ["x", "^missing"], {}, "dangling input.*'missing'"),
        ("a", "Neg", ["x:1"], {}, "no tensor 'x:1'"),
        ("a", "Neg", ["x:99999999999"], {}, "names no output"),
        ("a", "Neg", ["a"], {}, "cycle through 'a'"),
        ("a", "Neg", ["x", "^a"], {}, "cycle"),
        ("x", "NoOp", [], {}, "Two nodes are named 'x'"),
        ("a", "", [], {}, "no op"),
        ("a", "Add", ["x"], {}, "'a'.*does not take 1 inputs"),
        ("a", "MatMul", ["x", "x"], {}, "'a'.*two matrices"),
        ("a", "Reshape", ["x", "x"], {}, "must hold integers"),
        ("a", "Cast", ["x"], {}, "'DstT' is missing"),
        ("a", "Pack", ["x"], {"axis": "last"}, "'axis'.*wrong kind"),
        ("a", "Unpack", ["x"], {"num": 2**40}, "outputs"),
        ("a", "Unpack", ["x"], {"num": 3}, "2 elements, not 3"),
        ("a", "VariableV2", [], {"dtype": np.float32, "shape": (2**30, 2**30)}, "limit"),
    ],
)
def test_bad_nodes(name, op, inputs, attrs, message):
    g = small_graph()
    g.node(name, op, *inputs, **attrs)
    with pytest.raises(gvo.Error, match=message):
        g.load()


def test_a_permutation_is_checked_although_the_rank_is_unknown():
    g = GraphDef()
    g.node("t", "Transpose", g.placeholder("x", None), g.constant("perm", [1, 1]))
    with pytest.raises(gvo.Error, match="'t'.*repeat an axis"):
        g.load()


def test_an_unknown_output_suggests_the_nearest():
    with pytest.raises(gvo.Error, match="Did you mean 'layer/y'"):
        small_graph().load(["layer/yy"])


@pytest.mark.parametrize("encoding", ["binary", "text"])
def test_a_truncated_file(encoding):
    with pytest.raises(gvo.Error, match="truncated"):
        load_graphdef(ENCODINGS[encoding](small_graph().message)[:-2])


def test_deeply_nested_text():
    with pytest.raises(gvo.Error, match="nested|damaged"):
        load_graphdef(b"node {" + b'attr { key: "f" value { func {' * 5000)


def test_folders_that_hold_no_saved_model(tmp_path):
    with pytest.raises(gvo.Error, match="no saved_model.pb"):
        load_saved_model(tmp_path)
    for content, message in [(b"", "no graph"), (b"version https://git-lfs.", "Git LFS")]:
        (tmp_path / "saved_model.pb").write_bytes(content)
        with pytest.raises(gvo.Error, match=message):
            load_saved_model(tmp_path)


def test_a_function_that_calls_itself():
    g = small_graph()
    g.function("f", ["x"], {"y": "again:y:0"}, [("again", "f", ["x"], {})])
    g.node("call", "PartitionedCall", "x", **calling("f"))
    with pytest.raises(gvo.Error, match=f"nested beyond the limit of {importing.MOST_NESTING}"):
        g.load()


def test_calls_that_multiply_are_counted_before_they_are_inlined():
    g = small_graph()
    for level in range(12):
        calls = [(f"c{i}", f"f{level + 1}", ["x"], {}) for i in range(10)]
        g.function(f"f{level}", ["x"], {"y": "x"}, calls)
    g.node("call", "f0", "x")
    with pytest.raises(gvo.Error, match="nodes"):
        g.load()


def test_a_long_chain_listed_backwards():
    g = GraphDef()
    for index in range(3000):
        g.node(f"n{index}", "Neg", f"n{index + 1}")
    g.placeholder("n3000")
    assert ops_of(g.load()) == ["Neg"] * 3000
