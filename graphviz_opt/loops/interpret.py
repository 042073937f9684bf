"""Runs any nest with NumPy: the meaning that every target's code must have.

A loop whose order is free becomes an axis of every value inside it, which is what makes this quick
enough for real sizes. The others run one iteration at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphviz_opt.ir import Op
from graphviz_opt.ir.sizes import Size
from graphviz_opt.ir.spec import Array as NumPyArray

from .dependence import order_is_fixed_by
from .nest import Access, Affine, For, Let, Local, Nest, Statement, Store, identity

_MOST_LANES, _MOST_AXES = 2**20, 24
_PRIMITIVES = {
    "TruncDiv": lambda x, y: (x - np.fmod(x, y)) // y,
    "ExpUpToZero": np.exp,
}


@np.errstate(all="ignore")
def interpret(nest: Nest, arrays: Sequence[NumPyArray], most_lanes: int = _MOST_LANES) -> None:
    """Runs a nest on an array for each of its parameters. With one lane, strictly in order."""
    sizes = {
        size.text: found
        for parameter, array in zip(nest.parameters, arrays, strict=True)
        for size, found in zip(parameter.shape, array.shape, strict=True)
        if isinstance(size, Size)
    }
    memory = {p.name: (array, ()) for p, array in zip(nest.parameters, arrays, strict=True)}
    nest = nest.with_sizes(**sizes)
    _Interpreter(nest, memory, most_lanes).run(nest.body, _Scope({}))


@dataclass(frozen=True)
class _Scope:
    variables: Mapping[str, Any]
    lanes: tuple[NumPyArray, ...] = ()  # the variables that are axes, each left of the last one
    shape: tuple[int, ...] = ()
    active: Any = True  # for each lane, whether it is within every limit


class _Interpreter:
    def __init__(self, nest: Nest, memory: dict[str, Any], most_lanes: int) -> None:
        self.nest, self.most_lanes = nest, most_lanes
        self.memory = memory  # each array, and the lanes that have a copy of their own
        self.values: dict[str, Any] = {}
        self.is_free = {id(loop): not order_is_fixed_by(loop, nest) for loop in nest.loops}

    def run(self, body: Sequence[Statement], scope: _Scope) -> None:
        for item in body:
            if isinstance(item, For):
                self.loop(item, scope)
            elif isinstance(item, Local):
                shape = (*item.array.shape, *(lane.size for lane in scope.lanes))
                initial = 0 if item.initial is None else item.initial.value
                array = np.full(shape, initial, item.array.dtype)
                self.memory[item.array.name] = array, scope.lanes
            elif isinstance(item, Let):
                self.values[item.name] = self.let(item, scope)
            elif isinstance(item, Store):
                self.store(item, scope)

    def loop(self, loop: For, scope: _Scope) -> None:
        own = [item.array.shape for item in loop.inside if isinstance(item, Local)]
        size = np.prod(scope.shape) * loop.extent * max(map(np.prod, own), default=1)
        values: Any = range(loop.extent)
        if self.is_free[id(loop)] and 1 < size <= self.most_lanes and len(scope.shape) < _MOST_AXES:
            values = [np.arange(loop.extent).reshape(-1, *[1] * len(scope.shape))]
            scope = replace(scope, lanes=(*scope.lanes, *values), shape=(loop.extent, *scope.shape))
        for value in values:
            inner = replace(scope, variables={**scope.variables, loop.variable: value})
            for index, extent in self.nest.limits:
                if index[loop.variable] and all(v in inner.variables for v in index.variables):
                    inner = replace(inner, active=inner.active & (self.at(index, inner) < extent))
            if np.any(inner.active):
                self.run(loop.body, inner)

    def at(self, index: Affine, scope: _Scope) -> Any:
        index = self.nest.expanded(index)
        return sum((scope.variables[v] * factor for v, factor in index.terms), index.constant)

    def place(self, access: Access, scope: _Scope) -> tuple[NumPyArray, list[Any]]:
        array, lanes = self.memory[access.array]
        return array, [*(self.at(index, scope) for index in access.indices), *lanes]

    def operands(self, item: Let | Store) -> list[Any]:
        return [self.values[arg] if isinstance(arg, str) else arg.value for arg in item.args]

    def let(self, let: Let, scope: _Scope) -> Any:
        if let.position:
            return np.asarray(self.at(let.position, scope), let.dtype)
        if let.access is None:
            args = self.operands(let)
            return args[0].astype(let.dtype) if let.op == "Cast" else _primitive(let.op, *args)
        array, index = self.place(let.access, scope)
        clipped = [np.clip(at, 0, size - 1) for at, size in zip(index, array.shape, strict=True)]
        value, outside = array[tuple(clipped)], np.False_
        for at, inside in zip(index, clipped, strict=True):
            outside = outside | (at != inside)
        if not let.access.is_padded and np.any(outside & scope.active):
            raise IndexError(f"A load from {let.access.array} is out of bounds")
        return np.where(outside, let.dtype.type(0), value) if let.access.is_padded else value

    def store(self, store: Store, scope: _Scope) -> None:
        array, index = self.place(store.access, scope)
        first, *factors = self.operands(store)
        value, active = first * factors[0] if factors else first, scope.active
        shape = np.broadcast_shapes((1,) * len(scope.shape), *map(np.shape, index))
        if store.combiner:  # lanes that meet in one element are joined first
            value = np.where(active, value, identity(store.combiner, array.dtype).value)
            axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
            ufunc = getattr(np, str(Op.registry[store.combiner].ufunc))
            whole = np.broadcast_to(value, scope.shape)
            value = ufunc.reduce(whole, axes, array.dtype, keepdims=True)
            active = np.broadcast_to(active, scope.shape).any(axes, keepdims=True)
        chosen = np.broadcast_to(active, shape)
        place = (np.zeros(chosen.sum(), int), *(np.broadcast_to(at, shape)[chosen] for at in index))
        array, value = array[np.newaxis], np.broadcast_to(value, shape)[chosen]
        array[place] = _primitive(store.combiner, value, array[place]) if store.combiner else value


def _primitive(op: str, *args: Any) -> Any:
    evaluate: Any = _PRIMITIVES.get(op)
    if evaluate is None:
        evaluate = Op.registry[op].evaluate
        return np.asarray(evaluate(np, *map(np.asarray, args)))
    return np.asarray(evaluate(*args))
