"""Plans a graph for the GPU, and gives its kernels as CUDA C. Neither needs CuPy or a GPU."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files

from graphviz_opt.ir import Graph
from graphviz_opt.ir.spec import Array
from graphviz_opt.kernel.form import Kernel
from graphviz_opt.kernel.layout import Buffer
from graphviz_opt.kernel.plan import Plan, make_plan
from graphviz_opt.kernel.steps import Launch

from .matmul import MatMulKernel, multiply, print_matmul
from .rows import print_rows
from .schedule import VECTOR_BYTES, Pointer, RowKernel

# Each header is pasted into the sources that mention it, so that a source stands alone.
_HEADERS = {
    "float16": "float16.cuh",
    "truncate_": "truncate.cuh",
    "Share<": "share.cuh",
    "join_team<": "team.cuh",
    "multiply_tiles<": "tiles.cuh",
}


def plan_for(
    graph: Graph, examples: Sequence[Array], distinct: bool = True, aligned: bool = True
) -> Plan:
    """`aligned` promises that every input starts on a 16-byte boundary, as a new array does."""
    strides = [[stride // array.itemsize for stride in array.strides] for array in examples]
    plan = make_plan(graph, strides, multiply, distinct)
    steps = [_with_pointers(s, aligned) if isinstance(s, Launch) else s for s in plan.steps]
    return replace(plan, steps=steps)


def written_by(launch: Launch) -> list[Buffer]:
    kernel = launch.kernel
    form = kernel.form if isinstance(kernel, RowKernel | MatMulKernel) else kernel
    assert isinstance(form, Kernel)
    return [launch.arguments[store.access.parameter][0] for store in form.stores]


def _with_pointers(launch: Launch, aligned: bool) -> Launch:
    written, pointers = written_by(launch), []
    for buffer, offset in launch.arguments:
        size = buffer.dtype.itemsize
        start = VECTOR_BYTES if aligned or buffer.kind != "input" else size
        pointers.append(
            Pointer(buffer.dtype, math.gcd(start, offset * size), buffer not in written)
        )
    if isinstance(launch.kernel, MatMulKernel):
        return replace(launch, kernel=replace(launch.kernel, pointers=tuple(pointers)))
    assert isinstance(launch.kernel, Kernel)
    return replace(launch, kernel=RowKernel(launch.kernel, tuple(pointers)))


def source_of(kernel: Hashable, name: str) -> str:
    return module_text({name: kernel})


def module_text(kernels: Mapping[str, Hashable]) -> str:
    functions = "\n\n".join(_printed(kernel, name) for name, kernel in kernels.items())
    headers = [_header(file) for mention, file in _HEADERS.items() if mention in functions]
    return "\n".join([*headers, functions]) + "\n"


def _printed(kernel: Hashable, name: str) -> str:
    if isinstance(kernel, MatMulKernel):
        return print_matmul(kernel, name)
    assert isinstance(kernel, RowKernel)
    return print_rows(kernel, name)


@functools.cache
def _header(file: str) -> str:
    return (files(__package__) / "headers" / file).read_text(encoding="utf-8")
