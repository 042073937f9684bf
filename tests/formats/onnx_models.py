"""Small ONNX models, and ONNX Runtime as the judge of what they mean."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

import graphviz_opt as gvo
from graphviz_opt import formats
from graphviz_opt.ir.verify import verify
from tests.support import MODES, assert_close


def parse(text, opset=17, ir_version=8, **weights):
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "custom" : 1]>'
    model = parser.parse_model(f"{header} {text}")
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


def one_node(op, x, *weights, opset=19, shape=None, **attrs):
    """A model that applies an op to the input "x" and then to weights, any of which may be None."""
    names = ["" if weight is None else f"w{index}" for index, weight in enumerate(weights)]
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], ["y"], **attrs)],
        op,
        [helper.make_tensor_value_info("x", kind, shape or x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(w, name) for w, name in zip(weights, names, strict=True) if name],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def run_in_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def ints(*numbers):
    return np.array(numbers, "int64")


def saved(graph, opset=None):
    model = formats.to_onnx(graph, opset)
    onnx.checker.check_model(model, full_check=True)
    return model


def ops_in(model):
    return [node.op_type for node in model.graph.node]


def check_against_runtime(model, feeds, modes=MODES, opsets=(None,)):
    """As loaded and optimized, the graph gives the model's results when run and when saved."""
    expected = run_in_runtime(model, feeds)
    original = gvo.load(model)
    graph = gvo.optimize(original).graph
    verify(original)
    verify(graph)
    runs = [gvo.compile(graph, mode).run(feeds).values() for mode in modes]
    runs += [gvo.compile(original, mode).run(feeds).values() for mode in modes[:1]]
    runs += [run_in_runtime(saved(g, n), feeds) for g in (original, graph) for n in opsets]
    for results in runs:
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted)
    return graph
