"""The random ops of model files. A draw is a function of a seed and of a count of the runs so far.

So each run of a program draws anew, and yet two versions of a graph can be compared run for run.
"""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt.ir import Builder, Error, Op, Spec, Value
from graphviz_opt.ir.spec import FLOAT64, INT64, Array, DType

from .state import Assign, Variable


def _random(name: str, infer: Callable[..., Spec], sample: Callable[..., Array]) -> Op:
    def infer_draw(run: Spec, *operands: Spec, _key: int, seed: Any = None, **attrs: Any) -> Spec:
        return infer(*operands, **attrs)

    def evaluate(xp: Any, run: Array, *operands: Array, _key: int, **attrs: Any) -> Array:
        attrs.pop("seed", None)
        generator = np.random.default_rng([_key, int(run)])
        on_host = (np.asarray(x) if xp is np else x.get() for x in operands)
        return xp.asarray(sample(generator, *on_host, **attrs), attrs["dtype"])

    return Op(name, infer_draw, evaluate, jumps="anywhere")


def draw(builder: Builder, op: Op, *operands: Value, seed: float | None, **attrs: Any) -> Value:
    """Add a random op and its counter. Without a seed, each call of this chooses its own."""
    counter = {"spec": Spec((), INT64), "initial": np.zeros((), INT64)}
    (runs,) = builder.emit(Variable, (), counter)
    key = secrets.randbits(64) if seed is None else np.float64(seed).view("uint64").item()
    attrs |= {} if seed is None else {"seed": seed}
    return op(Assign(runs, runs + 1), *operands, _key=key, **attrs)


def _infer_filled(shape: Any, dtype: DType, **parameters: float) -> Spec:
    return Spec(shape, dtype)


def _uniform(rng: np.random.Generator, shape: Any, dtype: DType, low: float, high: float) -> Array:
    """Rounding must not lift a number to `high`, which is left out."""
    numbers = np.asarray(low + (high - low) * rng.random(shape), dtype)
    return np.where(numbers == high, np.nextafter(dtype.type(high), dtype.type(low)), numbers)


def _infer_multinomial(logits: Spec, count: int, dtype: DType) -> Spec:
    if logits.rank not in (2, None):
        raise Error(f"{logits} is not a batch of rows of logits")
    return Spec((logits.shape[0] if logits.shape else None, count), dtype)


def _multinomial(rng: np.random.Generator, logits: Array, count: int, dtype: DType) -> Array:
    weights = np.exp(logits - logits.max(1, keepdims=True), dtype=FLOAT64).cumsum(1)
    draws = [np.searchsorted(row, rng.random(count) * row[-1], "right") for row in weights]
    return np.reshape(draws, (len(logits), count))


RandomUniform = _random("RandomUniform", _infer_filled, _uniform)
RandomNormal = _random(
    "RandomNormal",
    _infer_filled,
    lambda rng, shape, dtype, mean, scale: rng.normal(mean, scale, shape),
)
Bernoulli = _random(
    "Bernoulli",
    lambda p, dtype: Spec(p.shape, dtype),
    lambda rng, p, dtype: rng.random(p.shape) < p,
)
Multinomial = _random("Multinomial", _infer_multinomial, _multinomial)
RANDOM_OPS = (RandomUniform, RandomNormal, Bernoulli, Multinomial)
