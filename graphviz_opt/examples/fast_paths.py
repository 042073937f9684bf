"""The eager fast paths, each beside the straightforward code that it replaces."""

import threading
from collections.abc import Callable

import numpy as np

from graphviz_opt import nn, ops
from graphviz_opt.frontend import trace
from graphviz_opt.frontend.tracer import record
from graphviz_opt.ir import Graph
from graphviz_opt.ir.interpret import interpret
from graphviz_opt.ir.spec import Array
from graphviz_opt.measure.timing.overhead import FastPath, Overhead, measure_overhead
from graphviz_opt.measure.timing.race import Job, Progress
from graphviz_opt.run.program import Program
from graphviz_opt.targets import eager

from .programs import normal

_USUAL_SECONDS = 2.0


def overhead(
    budget: float | None = None,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> Overhead:
    """Microseconds per op on small arrays, with each fast path of eager execution on and off."""
    job = Job.start(budget, _USUAL_SECONDS, progress, stop)
    cases = (prepared_dispatch, cached_constants, cached_zero_state, dropout_shortcut, step_counter)
    return measure_overhead([case() for case in cases], job)


def _prepared(graph: Graph, *arrays: Array) -> Callable[[], Array]:
    run = eager.prepare(graph, np)
    return lambda: run(*arrays)[0]


def _op_count(graph: Graph) -> int:
    return sum(bool(node.inputs) for node in graph.nodes)


def prepared_dispatch() -> FastPath:
    def polynomial(x: Array, y: Array) -> Array:
        for _ in range(8):
            x = x * y + y
        return x

    arrays = normal(16), normal(16, scale=0.3, seed=1)
    graph = trace(polynomial, *arrays)
    return FastPath(
        "prepared dispatch",
        "an interpreter looks up each op and its operands on every call",
        off=lambda: interpret(graph, arrays, np)[0],
        on=_prepared(graph, *arrays),
        ops=_op_count(graph),
    )


def cached_constants() -> FastPath:
    x, factors = normal(16), [1 + index / 64 for index in range(16)]
    made_once = [np.asarray(factor, x.dtype) for factor in factors]

    def converted_each_time() -> Array:
        product = x
        for factor in factors:
            product = np.multiply(product, np.asarray(factor, np.result_type(product, factor)))
        return product

    def converted_once() -> Array:
        product = x
        for factor in made_once:
            product = np.multiply(product, factor)
        return product

    return FastPath(
        "cached constants",
        "each Python number gets a dtype and an array on every call",
        off=converted_each_time,
        on=converted_once,
        ops=len(factors),
    )


def cached_zero_state() -> FastPath:
    batch = normal(64, 32)
    return FastPath(
        "the cached zero state",
        "64×256 zeros are allocated and filled on every call",
        off=lambda: np.zeros((len(batch), 256), batch.dtype),
        on=lambda: nn.zero_state(batch, 256),
    )


def dropout_shortcut() -> FastPath:
    x, keep_prob, seed = normal(16), np.ones((), "float32"), np.zeros((), "uint64")
    graph = trace(lambda *operands: record(ops.Dropout, *operands), x, keep_prob, seed)
    general = Program(graph, "eager", "cpu")
    return FastPath(
        "the dropout shortcut",
        "with keep_prob=1, a mask that keeps everything is drawn and applied",
        off=lambda: general(x, keep_prob, seed),
        on=lambda: nn.dropout(x, 1.0, 0),
    )


def step_counter() -> FastPath:
    """Both sides are divided by the ops of the step without its counter."""

    def step(w: Array, x: Array, y: Array) -> Array:
        return w - 0.01 * (x.T @ (x @ w - y))

    def counted_step(w: Array, x: Array, y: Array, count: Array) -> Array:
        count += 1
        return step(w, x, y)

    arrays, count = (normal(3, 1), normal(64, 3), normal(64, 1)), np.zeros((), "int64")
    graph = trace(step, *arrays)
    return FastPath(
        "no step counter",
        "each SGD step also counts itself, though nothing reads the count",
        off=_prepared(trace(counted_step, *arrays, count), *arrays, count),
        on=_prepared(graph, *arrays),
        ops=_op_count(graph),
        changes_workload=True,
    )
