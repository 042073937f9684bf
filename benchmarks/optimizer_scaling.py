"""Times the optimizer on graphs of 1,000 to 100,000 nodes. The budget is 1 ms a node.

python benchmarks/optimizer_scaling.py [--sizes 1000 10000] [--graphs chain fan] [--passes]
"""

import argparse
import platform
import sys
import time

import numpy as np

import graphviz_opt as gvo
from graphviz_opt.passes import DEFAULT_PIPELINE

BUDGET_MS = 1.0
X = np.ones((4, 8), "float32")
WEIGHTS = np.linspace(-1, 1, 64, dtype="float32").reshape(8, 8)


def chain(x, repeats):
    """Deep, with something to rewrite at almost every node."""
    for _ in range(repeats):
        x = np.tanh(x * 1 / 4 + x)
    return x


def identities(x, repeats):
    """Deep, and all of it goes."""
    for _ in range(repeats):
        x = (x * 1).T
    return x


def fan(x, repeats):
    """One value with many readers, and one node with many operands."""
    return np.concatenate([np.exp(x * 1 + index) / 4 for index in range(repeats)])


def duplicates(x, repeats):
    """Wide, with every branch the same, and every branch an output."""
    return [np.exp(x) / 3 for _ in range(repeats)]


def layers(x, repeats):
    """A network, with scales to fold and a softmax to recognise in each layer."""
    for _ in range(repeats):
        x = np.maximum((x @ WEIGHTS + 1) * 0.3, 0)
        powers = np.exp(x - x.max(-1, keepdims=True))
        x = powers / powers.sum(-1, keepdims=True)
    return x


def writes(x, repeats):
    """Copies and in-place writes, which need alias analysis."""
    for _ in range(repeats):
        old = x * 1
        step = old / 4
        step += 1
        x += step
    return x


def accumulation(x, repeats):
    """One temporary, updated in place again and again."""
    total = np.zeros_like(x)
    for _ in range(repeats):
        total += np.sin(total + x)
    return total


def gradient(x, repeats):
    """A backward pass, which reads values from all along the forward one."""

    def loss(x):
        for _ in range(repeats):
            x = np.tanh(x) * x + 1
        return x.sum()

    return gvo.grad(loss)(x)


GRAPHS = {
    f.__name__: f
    for f in (chain, identities, fan, duplicates, layers, writes, accumulation, gradient)
}


def graph_of_size(function, nodes):
    sample = 20
    per_repeat = len(gvo.trace(function, X, sample).nodes) / sample
    return gvo.trace(function, X, round(nodes / per_repeat))


def milliseconds(graph, passes=None):
    """CPU time, which other programs on the machine disturb less than they do the clock."""
    start = time.process_time()
    result = gvo.optimize(graph, passes=passes)
    return result, 1000 * (time.process_time() - start)


def print_passes(graph):
    nodes = len(graph.nodes)
    for name in DEFAULT_PIPELINE:
        result, spent = milliseconds(graph, [name])
        graph = result.graph
        print(f"  {name:<28}{len(result.steps):>8}{spent / 1000:>9.2f}{spent / nodes:>11.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--passes", action="store_true", help="also time each pass on its own")
    options = parser.parse_args()
    print(f"Python {platform.python_version()} on {platform.machine()}")
    print(f"{'graph':<22}{'nodes':>8}{'steps':>8}{'seconds':>9}{'ms a node':>11}")
    slowest = 0.0
    for name in options.graphs:
        for size in options.sizes:
            graph = graph_of_size(GRAPHS[name], size)
            result, spent = milliseconds(graph)
            nodes, steps = len(graph.nodes), len(result.steps)
            slowest = max(slowest, spent / nodes)
            print(f"{name:<22}{nodes:>8}{steps:>8}{spent / 1000:>9.2f}{spent / nodes:>11.3f}")
            if options.passes:
                print_passes(graph)
    print(f"The slowest took {slowest:.3f} ms a node; the budget is {BUDGET_MS:g}.")
    return int(slowest >= BUDGET_MS)


if __name__ == "__main__":
    sys.exit(main())
