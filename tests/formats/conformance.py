"""Runs ONNX's own node tests. The test suite and benchmarks/models.py share it."""

import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper

import graphviz_opt as gvo
from graphviz_opt import formats, ops
from graphviz_opt.ir.verify import verify


@functools.cache
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def as_arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def feeds_of(model, values):
    return dict(zip((item.name for item in model.graph.input), as_arrays(values), strict=False))


def compare(case, actual, expected):
    """At the case's own tolerance, except that float16 may be two roundings away, not one."""
    for got, wanted in zip(actual, as_arrays(expected), strict=True):
        rtol = max(case.rtol, 2e-3 if wanted.dtype == np.float16 else 0)
        if wanted.dtype.name == "bfloat16":  # as ONNX's own runner compares them
            assert got.dtype == wanted.dtype
            got, wanted, rtol = got.astype("float32"), wanted.astype("float32"), max(rtol, 2**-6)
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=case.atol, strict=True)


def outcome(case, mode):
    """'passed', 'refused', or 'random' if the results are draws, whose types alone can be compared.

    A wrong answer or a crash is raised, as is a model that won't open.
    """
    graph = gvo.optimize(formats.load(case.model)).graph
    verify(graph)
    program = gvo.compile(graph, mode)
    for inputs, outputs in case.data_sets:
        try:
            results = program.run(feeds_of(case.model, inputs))
        except gvo.Error:
            return "refused"
        if any(node.op in ops.RANDOM_OPS for node in graph.nodes):
            assert list(map(gvo.Spec.of, results.values())) == list(map(gvo.Spec.of, outputs))
            return "random"
        compare(case, results.values(), outputs)
    return "passed"
