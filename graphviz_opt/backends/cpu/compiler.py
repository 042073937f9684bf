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

_CACHE: BoundedCache[Native] = BoundedCache(2048)


@dataclass(frozen=True)
class Size:
    units: int
    work: int  # roughly, instructions times lanes
    uses_scratch: bool


def size_of(kernel: Hashable) -> Size:
    if isinstance(kernel, MatMulKernel):
        work = kernel.epilogue.elements * (
            kernel.depth + schedule.cost_per_element(kernel.epilogue)
        )
        return Size(math.prod(kernel.unit_counts), work, not kernel.b_is_packed)
    assert isinstance(kernel, Kernel)
    units = math.prod(schedule.unit_counts(kernel, schedule.choose(kernel)))
    slow = any(schedule.instruction_cost(item.op) > 1 for item in kernel.instructions)
    return Size(
        units, kernel.elements * schedule.cost_per_element(kernel), slow and len(kernel.stages) > 1
    )


def _printed(kernel: Hashable) -> Function:
    if isinstance(kernel, MatMulKernel):
        return print_matmul(kernel)
    assert isinstance(kernel, Kernel)
    return print_kernel(kernel)


def module_text(kernels: dict[str, Hashable]) -> str:
    functions = {name: _printed(kernel) for name, kernel in kernels.items()}
    declarations = {line: None for item in functions.values() for line in item.declarations}
    definitions = [item.definition(name) for name, item in functions.items()]
    return "\n\n".join([*definitions, "\n".join(declarations)]).strip() + "\n"


def forget_kernels() -> None:
    """Empty the cache, so that compiling can be timed. Programs keep the code that they use."""
    _CACHE.clear()


def compiled(kernels: Iterable[Hashable]) -> dict[Hashable, Native]:
    found = {kernel: _CACHE.get(kernel) for kernel in kernels}
    ready = {kernel: native for kernel, native in found.items() if native is not None}
    new = {f"kernel{index}": kernel for index, kernel in enumerate(found) if kernel not in ready}
    if new:
        for kernel, native in zip(
            new.values(), compile_functions(module_text(new), list(new)), strict=True
        ):
            ready[kernel] = _CACHE.keep(kernel, native)
    return ready
