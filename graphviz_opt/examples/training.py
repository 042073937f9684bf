"""Training steps, which update their parameters in place."""

from collections.abc import Callable

import numpy as np

from graphviz_opt import nn
from graphviz_opt.api import value_and_grad
from graphviz_opt.ir.spec import Array

from .example import example, normal

Parameters = dict[str, Array]


def sgd_step(
    loss: Callable[..., Array], params: Parameters, x: Array, y: Array, rate: float
) -> Array:
    value, gradients = value_and_grad(loss)(params, x, y)
    for name in params:
        params[name] -= rate * gradients[name]
    return value


def regression_loss(params: Parameters, x: Array, y: Array) -> Array:
    error = x @ params["w"] + params["b"] - y
    return np.mean(error * error)


def _regression_arguments() -> tuple[Array, ...]:
    x = normal(64, 3)
    y = x @ np.array([[2], [-3], [0.5]], "float32") + 1 + normal(64, 1, scale=0.1)
    return {"w": np.zeros((3, 1), "float32"), "b": np.zeros(1, "float32")}, x, y, 0.05


@example(_regression_arguments)
def linear_regression(params: Parameters, x: Array, y: Array, rate: float) -> Array:
    """An SGD step of linear regression, so small that its time is all overhead."""
    return sgd_step(regression_loss, params, x, y, rate)


def cross_entropy(logits: Array, one_hot: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    log_chances = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return -np.mean((one_hot * log_chances).sum(axis=-1))


def mlp_loss(params: Parameters, x: Array, one_hot: Array) -> Array:
    hidden = nn.relu(x @ params["w1"] + params["b1"])
    return cross_entropy(hidden @ params["w2"] + params["b2"], one_hot)


def _mlp_arguments() -> tuple[Array, ...]:
    x = normal(128, 64)
    labels = np.argmax(x @ normal(64, 10), axis=1)
    params = {
        "w1": normal(64, 256, scale=1 / 8),
        "b1": np.zeros(256, "float32"),
        "w2": normal(256, 10, scale=1 / 16),
        "b2": np.zeros(10, "float32"),
    }
    return params, x, np.eye(10, dtype="float32")[labels], 0.1


@example(_mlp_arguments)
def mlp(params: Parameters, x: Array, one_hot: Array, rate: float) -> Array:
    """A training step of a classifier with one hidden layer: forward, backward and update."""
    return sgd_step(mlp_loss, params, x, one_hot, rate)


def _lstm_arguments() -> tuple[Parameters, Array]:
    params = {
        "wx": normal(32, 512, scale=1 / 6),
        "wh": normal(128, 512, scale=1 / 12),
        "b": np.zeros(512, "float32"),
    }
    return params, normal(4, 64, 32)  # time, batch, features


@example(_lstm_arguments)
def lstm(params: Parameters, sequence: Array) -> Array:
    """An LSTM cell, unrolled over time from its zero state."""
    hidden = cell = nn.zero_state(sequence[0], len(params["wh"]))
    for x in sequence:
        gates = x @ params["wx"] + hidden @ params["wh"] + params["b"]
        write, forget, candidate, read = np.split(gates, 4, axis=-1)
        cell = nn.sigmoid(forget) * cell + nn.sigmoid(write) * np.tanh(candidate)
        hidden = nn.sigmoid(read) * np.tanh(cell)
    return hidden


def lstm_loss(params: Parameters, sequence: Array, target: Array) -> Array:
    error = lstm(params, sequence) - target
    return np.mean(error * error)


@example(lambda: (*_lstm_arguments(), np.tanh(normal(64, 128, scale=0.3)), 5.0))
def lstm_training(params: Parameters, sequence: Array, target: Array, rate: float) -> Array:
    """A training step of the unrolled LSTM: backpropagation through time."""
    return sgd_step(lstm_loss, params, sequence, target, rate)


def _adam_arguments() -> tuple[Array, ...]:
    w, gradient, mean, spread = (normal(1024, 1024, seed=seed) for seed in range(4))
    return w, gradient, mean, spread * spread, 0.001, 10.0


@example(_adam_arguments)
def adam(w: Array, gradient: Array, mean: Array, square: Array, rate: float, step: float) -> None:
    """An Adam update, which writes the weights and both moments in place."""
    mean[...] = 0.9 * mean + 0.1 * gradient
    square[...] = 0.999 * square + 0.001 * gradient * gradient
    w -= rate * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
