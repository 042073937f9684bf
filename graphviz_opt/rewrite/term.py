"""The values that a rule handles. They accept what a NumPy user writes, or say what to write."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, Op, Value
from graphviz_opt.ir.scalar import COMPARISONS
from graphviz_opt.ir.spec import FLOATS


def op_of_ufunc(ufunc: np.ufunc) -> Op | None:
    return next((op for op in Op.registry.values() if op.ufunc == ufunc.__name__), None)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Term(Value):
    """A tensor of the graph, or one that the rule has built. `x == 2` asks if it is all twos."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        node = self.builder.look_through(self.tensor.node)
        return tuple([Term(self.builder, tensor) for tensor in node.inputs])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | np.number):
            return self.fill is not None and bool(self.fill == other)
        return isinstance(other, Value) and self.tensor == other.tensor

    def __hash__(self) -> int:
        return hash(self.tensor)

    def __bool__(self) -> bool:
        if self.tensor.node in self.builder.nodes and self.op in COMPARISONS:
            raise Error(
                "a comparison builds a node, whose value is not known until the graph runs. To"
                " test a constant, use its .fill (a number) or its .constant (an array)"
            )
        return True

    def __pow__(self, exponent: Any) -> Value:
        return ops.Pow(self, exponent)

    def __matmul__(self, other: Any) -> Value:
        return ops.MatMul(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        """`1 / c` has the bits of Reciprocal(c), which a rule for x / c does not match again."""
        is_one = type(other) in (int, float) and other == 1
        if is_one and self.is_constant and self.dtype in FLOATS:
            return ops.Reciprocal(self)
        return ops.Div(other, self)

    def __floordiv__(self, other: Any) -> Value:
        return ops.FloorDiv(self, other)

    def __mod__(self, other: Any) -> Value:
        return ops.Mod(self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:  # type: ignore[override]
        op = ops.MatMul if ufunc is np.matmul else op_of_ufunc(ufunc)
        if op is None or method != "__call__" or options:
            raise _not_numpy(ufunc.__name__)
        return op(*operands)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return ops.Where(*args)
        if function in (np.zeros_like, np.ones_like) and not options:
            return ops.FullLike(self, value=int(function is np.ones_like), dtype=self.dtype)
        raise _not_numpy(function.__name__)


def _not_numpy(name: str) -> Error:
    return Error(
        f"np.{name} cannot be used like this on a rule's values. Build nodes with ops, as in"
        " ops.Sum(x, axes=(0,)), and read a constant's array from its .constant"
    )
