"""Puts the emulated GPU under the back end, whose own code all runs as it is."""

import contextlib
import importlib.util
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import scipy.special

from graphviz_opt.targets.cuda import compiler, device, memory, runner
from tests.support import require

from . import cupy
from .machine import machine


def require_nvrtc():
    if sys.platform != "linux":
        pytest.skip("CUDA kernels are checked on Linux")
    found = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")
    require(found, "cuda-bindings is not installed")


def checked_ptx(source):
    """Compile for an H100, where nothing may spill, and float64 only appears when asked for."""
    cubin, ptx, log = compiler.run_nvrtc(source, "--gpu-architecture=sm_90", "--ptxas-options=-v")
    assert cubin.startswith(b"\x7fELF")
    spills = dict(re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", log))
    kernels = source.split('extern "C"')[1:]
    for text, code in zip(kernels, ptx.decode().split(".entry ")[1:], strict=True):
        assert spills[code.partition("(")[0]] == "0", text
        # For huge arguments, CUDA's own sinf and cosf take one step in float64.
        assert ".f64" not in code or re.search(r"double|sinf|cosf", text), text
    return ptx.decode()


def _forget():
    device.unavailable.cache_clear()
    runner._library.cache_clear()
    compiler._CACHE.clear()
    memory._CONSTANTS.clear()


@contextlib.contextmanager
def emulated_gpu(with_nvrtc=True):
    """Each module goes to g++ in place of the driver, and to NVRTC for its checks."""
    require_nvrtc()
    require(shutil.which("g++"), "g++ is not installed")
    machine().reset()
    checks = []

    def image(source, capability):
        if with_nvrtc:
            checks.append(pool.submit(checked_ptx, source))
        return source.encode()

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        special = SimpleNamespace(erf=cupy._on_device(scipy.special.erf))
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setitem(sys.modules, "cupyx.scipy.special", special)
        patch.setattr(compiler, "image", image)
        _forget()
        try:
            yield cupy
        finally:
            _forget()
    for check in checks:
        check.result()
