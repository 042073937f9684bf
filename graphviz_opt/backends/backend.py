"""What an executor must provide, and which one a call gets."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import Array, is_on_gpu

from .forking import LOADING

Runner = Callable[..., Sequence[Array]]

MODES = ("fused", "eager")
DEVICES = ("auto", "cpu", "cuda")


class Prepare(Protocol):
    def __call__(self, graph: Graph, examples: Sequence[Array], distinct: bool) -> Runner:
        """A function from a specialized graph's inputs to its outputs.

        It is only ever given arrays with the type, shape, strides and dtype of the examples.
        `distinct` promises that an input which is written overlaps no other.
        """


def check_choice(mode: str, device: str) -> None:
    if mode not in MODES:
        raise unknown_name("mode", mode, MODES)
    if device not in DEVICES:
        raise unknown_name("device", device, DEVICES)


def generator(device: str) -> Any:
    """The package that generates kernels for a device. LLVM and CuPy load slowly, so only now."""
    with LOADING:
        return importlib.import_module(f"{__package__}.{device}")


def choose(mode: str, device: str, arrays: Sequence[Array]) -> Prepare:
    on_gpu = any(map(is_on_gpu, arrays))
    if on_gpu and device == "cpu":
        raise Error("The device is 'cpu', but an argument is on the GPU: fetch it with .get()")
    if on_gpu or device == "cuda":
        cuda = generator("cuda")
        prepare: Prepare = cuda.prepare_eager if mode == "eager" else cuda.prepare
    elif mode == "eager":
        with LOADING:
            from . import eager

        return lambda graph, examples, distinct: eager.prepare(graph, np)
    else:
        prepare = generator("cpu").prepare
    return prepare
