"""Nests that are written out, each with one size left open, and NumPy's answer to each."""

import numpy as np

from graphviz_opt.ir.scalar import apply
from graphviz_opt.ir.sizes import symbol
from graphviz_opt.ir.spec import FLOAT32
from graphviz_opt.loops.interpret import interpret
from graphviz_opt.loops.lazy import Buffer
from graphviz_opt.loops.nest import NestBuilder, identity
from graphviz_opt.loops.schedule import Schedule
from graphviz_opt.targets import target

N = symbol("n")


def online_softmax(rows=5):
    """One pass finds the maximum and the sum together, by rescaling the sum as it goes."""
    b = NestBuilder()
    x, y = (b.parameter(name, FLOAT32, (rows, N)) for name in "xy")
    with b.loop("i", rows) as i:
        top, total = b.local("top", identity("Maximum", FLOAT32)), b.local("total", zero())
        with b.loop("j", N) as j:
            old, value = top.at(), x.at(i, j)
            new = apply("Maximum", old, value)
            b.store(total.at(), total.at() * apply("Exp", old - new) + apply("Exp", value - new))
            b.store(top.at(), new)
        with b.loop("j", N) as j:
            b.store(y.at(i, j), apply("Exp", x.at(i, j) - top.at()) / total.at())
    return Schedule(b.finish())


def product(depth=9, columns=20, rows=N):
    b = NestBuilder()
    shapes = {"a": (rows, depth), "b": (depth, columns), "c": (rows, columns)}
    left, right, out = (b.parameter(name, FLOAT32, shape) for name, shape in shapes.items())
    with b.loop("i", rows) as i, b.loop("j", columns) as j:
        total = b.local("total", zero())
        with b.loop("k", depth) as k:
            b.store(total.at(), left.at(i, k), right.at(k, j), combiner="Add")
        b.store(out.at(i, j), total.at())
    return Schedule(b.finish())


def padded_convolution(height=6):
    b = NestBuilder()
    shapes = {"x": (height, N), "w": (3, 3), "y": (height, N)}
    x, w, y = (b.parameter(name, FLOAT32, shape) for name, shape in shapes.items())
    with b.loop("i", height) as i, b.loop("j", N) as j:
        total = b.local("total", zero())
        with b.loop("r", 3) as r, b.loop("s", 3) as s:
            pixel = x.at(i + r + -1, j + s + -1, is_padded=True)
            b.store(total.at(), pixel * w.at(r, s), combiner="Add")
        b.store(y.at(i, j), total.at())
    return Schedule(b.finish())


def zero():
    return identity("Add", FLOAT32)


def result_of(loops, way, n, *inputs):
    """The last parameter, after a run by "numpy", "numpy in order", "cpu" or "cuda"."""
    nest = loops.nest.with_sizes(n=n)
    arrays = [Buffer("input", p.dtype, p.shape).whole().allocated() for p in nest.parameters]
    arrays[-1][...] = np.nan
    for array, values in zip(arrays, inputs, strict=False):
        array[...] = values
    if way.startswith("numpy"):
        interpret(loops.nest, arrays, *[1] * (way != "numpy"))
    else:
        for call in target(way).launcher(nest, arrays):
            call()
    return arrays[-1]
