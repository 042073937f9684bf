"""The layers of a neural network, written out in NumPy."""

import math

import numpy as np

from graphviz_opt.ir.spec import Array

from .example import example, normal


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@example(lambda: (normal(1024, 2048),))
def gelu(x: Array) -> Array:
    """The tanh form of GELU: nine ops that fit in one loop."""
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@example(lambda: (normal(2048, 1024),))
def softmax(x: Array) -> Array:
    """Softmax over rows: two reductions and three elementwise ops in one kernel."""
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@example(lambda: (normal(2048, 1024), normal(1024), normal(1024, seed=1)))
def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    """Layer normalization: each row is read from memory once when fused."""
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * scale + bias


@example(lambda: (normal(256, 4096), normal(256, 1024)))
def lstm_gates(gates: Array, cell: Array) -> tuple[Array, Array]:
    """The gates of an LSTM cell: one kernel with two outputs."""
    write, forget, candidate, read = np.split(gates, 4, axis=-1)
    cell = sigmoid(forget) * cell + sigmoid(write) * np.tanh(candidate)
    return sigmoid(read) * np.tanh(cell), cell


def _attention_arguments() -> tuple[Array, ...]:
    weights = [normal(256, 256, scale=1 / 16, seed=seed) for seed in range(4)]
    future = np.triu(np.full((128, 128), -np.inf, "float32"), 1)
    return normal(4, 128, 256), *weights, future


@example(_attention_arguments)
def attention(
    x: Array, wq: Array, wk: Array, wv: Array, wo: Array, mask: Array, heads: int = 4
) -> Array:
    """A block of masked multi-head self-attention, with its residual connection."""
    batch, tokens, width = x.shape

    def by_head(y: Array) -> Array:
        return y.reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)

    queries, keys, values = by_head(x @ wq), by_head(x @ wk), by_head(x @ wv)
    scores = queries @ keys.transpose(0, 1, 3, 2) / math.sqrt(width // heads)
    mixed = softmax(scores + mask) @ values
    return x + mixed.transpose(0, 2, 1, 3).reshape(batch, tokens, width) @ wo
