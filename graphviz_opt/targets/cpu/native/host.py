"""This processor, and compiling LLVM IR for it."""

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from graphviz_opt.ir import Error


@dataclass
class Host:
    name: str
    features: frozenset[str]  # each with a + or a - before it

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        return 16 if self.has("sse2") and not self.has("avx512f") else 32


@functools.cache
def host() -> Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return Host(llvm.get_host_cpu_name(), frozenset(features.split(",")))


class _Code:
    """Keeps machine code alive."""

    def __init__(self, engine: Any, context: Any) -> None:
        # Left to itself, the garbage collector may free the context first, which crashes LLVM.
        weakref.finalize(self, lambda: (engine.close(), context.close())).atexit = False


@dataclass(frozen=True)
class Native:
    """A compiled function. Its address is valid for as long as `code` is referred to."""

    address: int
    code: _Code


def compile_functions(source: str, names: Sequence[str], effort: int = 2) -> list[Native]:
    """LLVM's IR optimizer is skipped: the IR is already in vectors, and compile time counts."""
    machine = host()
    if machine.has("sse2") and not machine.has("f16c") and " x half>" in source:
        raise Error("This processor cannot convert float16 (it lacks F16C): use mode='eager'")
    context = llvm.create_context()
    module = llvm.parse_assembly(source, context)
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        machine.name, ",".join(sorted(machine.features, reverse=True)), opt=effort, jit=True
    )
    engine = llvm.create_mcjit_compiler(module, target)
    code = _Code(engine, context)
    module.verify()
    engine.finalize_object()
    return [Native(engine.get_function_address(name), code) for name in names]
