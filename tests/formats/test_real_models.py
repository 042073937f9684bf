import numpy as np
import pytest

import graphviz_opt as gvo
from tests.formats.onnx_models import ops_in, run_in_runtime, saved
from tests.support import minilm_path, shared_data

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("exporter", ["dynamo", "dynamo_unopt", "legacy17"])
def test_gpt2_matches_pytorch(exporter):
    folder = shared_data("onnx")
    recorded = np.load(folder / "gpt2_block_io.npz")
    graph = gvo.optimize(gvo.load(folder / f"gpt2_block_{exporter}.onnx")).graph
    feeds = {graph.inputs[0].name: recorded["ids"]}
    for logits in (gvo.compile(graph)(**feeds), run_in_runtime(saved(graph), feeds)[0]):
        np.testing.assert_allclose(logits, recorded["logits"], atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def minilm():
    return gvo.optimize(gvo.load(minilm_path())).graph


def sentences(batch, length):
    tokens = np.random.default_rng(0).integers(0, 30000, (batch, length))
    mask = np.arange(length) <= np.arange(batch)[:, None] + length // 2
    return {"input_ids": tokens, "attention_mask": mask * 1, "token_type_ids": tokens % 2}


@pytest.mark.parametrize("size", [(1, 1), (3, 17)])
def test_minilm_matches_onnx_runtime(minilm, size):
    (expected,) = run_in_runtime(minilm_path(), sentences(*size))
    np.testing.assert_allclose(gvo.compile(minilm)(**sentences(*size)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("opset", "most"), [(None, 323), (20, 195)])
def test_minilm_is_saved_smaller(minilm, opset, most):
    model, feeds = saved(minilm, opset), sentences(2, 9)
    assert len(ops_in(model)) <= most
    assert model.opset_import[0].version == (opset or 11)
    results = [run_in_runtime(source, feeds)[0] for source in (model, minilm_path())]
    np.testing.assert_allclose(*results, atol=1e-4, rtol=0)
    again = gvo.optimize(gvo.load(model), passes=["layer_recognition"]).graph
    epsilons = [node.attrs["epsilon"] for node in again.nodes if node.op == "LayerNorm"]
    assert epsilons == [np.float32(1e-12)] * 13
