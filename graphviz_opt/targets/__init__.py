"""Executors: eager NumPy or CuPy, and generated kernels for the CPU and for CUDA."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from graphviz_opt.ir import Error, Graph
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import Array, is_on_gpu

from .forking import LOADING

if TYPE_CHECKING:
    from graphviz_opt.loops.nest import Nest
    from graphviz_opt.loops.plan import Plan
    from graphviz_opt.loops.schedule import Schedule

Runner = Callable[..., Sequence[Array]]
Action = Callable[[], object]

MODES = ("fused", "eager")
DEVICES = ("auto", "cpu", "cuda")


Prepare = Callable[[Graph, Sequence[Array], bool], Runner]
Item = TypeVar("Item")


class Target(Protocol):
    """What the packages `cpu` and `cuda` both provide."""

    def plan_for(self, graph: Graph, examples: Sequence[Array]) -> Plan:
        """The launches of a specialized graph, each with its plain nest."""

    def scheduled(self, loops: Schedule) -> Schedule:
        """Plain loops after this target's transforms."""

    def source_of(self, nest: Nest, name: str) -> str:
        """Any nest as code, or `Illegal` if this target cannot run it."""

    def launcher(self, nest: Nest, arrays: Sequence[Array]) -> tuple[Action, Action]:
        """To launch a nest on `Layout.allocated` arrays, and to bring its results into them."""

    def prepare(self, graph: Graph, examples: Sequence[Array], distinct: bool) -> Runner:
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


def target(device: str) -> Target:
    found: Target = generator(device)
    return found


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
        prepare = target("cpu").prepare
    return prepare


class BoundedCache(dict[Any, Item]):
    """Forgets its oldest entries, so that ever-changing shapes cannot fill the memory.

    Reading is a plain dict look-up, because it is on the path of every call.
    """

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def keep(self, key: Any, item: Item) -> Item:
        self[key] = item
        for oldest in list(self)[: -self.most]:
            self.pop(oldest, None)
        return item

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Empty for a while, so that making the items can be timed. Then the old ones are back."""
        earlier = dict(self)
        self.clear()
        try:
            yield
        finally:
            newest = list((earlier | self).items())[-self.most :]
            self.clear()
            self.update(newest)
