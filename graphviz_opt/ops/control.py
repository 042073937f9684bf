"""Control flow: ops that run one of their regions, or run one again and again.

A region is closed, so whatever it needs from outside is *captured*: one more operand of its owner.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Graph, Op, Spec, dims
from graphviz_opt.ir.interpret import interpret
from graphviz_opt.ir.spec import Array

# How a region is run. An executor passes its own, which is compiled.
RunRegion = Callable[[Graph, Sequence[Array], Any], Sequence[Array]]
NO_TRIP_COUNT = np.int64(np.iinfo(np.int64).max)
_BELIEVABLE_TRIPS = 100_000
_most_iterations: ContextVar[int | None] = ContextVar("most iterations", default=None)


@contextmanager
def loops_bounded(most: int = 2_000) -> Iterator[None]:
    """For a run on made-up inputs, on which a loop need never end."""
    token = _most_iterations.set(most)
    try:
        yield
    finally:
        _most_iterations.reset(token)


def _interpreted(region: Graph, arrays: Sequence[Array], xp: Any) -> Sequence[Array]:
    return [result.copy() for result in interpret(region, arrays, xp)]


def common_type(a: Spec, b: Spec) -> Spec:
    """What is known of a tensor that has one of two types."""
    if a.dtype != b.dtype:
        raise Error(f"a result is {a.dtype} on one path, and {b.dtype} on another")
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return Spec(None, a.dtype)
    return Spec([m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)], a.dtype)


def _infer_if(condition: Spec, *captured: Spec, then: Graph, otherwise: Graph) -> list[Spec]:
    if len(then.outputs) != len(otherwise.outputs):
        raise Error("its branches have different numbers of results")
    pairs = zip(then.outputs, otherwise.outputs, strict=True)
    return [common_type(a.tensor.spec, b.tensor.spec) for a, b in pairs]


def _if(
    xp: Any,
    test: Array,
    *captured: Array,
    then: Graph,
    otherwise: Graph,
    run: RunRegion = _interpreted,
) -> list[Array]:
    return list(run(then if test else otherwise, captured, xp))


# The condition has one element. Each branch has an input for each further operand.
If = Op("If", _infer_if, _if, pure=False, regions=("then", "otherwise"))


def _infer_loop(*operands: Spec, body: Graph, carried: int) -> list[Spec]:
    """The body's inputs have types that hold in every iteration, and so after the last."""
    outside = {size for spec in operands for size in spec.shape or ()}

    def seen_from_outside(spec: Spec, *leading: None) -> Spec:
        sizes = (n if isinstance(n, int) or n in outside else None for n in spec.shape or ())
        return Spec(None if spec.shape is None else (*leading, *sizes), spec.dtype)

    kept = [seen_from_outside(node.outputs[0].spec) for node in body.inputs[2 : 2 + carried]]
    return kept + [seen_from_outside(out.tensor.spec, None) for out in body.outputs[1 + carried :]]


def _loop(
    xp: Any,
    trips: Array,
    goes_on: Array,
    *operands: Array,
    body: Graph,
    carried: int,
    run: RunRegion = _interpreted,
) -> list[Array]:
    state, captured, most = operands[:carried], operands[carried:], _most_iterations.get()
    rows: list[Sequence[Array]] = []
    has_run = False
    for iteration in range(int(trips)):
        if not goes_on:
            break
        if iteration == most and trips > _BELIEVABLE_TRIPS:
            raise Error(f"it has not ended after {most:,} iterations, which is the limit here")
        counter = xp.asarray(iteration, np.int64)
        goes_on, *results = run(body, [counter, goes_on, *state, *captured], xp)
        state, has_run = tuple(results[:carried]), True
        rows += [results[carried:]] if results[carried:] else []
    if has_run:
        return [*state, *map(xp.stack, zip(*rows, strict=True))]
    return [*(array.copy() for array in state), *_no_rows(xp, body, operands, carried)]


def _no_rows(xp: Any, body: Graph, operands: Sequence[Array], carried: int) -> Iterator[Array]:
    sizes: dict[dims.Dim, int] = {}
    for node, array in zip(body.inputs[2:], operands, strict=True):
        sizes |= zip(node.outputs[0].spec.shape or (), array.shape, strict=False)
    for spec in (output.tensor.spec for output in body.outputs[1 + carried :]):
        shape = (n if isinstance(n, int) else sizes.get(n, 0) for n in spec.shape or ())
        yield xp.empty((0, *shape), spec.dtype)


# Loop(trips, condition, *state, *captured) has `carried` tensors of state. Its body gets the number
# of the iteration in place of `trips`, and gives the next condition, the next state, and any
# further results, which are stacked along a new first axis.
Loop = Op("Loop", _infer_loop, _loop, pure=False, regions=("body",), repeats=True)
