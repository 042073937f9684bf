"""From nodes to lazy arrays. Inside a composite node nothing is stored unless it has to be."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Graph, Node, Tensor, constants, dims
from graphviz_opt.ir.interpret import evaluate, expansion
from graphviz_opt.ir.scalar import Expr, NoScalarForm, literal
from graphviz_opt.ir.spec import Array, accumulator_dtype

from . import lazy
from .emitter import Emitter
from .layout import Buffer, NotAView
from .lazy import Lazy, reads_in
from .products import Multiply, lower_product
from .steps import Call

_WORTH_STORING = 16  # how often a computed operand must be repeated before it is stored first


class Lowering:
    def __init__(self, multiply: Multiply, distinct: bool) -> None:
        self.emitter = Emitter()
        self.multiply, self.distinct = multiply, distinct

    def run(self, node: Node, operands: Sequence[Lazy]) -> list[Lazy]:
        """A node of the graph itself. Unless it is a view, each result gets memory of its own."""
        emitter = self.emitter
        emitter.begin(node)
        results = self.lower(node, operands)
        if node.op.aliases or node.op is ops.Const:
            return results
        taken = {read.layout.buffer for operand in operands for read in reads_in(operand.expr)}
        places, assignments = [], []
        for result in results:
            place = result.layout
            is_own = (
                place is not None and place.buffer.kind == "temporary" and place.buffer not in taken
            )
            if place is None or not is_own or not _fills_its_buffer(result):
                place = emitter.temporary(result.dtype, result.shape)
                assignments.append((result, place))
            taken.add(place.buffer)
            places.append(place)
        emitter.store(assignments)
        return list(map(emitter.lazy, places))

    def lower(self, node: Node, operands: Sequence[Lazy]) -> list[Lazy]:
        op, spec = node.op, node.outputs[0].spec
        if op is ops.Const:
            return [self._constant(node.attrs["value"])]
        if op is ops.Assign:
            return [self._assign(*operands)]
        if op.is_view:
            return self._view(node, operands[0])
        if op is ops.FullLike:
            return [self._filled(literal(node.attrs["value"], node.attrs["dtype"]), spec.sizes)]
        if op is ops.Positions:
            return [lazy.positions(self.emitter.pool, spec.sizes)]
        if op in (ops.MatMul, ops.FusedMatMul):
            return [self._product(node, operands)]
        if op.name in ops.COMBINERS:
            return [self._reduce(node, operands[0]).reshape(spec.sizes)]
        if op is ops.Concat:
            return [self._concat(node, operands)]
        if op.scalar is not None:
            try:
                return [self._elementwise(node, operands)]
            except NoScalarForm:
                pass
        if op.expand is not None:
            return self._inline(expansion(node), operands)
        return self._library(node, operands)

    def _inline(
        self, body: Graph, operands: Sequence[Lazy], product: Lazy | None = None
    ) -> list[Lazy]:
        inputs = zip(body.inputs, operands, strict=True)
        values: dict[Tensor, Lazy] = {node.outputs[0]: operand for node, operand in inputs}
        for node in body.nodes:
            if product is not None and node.op is ops.MatMul:
                values[node.outputs[0]] = product
            elif node.op is not ops.Input:
                results = self.lower(node, [values[tensor] for tensor in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
        return [values[output.tensor] for output in body.outputs]

    def _filled(self, value: Expr, shape: Sequence[int]) -> Lazy:
        return Lazy(self.emitter.pool, self.emitter.pool.intern(value), tuple(shape))

    def _constant(self, array: Array) -> Lazy:
        fill = constants.fill_of(array)
        if fill is not None:
            return self._filled(literal(fill, array.dtype), array.shape)
        return self.emitter.lazy(Buffer("constant", array.dtype, array.shape, array).whole())

    def _view(self, node: Node, x: Lazy) -> list[Lazy]:
        assert node.op.evaluate is not None
        try:
            result = node.op.evaluate(lazy.NAMESPACE, x, **node.attrs)
        except NotAView:
            copy = self.emitter.lazy(self.emitter.copied(x))
            result = node.op.evaluate(lazy.NAMESPACE, copy, **node.attrs)
        return result if isinstance(result, list) else [result]

    def _elementwise(self, node: Node, operands: Sequence[Lazy]) -> Lazy:
        assert node.op.scalar is not None
        shape = node.outputs[0].spec.sizes
        exprs = []
        for operand in operands:
            changes_along_rows = operand.ndim > 0 and operand.shape[-1] > 1
            is_computed = bool(operand.expr.args) and changes_along_rows
            repeats = _WORTH_STORING * (4 if is_computed and operand.reductions else 1)
            if is_computed and 0 < operand.size * repeats <= math.prod(shape):
                operand = self.emitter.lazy(self.emitter.copied(operand))
            exprs.append(operand.broadcast_to(shape).expr)
        return self._filled(node.op.scalar(*exprs, **node.attrs), shape)

    def _reduce(self, node: Node, x: Lazy) -> Lazy:
        axes = dims.axes_in(x.ndim, node.attrs["axes"])
        if not axes and node.attrs.get("passthrough"):
            return x
        combiner, count = ops.COMBINERS[node.op], math.prod(x.shape[axis] for axis in axes)
        terms = x.with_expr(x.expr.cast(accumulator_dtype(x.dtype)))
        if x.size == 0:
            total = self._filled(identity(combiner, terms.dtype), node.outputs[0].spec.sizes)
        elif count == 1:
            total = terms.with_expr(terms.expr + 0) if combiner == "Add" else terms
        else:
            total = self.emitter.reduce(terms, axes, combiner)
        return total.with_expr(
            (total.expr / count if node.op == "Mean" else total.expr).cast(x.dtype)
        )

    def _product(self, node: Node, operands: Sequence[Lazy]) -> Lazy:
        def finish(product: Lazy) -> Lazy:
            if node.op is ops.MatMul:
                return product
            return self._inline(expansion(node), operands, product)[0]

        # An epilogue has no row of its own to reduce over, so its bias must be in memory.
        operands = [*operands[:2], *map(self._without_reductions, operands[2:])]
        return lower_product(self.emitter, node, operands[0], operands[1], finish, self.multiply)

    def _without_reductions(self, x: Lazy) -> Lazy:
        return self.emitter.lazy(self.emitter.copied(x)) if x.expr.args else x

    def _concat(self, node: Node, parts: Sequence[Lazy]) -> Lazy:
        whole = self.emitter.temporary(parts[0].dtype, node.outputs[0].spec.sizes)
        axis, start, assignments = node.attrs["axis"] % parts[0].ndim, 0, []
        for part in parts:
            ranges = list(map(range, whole.shape))
            ranges[axis] = range(start, start + part.shape[axis])
            assignments.append((part, whole.sliced(ranges)))
            start += part.shape[axis]
        self.emitter.store(assignments)
        return self.emitter.lazy(whole)

    def _assign(self, target: Lazy, value: Lazy) -> Lazy:
        place = target.layout
        assert place is not None
        sources = {read.layout.buffer for read in reads_in(value.expr)}
        if place.buffer in sources or (not self.distinct and sources):
            value = self.emitter.lazy(self.emitter.copied(value))
        self.emitter.store([(value.broadcast_to(place.shape), place)], in_place=self.distinct)
        return target

    def _library(self, node: Node, operands: Sequence[Lazy]) -> list[Lazy]:
        emitter = self.emitter
        inputs = list(map(emitter.in_memory, operands))
        specs = [] if node.op.aliases else [tensor.spec for tensor in node.outputs]
        outputs = [emitter.temporary(np.dtype(spec.dtype), spec.sizes) for spec in specs]

        def call(xp: Any, arrays: Sequence[Array], results: Sequence[Array]) -> None:
            if node.op.ufunc is not None:
                getattr(xp, node.op.ufunc)(*arrays, out=results[0])
                return
            for result, computed in zip(results, evaluate(node, arrays, xp), strict=False):
                result[...] = computed

        emitter.steps.append(Call(emitter.node, call, inputs, outputs))
        return list(map(emitter.lazy, outputs)) or [operands[0]]


def identity(combiner: str, dtype: Any) -> Expr:
    """What a reduction starts from."""
    if combiner in ("Maximum", "Minimum"):
        return literal(ops.extreme(dtype, highest=combiner == "Minimum"), dtype)
    return literal(int(combiner in ("Mul", "And")), dtype)


def _fills_its_buffer(value: Lazy) -> bool:
    place = value.layout
    assert place is not None
    return math.prod(place.buffer.shape) == value.size and place == place.buffer.whole().reshape(
        value.shape
    )
