"""This processor, and compiling LLVM IR for it."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

_COMPILING = threading.Lock()


@dataclass(frozen=True)
class Host:
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @functools.cached_property
    def registers(self) -> int:
        return 16 if self.has("sse2") and not self.has("avx512f") else 32

    @functools.cached_property
    def scales_by_powers_of_two(self) -> bool:
        """Whether `llvm.ldexp` on vectors is one instruction rather than a call for each lane."""
        return self.has("avx512f") and llvm.llvm_version_info >= (22,)


@functools.cache
def host() -> Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return Host(llvm.get_host_cpu_name(), features)


@dataclass(frozen=True)
class Native:
    """A compiled function. Its code is freed when nothing refers to its engine any more."""

    address: int
    engine: Any


def compile_functions(source: str, names: Sequence[str]) -> list[Native]:
    """LLVM's IR optimizer is skipped: the IR is already in vectors, and compile time counts."""
    machine = host()
    with _COMPILING:
        module = llvm.parse_assembly(source, llvm.create_context())
        module.verify()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        engine = llvm.create_mcjit_compiler(
            module, target.create_target_machine(machine.name, machine.features, opt=2, jit=True)
        )
        engine.finalize_object()
        return [Native(engine.get_function_address(name), engine) for name in names]
