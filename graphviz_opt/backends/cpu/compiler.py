"""Compiles each distinct kernel once, and says how much work it is."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from graphviz_opt.kernel.form import Kernel

from ..cache import BoundedCache
from . import schedule
from .function import Function
from .host import Native, compile_functions
from .loops import print_kernel
from .matmul import MatMulKernel
from .matmul_loops import print_matmul


@dataclass(frozen=True)
class Compiled:
    native: Native
    scratch_bytes: int
    units: int
    work: int  # roughly, instructions times lanes


_CACHE: BoundedCache[Compiled] = BoundedCache(2048)


def _size(kernel: Hashable) -> tuple[int, int]:
    if isinstance(kernel, MatMulKernel):
        cost = kernel.depth + schedule.cost_per_element(kernel.epilogue)
        return math.prod(kernel.unit_counts), kernel.epilogue.elements * cost
    assert isinstance(kernel, Kernel)
    units = math.prod(schedule.unit_counts(kernel, schedule.choose(kernel)))
    return units, kernel.elements * schedule.cost_per_element(kernel)


def printed(kernel: Hashable) -> Function:
    if isinstance(kernel, MatMulKernel):
        return print_matmul(kernel)
    assert isinstance(kernel, Kernel)
    return print_kernel(kernel)


def module_text(functions: dict[str, Function]) -> str:
    declarations = {line: None for item in functions.values() for line in item.declarations}
    definitions = [item.definition(name) for name, item in functions.items()]
    return "\n\n".join([*definitions, "\n".join(declarations)]).strip() + "\n"


cold_cache = _CACHE.set_aside


def compiled(kernels: Iterable[Hashable]) -> dict[Hashable, Compiled]:
    found = {kernel: _CACHE.get(kernel) for kernel in kernels}
    ready = {kernel: item for kernel, item in found.items() if item is not None}
    if new := [kernel for kernel in found if kernel not in ready]:
        functions = {f"kernel{index}": printed(kernel) for index, kernel in enumerate(new)}
        natives = compile_functions(module_text(functions), list(functions))
        for kernel, function, native in zip(new, functions.values(), natives, strict=True):
            ready[kernel] = _CACHE.keep(
                kernel, Compiled(native, function.scratch_bytes, *_size(kernel))
            )
    return ready
