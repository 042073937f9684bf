"""What the tests of the passes share."""

import copy

import numpy as np

import graphviz_opt as gvo
from graphviz_opt.ir import Builder, Graph, Spec
from graphviz_opt.ir.verify import verify
from graphviz_opt.passes import DEFAULT_PIPELINE
from tests.support import assert_close, assert_same_bits

FLOATS = ("float16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
UNFUSED = [name for name in DEFAULT_PIPELINE if name != "loop_fusion"]


def special(dtype="float32"):
    """The values that wrong rewrites stumble on."""
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, limits.max, limits.min], dtype)
    limits = np.finfo(dtype)
    extremes = [limits.max, -limits.max, limits.tiny, limits.smallest_subnormal]
    return np.array([0.0, -0.0, 1, -1, 0.1, 41, np.inf, -np.inf, np.nan, *extremes], dtype)


def build(body, **arrays):
    """A graph made from ops directly. `body` returns a value, or a dict of named ones."""
    builder = Builder()
    specs = {name: a if isinstance(a, Spec) else Spec.of(a) for name, a in arrays.items()}
    result = body(*(builder.input(name, spec) for name, spec in specs.items()))
    return builder.finish(result if isinstance(result, dict) else {"out": result})


def optimized(source, *args, level="default", passes=UNFUSED, allow=()):
    """Optimize a function or a graph, checking that each step is valid and has its sentence."""
    graph = source if isinstance(source, Graph) else gvo.trace(source, *args)
    result = gvo.optimize(graph, level, passes, allow)
    for editor in result.replay():
        verify(editor.graph())
    for item in (*result.steps, *result.refusals):
        assert item.reason.endswith(".") and ". " not in item.reason.replace("...", ""), item
    return result


def outcome(function, args):
    """A call's results, and then its arguments as it left them."""
    args = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        results = function(*args)
    return [*(results if isinstance(results, tuple | list) else [results]), *args]


def agrees(function, *args, compare=assert_close, oracle=None, **options):
    """Optimize, and compare eager execution with NumPy's."""
    result = optimized(function, *args, **options)
    actual = outcome(gvo.compile(result.graph, "eager"), args)
    for got, wanted in zip(actual, outcome(oracle or function, args), strict=True):
        compare(got, wanted)
    return result


def same_bits(function, *args, level="exact", **options):
    return agrees(function, *args, compare=assert_same_bits, level=level, **options)


def run(graph, mode="eager", **feeds):
    return gvo.compile(graph, mode).run(feeds)


def rules_of(result):
    return [step.rule for step in result.steps]


def refusal_of(result, rule):
    (refusal,) = [item for item in result.refusals if item.rule == rule]
    return refusal


def producer(graph, output=0):
    return graph.by_id[graph.outputs[output].tensor.node]


def spelt(graph, name):
    """A node as `Identity(x, ^ones)`."""
    node = graph[name]
    control = sorted(f"^{graph.by_id[key].name}" for key in node.control)
    return f"{node.op}({', '.join([*map(str, node.inputs), *control])})"
