"""Files that are not what they should be."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphviz_opt as gvo
from graphviz_opt.formats import importing
from tests.formats.onnx_models import parse
from tests.support import assert_close, normal

WEIGHTS = normal(40, 40)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


def linear():
    return parse("g (float[2, 40] x) => (float[2, 40] y) { y = MatMul(x, w) }", w=WEIGHTS)


def refused(source, message, **options):
    with pytest.raises(gvo.Error, match=message):
        gvo.load(source, **options)


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "m.pb", "m.txt", "modèle"])
def test_the_format_is_told_from_the_content(tmp_path, name):
    (tmp_path / name).write_bytes(linear().SerializeToString())
    x = normal(2, 40)
    assert_close(gvo.compile(gvo.load(str(tmp_path / name)), "eager")(x), x @ WEIGHTS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\r\n", "empty"),
        (LFS, "Git LFS pointer"),
        (pickle.dumps({"weight": [1.0]}, 2), "PyTorch checkpoint"),
        (b"\x10\0\0\0\0\0\0\0" + b'{"w": {}}', "safetensors"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"Dear diary", "not an ONNX model or a TensorFlow graph"),
        (linear().SerializeToString()[:3000], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    refused(tmp_path / "m.onnx", message)


def test_a_zipped_checkpoint(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.onnx", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    refused(tmp_path / "m.onnx", "it is a PyTorch checkpoint")


def test_what_is_not_a_file(tmp_path):
    refused(tmp_path / "absent.onnx", "absent.onnx: the file does not exist")
    refused(tmp_path, "not a SavedModel")
    refused("a\0b", "Cannot load")
    refused(b"bytes", "not a bytes")
    refused(onnx.ModelProto(), "no graph")
    refused(linear(), "Did you mean 'y'", outputs=["yy"])
    refused(linear(), "one or more tensor names", outputs=[])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, b)  b = Relu(a)  y = Neg(b)", "cycle through 'a' and 'b'"),
        ("y = Add(x, y)", "cycle through 'y'"),
        ("y = Add(x, ghost)", "dangling input: nothing makes 'ghost'"),
        ("z = Relu(x)", "output 'y' is dangling"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("y = Add(x)", "Add 'y': it is not valid in opset 17"),
        ('y = Softmax<axis = "last">(x)', "not valid in opset 17"),
        ("y = Softmax<axis = 3>(x)", "Softmax 'y': axis 3 is out of range"),
        ("s = Constant<value_ints = [5]>()  y = Reshape(x, s)", "cannot reshape"),
        ("s = Constant<value_ints = [1000000, 1000000, 2]>()  y = Expand(x, s)", "too large"),
    ],
)
def test_a_broken_graph(body, message):
    refused(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"), message)


@pytest.mark.parametrize(
    ("shape", "message"),
    [([2**20, 2**20], "too large"), ([-1, 40], "negative"), ([41, 40], "does not fit")],
)
def test_a_weight_that_is_not_as_declared(shape, message):
    model = linear()
    model.graph.initializer[0].dims[:] = shape
    refused(model, message)


def test_the_node_limit(monkeypatch):
    monkeypatch.setattr(importing, "MOST_NODES", 1)
    refused(parse("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Neg(a) }"), "has 2 nodes")


def with_functions(bodies):
    header = '<domain: "custom", opset_import: ["" : 17, "custom" : 1]>'
    functions = " ".join(f"{header} f{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies))
    return parse(f"g (float[2] x) => (float[2] y) {{ y = custom.f0(x) }} {functions}")


def test_functions_are_measured_before_they_are_inlined():
    refused(with_functions(["b = custom.f1(a)", "b = custom.f0(a)"]), "cycle of calls")
    doubling = [f"c = custom.f{i}(a)  b = custom.f{i}(c)" for i in range(1, 23)]
    refused(with_functions([*doubling, "b = Neg(a)"]), "4,194,304 nodes")
    chain = [f"b = custom.f{i}(a)" for i in range(1, 40)]
    refused(with_functions([*chain, "b = Neg(a)"]), "nested beyond")


@pytest.mark.parametrize("depth", [28, 60])
def test_the_nesting_limit(tmp_path, depth):
    model = linear()
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
        graph.name = "branch"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    refused(tmp_path / "m.onnx", "nested beyond")


@pytest.fixture
def external(tmp_path):
    """A model file whose weights are in `w.bin` beside it."""
    (tmp_path / "model").mkdir()
    onnx.save(linear(), tmp_path / "model/m.onnx", save_as_external_data=True, location="w.bin")
    return tmp_path / "model/m.onnx"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read(external):
    np.testing.assert_array_equal(gvo.load(external)["w"].attrs["value"], WEIGHTS)
    refused(onnx.load(external, load_external_data=False), "load the model from its path")


def test_external_data_in_a_download_cache(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    np.testing.assert_array_equal(
        gvo.load(tmp_path / "snapshot/m.onnx")["w"].attrs["value"], WEIGHTS
    )


def test_external_data_that_is_not_there(external):
    data = external.with_name("w.bin")
    data.write_bytes(bytes(100))
    refused(external, "truncated: it has 100 of 6,400 bytes")
    data.write_bytes(LFS)
    refused(external, "Git LFS pointer")
    data.unlink()
    refused(external, "'w.bin', is missing")


def test_external_data_outside_the_folder(external, tmp_path):
    outside = external.with_name("w.bin").rename(tmp_path / "w.bin")
    external.with_name("link.bin").symlink_to(outside)
    for location in ("../w.bin", str(outside), "link.bin", "deeper/../../w.bin"):
        relocate(external, location)
        refused(external, "outside the model's folder")


def varied_model():
    model = parse(
        """g (float[N, 2, 4, 4] x, bool c) => (float[N, 12] y, float[N, 2, 4, 4] z) {
            a = Conv<pads = [1, 1, 1, 1], group = 1>(x, w)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
            s = Constant<value = int64[2] {0, -1}>()
            r = Reshape(p, s)
            l, h = Split<axis = 1>(r)
            j = Concat<axis = -1>(h, l)
            m = ReduceMean<axes = [1]>(j)
            d = Sub(j, m)
            y = Softmax<axis = 1>(d)
            z = If(c) <then_branch = t () => (float[N, 2, 4, 4] u) { u = Neg(x) },
                       else_branch = e () => (float[N, 2, 4, 4] v) { v = Abs(x) }>
        }""",
    )
    model.graph.initializer.append(
        helper.make_tensor("w", TensorProto.FLOAT, (3, 2, 3, 3), [1] * 54)
    )
    return model


def test_a_damaged_file_opens_or_is_refused(tmp_path, rounds=400):
    """Whatever opens can also be optimized and saved, or says why not. Nothing else is raised."""
    intact, random, opened = varied_model().SerializeToString(), np.random.default_rng(0), 0
    for _ in range(rounds):
        data = bytearray(intact)
        for place in random.integers(len(data), size=random.integers(1, 3)):
            data[place] = random.choice([random.integers(256), data[place] ^ 1, random.integers(8)])
        (tmp_path / "m.onnx").write_bytes(data)
        try:
            graph = gvo.optimize(gvo.load(tmp_path / "m.onnx")).graph
            opened += 1
            gvo.save(graph, tmp_path / "out.onnx")
        except gvo.Error:
            pass
    assert 0 < opened < rounds


def test_every_truncation_is_refused(tmp_path):
    model = varied_model()
    del model.opset_import[1]  # the last field, which the model is whole without
    intact = model.SerializeToString()
    for length in range(len(intact)):
        (tmp_path / "m.onnx").write_bytes(intact[:length])
        refused(tmp_path / "m.onnx", "empty|truncated")
