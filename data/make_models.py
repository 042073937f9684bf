"""Writes the example ONNX models: `python data/make_models.py [FOLDER]`.

They are built with ONNX's own helpers, node by node, in the roundabout way of a real exporter.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 13, 8  # before LayerNormalization and Gelu were ops


class Sketch:
    """`sketch.Add(x, 1.0)` adds a node. Numbers and arrays become initializers."""

    def __init__(self):
        self.nodes, self.weights, self.scope = [], [], ""
        self.random = np.random.RandomState(0)  # whose stream never changes between versions

    def __getattr__(self, op):
        def add_node(*operands, **attributes):
            earlier = sum(node.name.startswith(f"{self.scope}/{op}_") for node in self.nodes)
            name = f"{self.scope}/{op}_{earlier}"
            inputs = [item if isinstance(item, str) else self.constant(item) for item in operands]
            self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
            return name

        return add_node

    def constant(self, value):
        array, name = np.asarray(value), f"{self.scope}/constant_{len(self.weights)}"
        dtype = "float32" if array.dtype.kind == "f" else "int64"
        self.weights.append(numpy_helper.from_array(array.astype(dtype), name))
        return name

    def normal(self, *shape, scale=0.2):
        return scale * self.random.standard_normal(shape)

    def model(self, description, inputs, outputs):
        """The last node makes the one output. Both dicts map names to shapes."""
        self.nodes[-1].output[:] = outputs
        ports = [
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in side.items()]
            for side in (inputs, outputs)
        ]
        model = helper.make_model(
            helper.make_graph(self.nodes, "example", *ports, self.weights),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="graphviz_opt",
            doc_string=description,
        )
        onnx.checker.check_model(model, full_check=True)
        return model


def classifier():
    g = Sketch()
    g.scope = "/scale"
    x = g.Div("image", 255.0)
    for number, (before, after) in enumerate([(1, 8), (8, 16)], 1):
        g.scope = f"/block{number}"
        x = g.Conv(x, g.normal(after, before, 3, 3), pads=[1, 1, 1, 1])
        scale, bias, mean, variance = (usual + g.normal(after) for usual in (1, 0, 0, 1))
        x = g.Relu(g.BatchNormalization(x, scale, bias, mean, variance))
        x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    g.scope = "/head"
    batch = g.Unsqueeze(g.Gather(g.Shape(x), 0), [0])
    x = g.Dropout(g.Reshape(x, g.Concat(batch, [16 * 7 * 7], axis=0)))
    g.Softmax(g.Add(g.MatMul(x, g.normal(16 * 7 * 7, 10, scale=0.05)), g.normal(10)), axis=-1)
    return g.model(
        "A small image classifier with random weights.",
        {"image": ["batch", 1, 28, 28]},
        {"chances": ["batch", 10]},
    )


def encoder(width=32, heads=4):
    g = Sketch()

    def dense(x, before, after):
        return g.Add(g.MatMul(x, g.normal(before, after)), g.normal(after))

    def layer_norm(x):
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5))
        return g.Add(g.Mul(g.Div(centred, deviation), 1 + g.normal(width)), g.normal(width))

    def reshape(x, *last):
        first = [g.Unsqueeze(g.Gather(g.Shape(x), axis), [0]) for axis in (0, 1)]
        return g.Reshape(x, g.Concat(*first, last, axis=0))

    def by_head(x, order):
        return g.Transpose(reshape(dense(x, width, width), heads, width // heads), perm=order)

    g.scope = "/attention"
    queries, keys = by_head("x", [0, 2, 1, 3]), by_head("x", [0, 2, 3, 1])
    weights = g.Softmax(g.Div(g.MatMul(queries, keys), (width // heads) ** 0.5), axis=-1)
    mixed = g.Transpose(g.MatMul(weights, by_head("x", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = layer_norm(g.Add("x", dense(reshape(mixed, width), width, width)))
    g.scope = "/feed_forward"
    wide = dense(x, width, 4 * width)
    gelu = g.Mul(g.Mul(wide, g.Add(g.Erf(g.Div(wide, 2**0.5)), 1.0)), 0.5)
    layer_norm(g.Add(x, dense(gelu, 4 * width, width)))
    shape = ["batch", "tokens", width]
    return g.model("A transformer encoder block with random weights.", {"x": shape}, {"y": shape})


def surprise(epsilon):
    g = Sketch()
    g.Neg(g.Log(g.Add("chance", epsilon) if epsilon else "chance"))
    formula = f"-log(chance + {epsilon})" if epsilon else "-log(chance)"
    return g.model(formula, {"chance": ["count"]}, {"surprise": ["count"]})


def main(folder):
    models = {
        "classifier": classifier(),
        "encoder": encoder(),
        "surprise": surprise(1e-8),
        "surprise_careless": surprise(0),
    }
    for name, model in models.items():
        onnx.save(model, Path(folder, f"{name}.onnx"))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent)
