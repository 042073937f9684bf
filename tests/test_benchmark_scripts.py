"""The scripts run, check their outputs and write their figures. No time is asserted."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("script", "workload", "contestants"),
    [
        ("cpu.py", "chain_small", ["numpy", "jax", "fused"]),
        ("training.py", "sgd", ["numpy", "eager", "jax", "fused"]),
    ],
)
def test_script(script, workload, contestants, tmp_path):
    options = ["--only", workload, "--peers", "jax", "--seconds", "0.01", "--json", "out.json"]
    command = [sys.executable, ROOT / "benchmarks" / script, *options]
    subprocess.run(command, cwd=tmp_path, check=True)
    figures = json.loads((tmp_path / "out.json").read_text())
    times = figures["seconds"][workload]
    assert list(times) == contestants
    assert figures["targets"][0]["value"] == times["numpy"]["median"] / times["fused"]["median"]
