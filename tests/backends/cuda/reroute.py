"""A pytest plugin that sends other tests' fused programs to the GPU, or else to the emulated one.

python -m pytest -p tests.backends.cuda.reroute tests/ops tests/frontend
"""

import contextlib

import pytest

from graphviz_opt.run.executable import Executable
from graphviz_opt.targets import cuda
from tests.backends.cuda.emulator.install import emulated_gpu


def reroute(monkeypatch, modes=("fused",)):
    initialize = Executable.__init__

    def on_gpu(self, graph, outputs, effects, mode, device, *args, **kwargs):
        device = "cuda" if mode in modes else device
        initialize(self, graph, outputs, effects, mode, device, *args, **kwargs)

    monkeypatch.setattr(Executable, "__init__", on_gpu)


@pytest.fixture(autouse=True)
def _rerouted(monkeypatch):
    with emulated_gpu() if cuda.unavailable() else contextlib.nullcontext():
        reroute(monkeypatch)
        yield
