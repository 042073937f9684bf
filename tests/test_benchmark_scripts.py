"""The scripts run, check their outputs and write their figures. No time is asserted."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT, shared_data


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


@pytest.mark.slow
def test_npbench_kernels_are_right_or_refused(tmp_path):
    shared_data("npbench")
    command = [
        sys.executable,
        ROOT / "benchmarks/npbench.py",
        "--seconds",
        "0",
        "--json",
        "out.json",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    verdicts = json.loads((tmp_path / "out.json").read_text())["facts"]["at tiny sizes"]
    assert len(verdicts["right"]) >= 48
    assert len(verdicts["right"]) + len(verdicts["refused"]) == 54
