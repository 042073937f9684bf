"""ONNX's Attention and RotaryEmbedding, read and written, against ONNX Runtime and the spec."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphviz_opt as gvo
from graphviz_opt import nn
from tests.formats.onnx_models import check_against_runtime, ops_in, parse, run_in_runtime, saved
from tests.support import assert_close, normal, ops_of

LOWEST = np.finfo("float32").min
Q, K, V = normal(2, 4, 3, 8), normal(2, 4, 5, 8), normal(2, 4, 5, 6)
SEEN = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)  # with an empty row
CAUSAL = np.tri(3, 5, dtype=bool)


def check_saved(function, *arrays, specs=None):
    """The ONNX ops that stand for ours in opset 23. Each opset must give NumPy's results."""
    graph = gvo.optimize(gvo.trace(function, *specs or arrays)).graph
    assert {"Attention", "RotaryEmbedding"} & set(ops_of(graph))
    feeds = {node.name: array for node, array in zip(graph.inputs, arrays, strict=True)}
    old, model = saved(graph, 20), saved(graph, 23)
    with np.errstate(all="ignore"):
        expected = function(*arrays)
        assert_close(ReferenceEvaluator(model).run(None, feeds)[0], expected)
    for version in (old, model):
        assert_close(run_in_runtime(version, feeds)[0], expected)
    return model


def attend(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def additive(mask, filler):
    return np.where(mask, np.float32(0), np.float32(filler))


STANDARD = {
    "padding": lambda s, m: s + additive(m[0], LOWEST),
    "lowest": lambda s, m: np.where(m, s / 3, LOWEST),
    "no empty row": lambda s, m: np.where(np.eye(3, 5) > 0, -1e9, s * -2) + normal(4, 3, 5),
    "a scale for each head": lambda s, m: s * normal(4, 1, 1),
}
SPELT_OUT = {
    "may be NaN": lambda s, m: np.where(m, s, -np.inf),
    "is NaN": lambda s, m: s + additive(SEEN, -np.inf),
    "does not hide": lambda s, m: np.where(CAUSAL, s, -2),
    "does not absorb": lambda s, m: np.where(m, s * 100, -1e9),
    "a scale for each key": lambda s, m: s * normal(5),
    "a scaled mask": lambda s, m: (s + normal(3, 5)) / 2,
    "a wider mask": lambda s, m: s + normal(3, 1, 1, 3, 5),
}


@pytest.mark.parametrize("name", STANDARD | SPELT_OUT)
def test_attention_is_standard_only_where_that_is_the_same(name):
    adjust = (STANDARD | SPELT_OUT)[name]
    model = check_saved(lambda q, k, v, m: attend(adjust(q @ k.mT, m), v), Q, K, V, SEEN)
    assert ("Attention" in ops_in(model)) == (name in STANDARD)


@pytest.mark.parametrize(
    ("adjust", "index"),
    [
        (lambda s: np.where(CAUSAL, s, -np.inf), ()),
        (lambda s: np.where(~CAUSAL, -1e9, s), 0),
        (lambda s: s + additive(CAUSAL, -1e10), (0, 0)),
    ],
)
def test_a_scale_and_a_causal_mask_become_attributes(adjust, index):
    arrays = Q[index], K[index], V[index]
    model = check_saved(lambda q, k, v: attend(adjust(q @ k.mT / 4), v), *arrays)
    (node,) = (node for node in model.graph.node if "queeze" not in node.op_type)
    assert {a.name: a.f or a.i for a in node.attribute} == {"is_causal": 1, "scale": 0.25}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mask", [None, SEEN, SEEN[:1], additive(SEEN, -np.inf)])
def test_grouped_heads_of_any_length(mask, dtype):
    def function(q, k, v, *mask):
        return nn.attention(q, k, v, *mask, is_causal=not mask)

    arrays = [x.astype(dtype) for x in (Q, K[:, :2], V[:, :2])] + ([] if mask is None else [mask])
    shapes = [("b", 4, "m", 8), ("b", 2, "n", 8), ("b", 2, "n", 6)]
    shapes += [("m" if len(x) > 1 else 1, "n") for x in arrays[3:]]
    specs = [gvo.Spec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
    assert "Softmax" not in ops_in(check_saved(function, *arrays, specs=specs))


def test_keys_that_a_batch_shares_are_spelt_out():
    assert "Softmax" in ops_in(check_saved(nn.attention, Q, K[:1], V[:1]))


def rotated(x, cos, sin):
    return x * cos + np.concatenate([-x[..., 4:], x[..., :4]], -1) * sin


def doubled(angles):
    return np.concatenate([angles, angles], -1)


@pytest.mark.parametrize(
    ("angles", "is_standard"),
    [
        (doubled, True),
        (lambda a: doubled(normal(4, 1, 4)), True),  # the heads come after the positions
        (lambda a: doubled(normal(9, 4))[np.abs(a[:, 0] * 2).astype(int)], True),
        (lambda a: np.concatenate([a, -a], -1), False),
        (lambda a: normal(3, 8), False),
        (lambda a: doubled(normal(4, 3, 4)), False),
    ],
)
def test_rotary_embedding_is_standard_if_both_halves_have_one_angle(angles, is_standard):
    def function(x, a):
        return rotated(x, np.cos(angles(a)), np.sin(angles(a)))

    specs = gvo.Spec(("batch", 4, 3, 8)), gvo.Spec((3, 4))
    model = check_saved(function, Q, normal(3, 4), specs=specs)
    assert ("RotaryEmbedding" in ops_in(model)) == is_standard


def test_a_decoder_layer_as_pytorch_exports_it_in_opset_20():
    text = """g (float[1, 4, n, 8] q, float[1, 4, n, 8] k, float[1, n, 4] a, bool[1, 1, n, n] m)
        => (float[1, 4, n, 8] y) {
        both = Concat<axis = -1>(a, a)
        c = Cos(both)  cos = Unsqueeze(c, one)  s = Sin(both)  sin = Unsqueeze(s, one)
        low, high = Split<axis = -1, num_outputs = 2>(q)
        minus = Neg(high)  turned = Concat<axis = -1>(minus, low)
        left = Mul(q, cos)  right = Mul(turned, sin)  r = Add(left, right)
        flat = Reshape(k, joined)  t = Transpose<perm = [0, 2, 1]>(flat)  keys = Reshape(t, split)
        rs = Mul(r, root)  ks = Mul(keys, root)  scores = MatMul(rs, ks)
        bias = Where(m, zero, lowest)  masked = Add(scores, bias)  p = Softmax<axis = -1>(masked)
        nan = IsNaN(p)  weights = Where(nan, zero, p)  y = MatMul(weights, k)
    }"""
    numbers = {"one": [1], "joined": [4, -1, 8], "split": [1, 4, 8, -1]}
    numbers |= {"root": np.float32(0.6), "zero": np.float32(0), "lowest": LOWEST}
    model = parse(text, 20, 9, **{name: np.array(value) for name, value in numbers.items()})
    feeds = {"q": Q[:1], "k": Q[1:], "a": normal(1, 3, 4), "m": SEEN[None, None, :, :3]}
    graph = check_against_runtime(model, feeds, ["fused"], opsets=(None, 23))
    assert ops_in(saved(graph, 25)) == ["Cos", "Sin", "RotaryEmbedding", "Where", "Attention"]


@pytest.mark.parametrize(
    ("declared", "mask"),
    [("", None), (", bool[n, all] m", SEEN), (", float[b, 1, n, all] m", normal(2, 1, 3, 5))],
)
def test_reading_a_step_with_joined_heads_and_a_cache(declared, mask):
    text = f"""
    g (float[b, n, 32] q, float[b, n, 16] k, float[b, 2, p, 8] past, int64[b, n] at {declared})
        => (float[b, n, 32] y, float[b, 2, all, 8] keys, float[b, 2, all, 8] values) {{
        rq = RotaryEmbedding<num_heads = 4, interleaved = 1>(q, cos, sin, at)
        rk = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(k, narrow, narrow, at)
        y, keys, values = Attention<
            q_num_heads = 4, kv_num_heads = 2, is_causal = 1, softcap = 2.0
        >(rq, rk, k, {"m" if declared else '""'}, past, past)
    }}"""
    tables = {"cos": normal(9, 4), "sin": normal(9, 4, seed=1), "narrow": normal(9, 2)}
    feeds = {"q": normal(2, 3, 32), "k": normal(2, 3, 16), "past": normal(2, 2, 2, 8)}
    feeds |= {"at": np.array([[2, 3, 4], [8, 0, 1]])} | ({"m": mask} if declared else {})
    graph = check_against_runtime(parse(text, 24, 11, **tables), feeds, opsets=(None, 20, 25))
    written = ops_in(saved(graph, 25))
    assert (written.count("Attention"), written.count("RotaryEmbedding")) == (1, 2)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Attention(x, x, x)", "room for 0 heads"),
        ("Attention<q_num_heads = 3, kv_num_heads = 2>(x, x, x)", "cannot share 2 heads"),
        ("RotaryEmbedding<num_heads = 2>(x, x, x)", "does not have 6 angles"),
        ("RotaryEmbedding<num_heads = 8>(x, x, x)", "cannot be rotated in pairs"),
    ],
)
def test_nodes_that_make_no_sense(node, message):
    with pytest.raises(gvo.Error, match=message):
        gvo.load(parse(f"g (float[1, 2, 24] x) => (float[1, 2, 24] y) {{ y = {node} }}", 23, 11))
