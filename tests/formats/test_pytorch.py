"""PyTorch's modules and programs, against PyTorch itself."""

import copy
import importlib
import subprocess
import sys
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from onnxruntime import InferenceSession

import graphviz_opt as gvo
from tests.support import MODES, ROOT, assert_close, normal, require

pytestmark = pytest.mark.slow


def installed(name):
    require(find_spec(name), f"{name} is not installed")
    return importlib.import_module(name)


@pytest.fixture(scope="module")
def torch():
    installed("onnxscript")
    installed("torch").manual_seed(0)
    return installed("torch")


@pytest.fixture(scope="module")
def module_of(torch):
    def module_of(forward, **parts):
        module = type("Net", (torch.nn.Module,), {"forward": forward})()
        for name, part in parts.items():
            setattr(module, name, part)
        return module.eval()

    return module_of


@dataclass
class Answer:
    scores: object
    extras: dict


@pytest.fixture(scope="module")
def net(torch, module_of):
    """A module in training mode that keeps notes, with its graph and what it was before."""

    nn = torch.nn

    def forward(self, x):
        return self.drop(self.norm(self.up_proj(x))).relu()

    layer = module_of(forward, up_proj=nn.Linear(4, 6), norm=nn.BatchNorm1d(6), drop=nn.Dropout())

    def forward(self, x, scale=1.0, *, shifts):
        self.calls.append("called")
        y = self.layers[0](x) * scale + shifts["a"] - shifts["b"]
        return Answer(y, {"same": y, "given": x, "nothing": None, "count": 3})

    module = module_of(forward, layers=nn.ModuleList([layer]), calls=[], lock=threading.Lock())
    state, shift = copy.deepcopy(module.train().state_dict()), torch.ones(6)
    with pytest.warns(UserWarning, match="Net is in training mode"):
        graph = gvo.trace(module, gvo.Spec(("batch", 4)), 0.5, shifts={"a": shift, "b": shift})
    modes = [part.training for part in module.modules()]
    after = SimpleNamespace(calls=[*module.calls], modes=modes)
    return SimpleNamespace(module=module.eval(), graph=graph, state=state, after=after)


def test_the_module_is_left_unchanged(net, torch):
    assert net.after.calls == [] and all(net.after.modes)
    torch.testing.assert_close(net.module.state_dict(), net.state, rtol=0, atol=0)


@pytest.mark.parametrize("mode", MODES)
def test_a_program_is_called_as_the_module_is(net, torch, mode):
    program = gvo.compile(gvo.optimize(net.graph).graph, mode)
    shifts = {"b": torch.randn(6), "a": torch.randn(6, requires_grad=True)}
    for batch in (1, 5, 5, 5):
        x = torch.randn(batch, 4)
        expected = net.module(x, 0.5, shifts=shifts).scores.detach()
        for given in (x, x.numpy()):
            answer = program(given, 0.5, shifts=shifts)
            assert_close(answer.scores, expected)
            assert_close(answer.extras.pop("same"), expected)
            assert_close(answer.extras.pop("given"), x)
            assert answer.extras == {"nothing": None, "count": 3}
    with pytest.raises(gvo.Error, match="scale was 0.5 when traced"):
        program(x, 2.0, shifts=shifts)


def test_nodes_name_their_modules_and_the_users_lines(net):
    (origin,) = net.graph["layers.0.up_proj"].origin
    assert origin.scope == ("layers.0", "up_proj")
    file, line = origin.place.split(":")
    assert file == Path(__file__).name and "self.up_proj(x)" in origin.code
    assert Path(__file__).read_text().splitlines()[int(line) - 1].strip() == origin.code
    assert "layers.0.up_proj.weight" in net.graph


def test_the_saved_file_has_the_users_names_and_no_folders(net, torch, tmp_path):
    gvo.save(gvo.optimize(net.graph).graph, path := tmp_path / "net.onnx")
    session = InferenceSession(path)
    assert [item.shape for item in session.get_outputs()][0] == ["batch", 6]
    x, a, b = normal(3, 4), normal(6), normal(6, seed=1)
    (scores,) = session.run(["scores"], {"x": x, "shifts.a": a, "shifts.b": b})
    shifts = {"a": torch.tensor(a), "b": torch.tensor(b)}
    assert_close(scores, net.module(torch.tensor(x), 0.5, shifts=shifts).scores.detach())
    for folder in (ROOT, sys.prefix):
        assert str(folder).encode() not in path.read_bytes()


def test_a_report_times_pytorch_and_names_no_folders(net, torch, tmp_path):
    shifts = {"a": torch.ones(6), "b": normal(6)}
    found = gvo.benchmark(net.module, normal(8, 4), shifts=shifts, parts="kernels")
    assert found.speed.peer.label == "PyTorch" and "PyTorch" in found.headline
    assert "layers.0.up_proj" in [kernel.label for kernel in found.kernels.kernels]
    page = gvo.report(net.graph, path=tmp_path / "r.html", timing=False).read_text()
    assert Path(__file__).name in page and str(ROOT) not in page and sys.prefix not in page


def test_programs_load_and_modules_diff(torch, module_of, tmp_path):
    module = module_of(lambda self, x, k: self.fc(x).tanh() * k, fc=torch.nn.Linear(4, 2))
    x = torch.randn(3, 4)
    exported = torch.export.export(module, (x, 2))
    converted = torch.onnx.export(exported, verbose=False)
    for program, peer in ((exported, "PyTorch"), (converted, "ONNX Runtime")):
        graph = gvo.load(program)
        assert_close(gvo.compile(graph)(x), module(x, 2).detach())
        assert gvo.benchmark(graph, x, parts="speed", budget=0.2).speed.peer.label == peer
    converted.save(path := tmp_path / "m.onnx")
    assert gvo.diff(path, module, (x, 2), timed=False).ok is True
    assert gvo.diff(module, path, {"x": x, "k": 3}, timed=False).ok is False
    with pytest.raises(gvo.Error, match="needs example inputs"):
        gvo.load(module)


def test_a_failed_export_names_the_line_and_the_cause(torch, module_of, capfd):
    def forward(self, x):
        return x if x.sum() > 0 else -x

    with pytest.raises(gvo.Error) as caught:
        gvo.trace(module_of(forward), torch.ones(3))
    first, place, cause = str(caught.value).splitlines()
    assert first == "PyTorch cannot export Net." and "torch.where" in cause
    assert place.startswith("At test_pytorch.py:") and place.endswith("x.sum() > 0 else -x")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("is_buffer", [True, False])
def test_state_is_refused_rather_than_dropped(torch, module_of, is_buffer):
    total = torch.nn.Buffer(torch.zeros(3)) if is_buffer else torch.zeros(3)
    module = module_of(lambda self, x: self.total.add_(1) * x, total=total)
    with pytest.raises(gvo.Error, match="total"):
        gvo.trace(module, torch.ones(3))
    assert not module.total.any()


def test_sizes_that_the_module_restricts_are_named(torch, module_of):
    with pytest.raises(gvo.Error, match="width.*cannot vary"):
        gvo.trace(torch.nn.Linear(64, 2).eval(), gvo.Spec((3, "width")))
    with pytest.warns(UserWarning, match="only where n is at least 11"):
        gvo.trace(module_of(lambda self, x: x * 2 if x.shape[0] > 10 else -x), gvo.Spec(("n",)))


def test_wrong_calls_are_explained(torch):
    layer = torch.nn.Linear(2, 2)
    with pytest.raises(gvo.Error, match=r"Linear.forward takes \(input\): missing"):
        gvo.explore(layer)
    with pytest.raises(gvo.Error, match="jit takes a NumPy function"):
        gvo.jit(layer)


def test_a_language_model_decodes_from_its_own_cache(torch):
    transformers = installed("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 50}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (1, 6))
    with torch.no_grad():
        expected, cache = model(ids), model(ids[:, :5]).past_key_values
    step = {"input_ids": ids[:, 5:], "past_key_values": cache}
    found = gvo.compile(gvo.optimize(gvo.trace(model, **step)).graph)(**step)
    assert type(found) is type(expected) and cache.get_seq_length() == 5
    assert_close(found.logits, expected.logits[:, 5:])
    assert_close(found.past_key_values.layers[0].keys, expected.past_key_values.layers[0].keys)


def test_pytorch_is_not_imported_unless_it_is_used(torch):
    script = (
        "import sys, graphviz_opt as gvo;"
        "gvo.benchmark('data/surprise.onnx', parts='speed', budget=0.1);"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
