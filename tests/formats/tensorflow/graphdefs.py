"""Writes small GraphDefs, as TensorFlow would."""

import numpy as np
from tensorboard.compat.proto import graph_pb2, types_pb2

import graphviz_opt as gvo
from graphviz_opt.formats.tensorflow import load_graphdef
from graphviz_opt.ir.verify import verify
from tests.support import assert_close

STRING, RESOURCE, BFLOAT16 = types_pb2.DT_STRING, types_pb2.DT_RESOURCE, types_pb2.DT_BFLOAT16
_RENAMED = {"float16": "half", "float32": "float", "float64": "double"}


def type_number(dtype):
    name = np.dtype(dtype).name
    return types_pb2.DataType.Value(f"DT_{_RENAMED.get(name, name).upper()}")


def set_shape(message, shape):
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=size)


def add_node(nodes, name, op, *inputs, **attrs):
    node = nodes.add(name=name, op=op, input=inputs)
    for key, value in attrs.items():
        attr = node.attr[key]
        if key == "shape":
            set_shape(attr.shape, value)
        elif isinstance(value, dict):
            attr.CopyFrom(type(attr)(**value))
        elif isinstance(value, np.ndarray):
            attr.tensor.dtype = type_number(value.dtype)
            attr.tensor.tensor_content = value.tobytes()
            set_shape(attr.tensor.tensor_shape, value.shape)
        elif isinstance(value, np.dtype | type):
            attr.type = type_number(value)
        elif isinstance(value, list):
            attr.list.i.extend(value)
        elif isinstance(value, str):
            attr.s = value.encode()
        else:
            setattr(attr, {bool: "b", int: "i", float: "f"}[type(value)], value)
    return name


class GraphDef:
    def __init__(self, producer=2000):
        self.message = graph_pb2.GraphDef(versions={"producer": producer})

    def node(self, name, op, *inputs, **attrs):
        return add_node(self.message.node, name, op, *inputs, **attrs)

    def placeholder(self, name, shape=(2,), dtype=np.float32):
        return self.node(name, "Placeholder", dtype=dtype, shape=shape)

    def constant(self, name, value, *control):
        value = np.asarray(value)
        return self.node(name, "Const", *control, value=value, dtype=value.dtype)

    def variable(self, name, op="VariableV2", shape=(2,), **attrs):
        return self.node(name, op, dtype=np.float32, shape=shape, **attrs)

    def function(self, name, parameters, returns, nodes, effects=()):
        """`nodes` holds (name, op, inputs, attrs), and `returns` maps results to their sources."""
        function = self.message.library.function.add(
            ret=returns, control_ret={effect: effect for effect in effects}
        )
        function.signature.name = name
        for parameter in parameters:
            function.signature.input_arg.add(name=parameter)
        for result in returns:
            function.signature.output_arg.add(name=result)
        for node_name, op, inputs, attrs in nodes:
            add_node(function.node_def, node_name, op, *inputs, **attrs)

    def load(self, outputs=None):
        graph = load_graphdef(self.message.SerializeToString(), "graph", outputs)
        verify(graph)
        return graph

    def program(self, outputs=None):
        return gvo.compile(self.load(outputs), "eager")


def calling(function):
    return {"f": {"func": {"name": function}}}


def floats(*values):
    return np.array(values, np.float32)


def check_op(op, inputs, expected, known=("all", "axes", "shapes", "nothing"), **attrs):
    """One op gives the expected results, however little the file says about its inputs.

    Inputs given as lists or Python integers are shapes and axes. With "all" or "axes" known they
    are constants, and with "all" or "shapes" known the other inputs have fixed shapes.
    """
    expected = expected if isinstance(expected, list) else [expected]
    outputs = [f"op:{slot}" for slot in range(len(expected))]
    for level in known:
        graphdef, feeds = GraphDef(), {}
        for index, value in enumerate(inputs):
            name, is_data = f"in{index}", isinstance(value, np.ndarray | np.generic)
            array = np.asarray(value, None if is_data else np.int32)
            if level in ("all", "axes") and not is_data:
                graphdef.constant(name, array)
                continue
            shapes = {"axes": (-1,) * array.ndim, "nothing": None} if is_data else {}
            graphdef.placeholder(name, shapes.get(level, array.shape), array.dtype)
            feeds[name] = array
        graphdef.node("op", op, *(f"in{index}" for index in range(len(inputs))), **attrs)
        graph = graphdef.load(outputs)
        if level == "all":
            assert [out.tensor.spec.shape for out in graph.outputs] == [e.shape for e in expected]
        optimized_mode = "fused" if level == "all" else "eager"
        for version, mode in [(graph, "eager"), (gvo.optimize(graph).graph, optimized_mode)]:
            results = gvo.compile(version, mode).run(feeds)
            for name, wanted in zip(outputs, expected, strict=True):
                assert_close(results[name], wanted)
