"""Runs NPBench's kernels unchanged under `jit`: checked at tiny sizes, and timed at size S."""

import copy
import importlib.util
import json
import os
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from harness import OURS, Entry, Session

import graphviz_opt as gvo
from graphviz_opt.ir.tree import flatten

CHECKOUT = Path(os.environ.get("NPBENCH", Path(__file__).parents[2] / "shared/data/npbench"))
CALLS = 3
# Every other whole number shrinks to between 5 and 12. These are tied to each other or to the code.
TINY = {
    "conv2d_bias": {"K": 2},
    "lenet": {"H": 16, "W": 16},
    "nbody": {"tEnd": 0.2},
    "resnet": {"H": 5, "W": 5},
    "spmv": {"nnz": 20},
    "stockham_fft": {"K": 4},
}


def module_at(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Kernel:
    def __init__(self, path):
        self.name, self.info = path.stem, json.loads(path.read_text())["benchmark"]
        self.folder = CHECKOUT / "npbench/benchmarks" / self.info["relative_path"]

    def function(self):
        module = module_at(self.folder / f"{self.info['module_name']}_numpy.py")
        return getattr(module, self.info["func_name"])

    def arguments(self, tiny):
        values = dict(self.info["parameters"]["S"])
        if tiny:
            large = sorted({value for value in values.values() if type(value) is int and value > 4})
            values |= {key: 5 + large.index(v) for key, v in values.items() if v in large}
            values |= TINY.get(self.name, {})
        if init := self.info.get("init"):
            module = module_at(self.folder / f"{self.info['module_name']}.py")
            made = getattr(module, init["func_name"])(*(values[key] for key in init["input_args"]))
            made = made if len(init["output_args"]) > 1 else [made]
            values |= zip(init["output_args"], made, strict=True)
        return [values[key] for key in self.info["input_args"]]


def arrays_in(value):
    return [np.asarray(leaf) for _, leaf in flatten(value, lambda x: hasattr(x, "dtype"))[0]]


def agree(actual, expected):
    """To within a few roundings of the largest element, since sums are taken in another order."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    tolerance = {4: 1e-4, 8: 1e-8}[expected.itemsize]
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, tolerance, tolerance * largest, equal_nan=True)


def verdict(kernel):
    """Calls it several times, comparing results and arguments. Each call starts from the last."""
    function, arguments = kernel.function(), kernel.arguments(tiny=True)
    fast = gvo.jit(function)
    for _ in range(CALLS):
        own = copy.deepcopy(arguments)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = arrays_in((function(*arguments), arguments))
        except np.linalg.LinAlgError:  # a factor, factored again
            break
        try:
            actual = arrays_in((fast(*own), own))
        except gvo.Error as error:
            return "refused", str(error)
        if len(actual) != len(expected) or not all(map(agree, actual, expected)):
            return "WRONG", ""
    return "right", ""


def from_the_start(function, arguments, written):
    """Every call sees the same values, which both sides pay to restore."""
    own = [copy.deepcopy(x) if at in written else x for at, x in enumerate(arguments)]

    def call():
        for at in written:
            own[at][...] = arguments[at]
        return function(*own)

    return Entry(call, lambda: [own[at] for at in written])


def time_at_size_s(session, kernel):
    """A kernel suits this size unless `jit` warns that its loops unroll to a long graph."""
    function, arguments = kernel.function(), kernel.arguments(tiny=False)
    if not arrays_in(arguments):  # it would be computed once, while it is traced
        return
    fast, own, started = gvo.jit(function), copy.deepcopy(arguments), time.perf_counter()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*nodes so far")
            fast(*own)
    except (UserWarning, gvo.Error):
        session.facts.setdefault("too long at size S", []).append(kernel.name)
        return
    first_calls = session.facts.setdefault("seconds for the first call", {})
    first_calls[kernel.name] = round(time.perf_counter() - started, 2)
    pairs = enumerate(zip(own, arguments, strict=True))
    written = [at for at, pair in pairs if not np.array_equal(*pair)]
    entries = {"numpy": function, OURS: fast}
    session.race(
        kernel.name, {k: from_the_start(f, arguments, written) for k, f in entries.items()}
    )


def main():
    kernels = {path.stem: Kernel(path) for path in sorted(CHECKOUT.glob("bench_info/*.json"))}
    if not kernels:
        sys.exit(f"There is no NPBench checkout at {CHECKOUT}: set NPBENCH to its folder")
    session = Session(__doc__, list(kernels), [])
    verdicts = session.facts["at tiny sizes"] = {"right": [], "refused": [], "WRONG": []}
    for name in session.names:
        outcome, reason = verdict(kernels[name])
        verdicts[outcome].append(name)
        print(f"{name}: {outcome} {reason}", flush=True)
    print(", ".join(f"{len(names)} {outcome}" for outcome, names in verdicts.items()))
    for name in verdicts["right"] if session.seconds else ():
        time_at_size_s(session, kernels[name])
    if speedups := session.speedups(session.names, ["numpy"]).values():
        session.at_least("geometric mean against NumPy", statistics.geometric_mean(speedups), 1)
    session.finish()
    sys.exit(bool(verdicts["WRONG"]))


if __name__ == "__main__":
    main()
