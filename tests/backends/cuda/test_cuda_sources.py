"""What NVIDIA's compilers make of the sources, and whether the emulator would notice a fault."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt import nn
from graphviz_opt.examples import EXAMPLES
from graphviz_opt.targets.cuda import compiler, grid, printer
from tests.backends.cuda.differential import check_cases, whole_numbers
from tests.backends.cuda.emulator.install import checked_ptx, emulated_gpu, require_nvrtc
from tests.backends.cuda.emulator.machine import Fault


@pytest.fixture(autouse=True)
def _nvrtc():
    require_nvrtc()


def kernels_of(function, *arguments):
    return gvo.kernels(gvo.optimize(gvo.trace(function, *arguments)).graph, "cuda")


def example_kernels(name):
    return kernels_of(EXAMPLES[name].function, *EXAMPLES[name].arguments())


def accesses(ptx):
    return set(re.findall(r"(?:ld|st)\.global\S*", ptx))


@pytest.mark.parametrize("name", ["chain", "gelu", "softmax", "layer_norm", "lstm_gates"])
def test_a_memory_bound_example_is_one_kernel_that_moves_128_bits_at_a_time(name):
    (kernel,) = example_kernels(name)
    ptx = checked_ptx(kernel.source)
    assert f".entry {kernel.name}(" in ptx
    assert accesses(ptx) == {"ld.global.nc.v4.f32", "st.global.v4.f32"}
    assert ".ftz" not in ptx.replace("approx.ftz", "")


@pytest.mark.parametrize("name", ["tour", "attention", "adam"])
def test_each_kernel_of_a_model_compiles_on_its_own(name):
    sources = {k.source.replace(k.name, "kernel") for k in example_kernels(name)}
    assert sources and all(map(checked_ptx, sources))


def test_a_product_and_a_sum_are_rounded_apart():
    (kernel,) = kernels_of(lambda x, y: x * y + x, *[gvo.Spec((64,), "float32")] * 2)
    assert "fma" not in checked_ptx(kernel.source)


@pytest.mark.parametrize(("dtype", "length"), [("f2", 8192), ("f4", 16384), ("f8", 2048)])
def test_a_row_is_read_once_and_in_128_bits(dtype, length):
    (kernel,) = kernels_of(nn.softmax, gvo.Spec((1000, length), dtype))
    assert kernel.source.count(", p0 + ") == 1 and "unroll 1" not in kernel.source
    assert all(
        re.search(r"v4.[a-z]32|v2.[a-z]64", kind) for kind in accesses(checked_ptx(kernel.source))
    )


def test_indices_have_64_bits_only_where_they_must(monkeypatch):
    def outer(x, y):
        return nn.softmax(x[:, None] * y), x[:, None] @ y[None] + 1

    for rows, index in [(2**10, "int"), (2**22, "long long")]:
        for kernel in kernels_of(outer, gvo.Spec((rows,), "f4"), gvo.Spec((1024,), "f4")):
            assert f"const {index} unit" in kernel.source and checked_ptx(kernel.source)
    monkeypatch.setattr(grid, "REACH_OF_AN_INT", 0)
    with emulated_gpu():
        check_cases([*BARRIERS.values(), (lambda x: x[::-1, ::-1] + 1, whole_numbers(7, 300))])


def test_a_gpu_newer_than_nvrtc_gets_ptx_and_an_older_one_an_error():
    (kernel,) = kernels_of(np.exp, gvo.Spec((8,), "float32"))
    assert compiler.image(kernel.source, 90).startswith(b"\x7fELF")
    assert re.search(rb"(?s)\.target sm_\d+.*\0$", compiler.image(kernel.source, 999))
    with pytest.raises(gvo.Error, match="compute capability 3.5, is too old"):
        compiler.image(kernel.source, 35)


def test_nvcc_compiles_every_header(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    half = gvo.Spec((40, 600), "float16")
    kernels = kernels_of(lambda x: (nn.softmax(x).astype("uint64"), x @ x.T), half)
    for kernel in (kernels[0], kernels[-1]):
        (tmp_path / "kernel.cu").write_text(kernel.source)
        subprocess.run(["nvcc", "-arch=sm_90", "-cubin", "kernel.cu"], cwd=tmp_path, check=True)


BARRIERS = {
    "rows": (lambda x: (x - x.sum(1, keepdims=True) * x).sum(1), whole_numbers(3, 1001)),
    "tiles": (lambda a, b: a @ b + 1, whole_numbers(20, 70), whole_numbers(70, 20)),
}


@pytest.mark.parametrize(
    ("case", "right", "wrong", "caught"),
    [
        ("rows", "= value;\n    __syncthreads();", "= value;", "not equal"),
        ("rows", "__syncthreads();  // the next", "// the next", "not equal"),
        ("tiles", "__syncthreads();  // the copy", "// the copy", "not equal"),
        ("tiles", "__syncthreads();  // the last", "// the last", "not equal"),
        ("rows", "  const int i1", "  if (threadIdx.x > 180) return;\n  const int i1", "shuffle"),
        ("rows", "< 1001", "<= 1001", "outside every allocation"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, case, right, wrong, caught):
    print_module = compiler.module_text

    def faulty(kernels):
        source = print_module(kernels)
        if right not in source:
            pytest.fail(f"{right!r} is no longer in the source")
        return source.replace(right, wrong)

    monkeypatch.setattr(compiler, "module_text", faulty)
    with emulated_gpu(with_nvrtc=False), pytest.raises(AssertionError, match=caught):
        check_cases([BARRIERS[case]])


def test_a_planted_misaligned_access_is_caught(monkeypatch):
    monkeypatch.setattr(printer, "allows_runs", lambda *_: True)
    with emulated_gpu(with_nvrtc=False), pytest.raises(Fault, match="misaligned"):
        check_cases([(lambda x: x[1:] * 2, whole_numbers(100))])
