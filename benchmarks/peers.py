"""The workloads under other compilers, written as their own experts would write them.

Each function gives an `Entry`, or None where that peer has no form of the workload.
"""

import math
import types

import numpy as np
from harness import Entry
from workloads import chain as numpy_chain

from graphviz_opt.measure.timing.runs import core_count


def in_jax(function):
    """The same source, reading jax.numpy for NumPy and jax.nn for what NumPy lacks."""
    import jax

    def zero_state(like, size):
        return jax.numpy.zeros((len(like), size), like.dtype)

    def conv(x, weight, bias, padding):
        return jax.lax.conv(x, weight, (1, 1), [(padding, padding)] * 2) + bias[:, None, None]

    def max_pool(x, size):
        window = (1, 1, size, size)
        return jax.lax.reduce_window(x, -math.inf, jax.lax.max, window, window, "VALID")

    if function.__name__ in ("sigmoid", "softmax", "gelu"):
        return getattr(jax.nn, function.__name__)
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(scope.get(name), types.FunctionType):
            scope[name] = in_jax(scope[name])
    scope["np"] = jax.numpy
    own = {"zero_state": zero_state, "conv": conv, "max_pool": max_pool}
    scope["nn"] = types.SimpleNamespace(**vars(jax.nn), **own)
    return types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


def jax_step(step, arguments, writes, waits=True):
    """`step` returns a result and new values for its first `writes` arguments, which it donates."""
    import jax

    arguments = jax.tree.map(jax.numpy.array, tuple(arguments))
    state, rest = list(arguments[:writes]), arguments[writes:]
    compiled = jax.jit(step, donate_argnums=range(writes), keep_unused=True)

    def call():
        result, state[:] = compiled(*state, *rest)
        if waits:  # the results of one call are ready together, so waiting for one is enough
            (state[0] if result is None else result).block_until_ready()
        return result

    return Entry(call, lambda: state)


def jax(workload, arguments, waits=True):
    """On a GPU, where no other contestant waits for a call to end, JAX need not either."""
    import jax

    def chain_into(out, x, y):
        return None, [in_jax(numpy_chain)(x, y)]

    def adam(w, mean, square, gradient):
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient * gradient
        return None, [w - 0.001 * mean / (jax.numpy.sqrt(square) + 1e-8), mean, square]

    if workload.writes:
        step = {"chain_into": chain_into, "adam": adam}[workload.function.__name__]
        return jax_step(step, arguments, workload.writes, waits)
    arrays = [jax.numpy.array(array) for array in (*arguments, *workload.weights())]
    compiled = jax.jit(in_jax(workload.function))
    if not waits:
        return Entry(lambda: compiled(*arrays))
    if isinstance(compiled(*arrays), tuple):
        return Entry(lambda: [result.block_until_ready() for result in compiled(*arrays)])
    return Entry(lambda: compiled(*arrays).block_until_ready())


def torch(workload, arguments):
    import torch
    from torch.nn import functional

    def chain(x, y):
        return (x * 1 + 0) / 3 * y + torch.relu(x - y) / 7

    def chain_into(out, x, y):
        out.copy_(chain(x, y))

    def lstm_gates(gates, cell):
        write, forget, candidate, read = gates.chunk(4, -1)
        cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return read.sigmoid() * cell.tanh(), cell

    def adam(w, mean, square, gradient):
        mean.mul_(0.9).add_(gradient, alpha=0.1)
        square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        w.addcdiv_(mean, square.sqrt() + 1e-8, value=-0.001)

    function = {
        "chain": chain,
        "chain_into": chain_into,
        "gelu": lambda x: functional.gelu(x, approximate="tanh"),
        "lstm_gates": lstm_gates,
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
        "adam": adam,
    }.get(workload.function.__name__)
    torch.set_grad_enabled(False)
    if workload.function.__name__ == "dense":
        w, b = map(torch.tensor, workload.weights())
        function = torch.nn.Sequential(torch.nn.Linear(*w.shape), torch.nn.ReLU()).eval()
        function[0].load_state_dict({"weight": w.T, "bias": b})
    if function is None:
        return None
    tensors = [torch.tensor(array) for array in arguments]
    with torch._inductor.utils.config.patch(freezing=True):  # lets it pack constant weights
        compiled = torch.compile(function, dynamic=False)
        compiled(*(tensor.clone() for tensor in tensors))
    return Entry(lambda: compiled(*tensors), lambda: tensors[: workload.writes])


_ONNX_CHAIN = """a = Mul(x, one) b = Add(a, zero) c = Div(b, three) d = Mul(c, y)
    e = Sub(x, y) f = Relu(e) g = Div(f, seven) r = Add(d, g)"""
# Parameters, results and nodes. An in-place workload writes its results over its first parameters.
_ONNX = {
    "chain": ("x y", "r", _ONNX_CHAIN),
    "chain_into": ("out x y", "r", _ONNX_CHAIN),
    "gelu": ("x", "r", 'r = Gelu<approximate="tanh">(x)'),
    "softmax": ("x", "r", "r = Softmax(x)"),
    "layer_norm": ("x scale bias", "r", "r = LayerNormalization(x, scale, bias)"),
    "dense": ("x", "r", "p = MatMul(x, weight0) s = Add(p, weight1) r = Relu(s)"),
    "lstm_gates": (
        "gates cell",
        "h c",
        """i, f, g, o = Split<axis=1, num_outputs=4>(gates)
        si = Sigmoid(i) sf = Sigmoid(f) tg = Tanh(g) so = Sigmoid(o) kept = Mul(sf, cell)
        new = Mul(si, tg) c = Add(kept, new) tc = Tanh(c) h = Mul(so, tc)""",
    ),
    "adam": (
        "w m v g",
        "w2 m2 v2",
        """a = Mul(m, beta1) b = Mul(g, tenth) m2 = Add(a, b)
        c = Mul(v, beta2) d = Mul(g, milli) e = Mul(d, g) v2 = Add(c, e)
        f = Mul(m2, milli) h = Sqrt(v2) i = Add(h, epsilon) j = Div(f, i) w2 = Sub(w, j)""",
    ),
}
_NUMBERS = {
    "zero": 0, "one": 1, "three": 3, "seven": 7, "half": 0.5, "tenth": 0.1, "milli": 0.001,
    "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8,
    "root": math.sqrt(2 / math.pi), "cubic": 0.044715,
}  # fmt: skip
_CONSTANTS = {name: np.array(value, "float32") for name, value in _NUMBERS.items()}


def onnx_session(model):
    """Every graph optimization is on by default."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = core_count(), 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime(workload, arguments):
    import onnx.parser
    from onnxruntime import OrtValue

    if workload.function.__name__ not in _ONNX:
        return None
    parameters, results, nodes = _ONNX[workload.function.__name__]
    feeds = {name: array.copy() for name, array in zip(parameters.split(), arguments, strict=True)}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    outputs = ", ".join(f"float[] {name}" for name in results.split())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> g ({inputs}) => ({outputs}) {{ {nodes} }}'
    )
    fixed = _CONSTANTS | {f"weight{i}": weight for i, weight in enumerate(workload.weights())}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in fixed.items())
    session = onnx_session(model.SerializeToString())
    if not workload.writes:
        return Entry(lambda: session.run(None, feeds))
    binding = session.io_binding()
    values = [OrtValue.ortvalue_from_numpy(array) for array in feeds.values()]
    for name, value in zip(feeds, values, strict=True):
        binding.bind_ortvalue_input(name, value)
    for name, value in zip(results.split(), values, strict=False):
        binding.bind_ortvalue_output(name, value)
    return Entry(
        lambda: session.run_with_iobinding(binding),
        lambda: [value.numpy() for value in values[: workload.writes]],
    )


def _numexpr(expression, **arrays):
    """Parsed once. Constants are passed as float32, since a literal would make it all float64."""
    import numexpr

    names, uses_vml = numexpr.necompiler.getExprNames(expression, {})
    compiled = numexpr.NumExpr(expression, [(name, float) for name in names])
    operands = [(_CONSTANTS | arrays)[name] for name in names]
    out = arrays.get("out")
    return lambda: compiled(*operands, out=out, order="K", casting="safe", ex_uses_vml=uses_vml)


def numexpr(workload, arguments):
    chain = "(x * one + zero) / three * y + where(x - y > zero, x - y, zero) / seven"
    arrays = [array.copy() for array in arguments]
    match workload.function.__name__, arrays:
        case "chain", [x, y]:
            return Entry(_numexpr(chain, x=x, y=y))
        case "gelu", [x]:
            return Entry(_numexpr("half * x * (one + tanh(root * (x + cubic * x * x * x)))", x=x))
        case "chain_into", [out, x, y]:
            steps = [_numexpr(chain, x=x, y=y, out=out)]
        case "adam", [w, m, v, g]:
            steps = [
                _numexpr("beta1 * m + tenth * g", m=m, g=g, out=m),
                _numexpr("beta2 * v + milli * g * g", v=v, g=g, out=v),
                _numexpr("w - milli * m / (sqrt(v) + epsilon)", w=w, m=m, v=v, out=w),
            ]
        case _:
            return None

    def call():
        for step in steps:
            step()

    return Entry(call, lambda: arrays[: workload.writes])


PEERS = {peer.__name__: peer for peer in (jax, torch, onnxruntime, numexpr)}
