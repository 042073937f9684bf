"""The kernel form that every back end prints: a domain of rows, each computed in stages.

    for index in outer:                        # independent, so in parallel
        for stage in stages:
            for position in range(stage.length):
                accumulate stage.reductions, or perform stage.stores

A value is computed wherever it is needed, from the instructions that it refers to. Sizes and
strides are part of a kernel and addresses are not, so equal kernels are compiled once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphviz_opt.ir.scalar import Expr, postorder
from graphviz_opt.ir.spec import DType

from .layout import Buffer, Layout, Sizes
from .lazy import POSITIONS, Lazy, Pool, load

Address = tuple[Buffer, int]  # and an offset in elements


class Access(NamedTuple):
    """The element at sum(index * strides) + position * step from a pointer parameter."""

    parameter: int
    strides: Sizes
    step: int


class Instruction(NamedTuple):
    """A primitive of `ir.scalar` on earlier instructions, or one of these, with its payload:

    - Literal: the value's bytes
    - Load: an Access
    - Index: an Access with a starting number in place of the parameter; gives the offset itself
    - Reduce: a `lazy.Reduction`; joins its argument over the positions of a row
    - Product: none; the element of a matrix product that this kernel is the epilogue of
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    payload: Any = None

    @property
    def literal(self) -> Any:
        return np.frombuffer(self.payload, self.dtype)[0]


class Store(NamedTuple):
    value: int
    access: Access
    length: int


class Stage(NamedTuple):
    """One loop along a row. All of its loads for a position come before its stores."""

    length: int
    reductions: tuple[int, ...] = ()
    stores: tuple[Store, ...] = ()


@dataclass(frozen=True)
class Kernel:
    outer: Sizes  # at least one axis
    parameters: tuple[DType, ...]  # pointers, which may be equal
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]

    @cached_property
    def varies(self) -> tuple[bool, ...]:
        """For each instruction, whether its value changes along a row."""
        varies: list[bool] = []
        for op, _, args, payload in self.instructions:
            if op in ("Load", "Index"):
                varies.append(payload.step != 0)
            else:
                varies.append(op == "Product" or (op != "Reduce" and any(varies[i] for i in args)))
        return tuple(varies)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Reductions that need one another come in turn, and the stores come last."""
        depths: list[int] = []
        reductions: dict[tuple[int, int], list[int]] = {}
        for index, (op, _, args, payload) in enumerate(self.instructions):
            depths.append(max((depths[arg] for arg in args), default=0) + (op == "Reduce"))
            if op == "Reduce":
                reductions.setdefault((depths[-1], payload.length), []).append(index)
        stages = [Stage(key[1], tuple(reductions[key])) for key in sorted(reductions)]
        for length in dict.fromkeys(store.length for store in self.stores):
            stages.append(Stage(length, stores=tuple(s for s in self.stores if s.length == length)))
        return tuple(stages)

    def needed_by(self, stage: Stage, known: Iterable[int] = ()) -> list[int]:
        """The instructions that a stage computes, in order, given the values in `known`."""
        wanted = {store.value for store in stage.stores}
        wanted.update(self.instructions[index].args[0] for index in stage.reductions)
        known = set(known)
        for index in reversed(range(len(self.instructions))):
            if index in wanted and index not in known and self.instructions[index].op != "Reduce":
                wanted.update(self.instructions[index].args)
        return sorted(i for i in wanted - known if self.instructions[i].op != "Reduce")

    @property
    def accesses(self) -> list[Access]:
        loads = [item.payload for item in self.instructions if item.op == "Load"]
        return [*loads, *(store.access for store in self.stores)]

    @property
    def elements(self) -> int:
        """The size of the domain."""
        return math.prod(self.outer) * max(stage.length for stage in self.stages)


def make_kernel(
    stores: Sequence[tuple[Lazy, Layout]], merge_axes: bool = True
) -> tuple[Kernel, list[Address]]:
    """A kernel and its arguments, from values and their destinations of shape (*outer, row)."""
    pool = Pool()
    exprs = [pool.rebuild(value.expr, _along_row) for value, _ in stores]
    ordered = postorder(exprs)
    layouts = [expr.payload.layout for expr in ordered if expr.op == "Load"]
    outer = stores[0][1].shape[:-1]
    targets = [_without_row(target) for _, target in stores]
    axes = merged_axes(outer, [*layouts, *targets]) if merge_axes else list(enumerate(outer))
    addresses: dict[Address, int] = {}

    def access(layout: Layout, step: int) -> Access:
        strides = tuple(layout.strides[axis] for axis, _ in axes) or (0,)
        if layout.buffer is POSITIONS:
            return Access(layout.offset, strides, step)
        return Access(
            addresses.setdefault((layout.buffer, layout.offset), len(addresses)), strides, step
        )

    numbers = {expr: index for index, expr in enumerate(ordered)}
    instructions = []
    for expr in ordered:
        op, payload = expr.op, expr.payload
        if op == "Load":
            op, payload = "Index" if payload.layout.buffer is POSITIONS else op, access(*payload)
        elif op == "Literal":
            payload = payload.tobytes()
        instructions.append(
            Instruction(op, expr.dtype, tuple(numbers[a] for a in expr.args), payload)
        )
    writes = tuple(
        Store(numbers[expr], access(target, target.strides[-1]), target.shape[-1])
        for expr, (_, target) in zip(exprs, stores, strict=True)
    )
    dtypes = tuple(buffer.dtype for buffer, _ in addresses)
    sizes = tuple(size for _, size in axes) or (1,)
    return Kernel(sizes, dtypes, tuple(instructions), writes), list(addresses)


def _without_row(layout: Layout) -> Layout:
    return Layout(layout.buffer, layout.offset, layout.shape[:-1], layout.strides[:-1])


def _along_row(expr: Expr) -> Expr | None:
    """A load inside a Reduce and the same load outside it become one expression."""
    if expr.op != "Load":
        return None
    layout, step = expr.payload
    return load(_without_row(layout), layout.strides[-1] if step is None else step)


def merged_axes(shape: Sizes, layouts: Sequence[Layout]) -> list[tuple[int, int]]:
    """Runs of axes that every layout walks as one: the last axis of each run, and its size."""
    runs: list[tuple[int, int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if runs and all(at.strides[runs[-1][0]] == size * at.strides[axis] for at in layouts):
            runs[-1] = (axis, runs[-1][1] * size)
        else:
            runs.append((axis, size))
    return runs
