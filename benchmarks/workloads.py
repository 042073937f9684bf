"""The programs that the benchmarks time, as plain NumPy functions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphviz_opt.examples.programs import chain, gelu, layer_norm, lstm_gates, normal, softmax


@dataclass(frozen=True)
class Workload:
    name: str
    group: str  # which target it counts towards
    function: Callable
    arguments: Callable[[], tuple]
    weights: Callable[[], tuple] = tuple  # further arguments, which a compiler may take as fixed
    writes: int = 0  # how many of the first arguments it overwrites

    def with_weights(self):
        """The function of the arguments alone."""
        weights = self.weights()
        return (lambda *args: self.function(*args, *weights)) if weights else self.function


def chain_into(out, x, y):
    out[...] = chain(x, y)


def dense(x, w, b):
    return np.maximum(x @ w + b, 0)


def adam(w, mean, square, gradient):
    mean[...] = 0.9 * mean + 0.1 * gradient
    square[...] = 0.999 * square + 0.001 * gradient * gradient
    w -= 0.001 * mean / (np.sqrt(square) + 1e-8)


def masked_softmax(scores, keep):
    return softmax(np.where(keep, scores * 0.125, -np.inf))


def standardize_columns(x):
    centred = x - x.mean(axis=0)
    return centred / np.sqrt((centred * centred).mean(axis=0) + 1e-5)


def huber_loss(prediction, target):
    error = np.abs(prediction - target)
    return np.mean(np.where(error < 1, 0.5 * error * error, error - 0.5))


def unit_vectors(points):
    return points / np.sqrt((points * points).sum(axis=-1, keepdims=True) + 1e-12)


def strided_blend(x, y):
    return np.tanh(x[:, 1::2]) * x[:, :-1:2] + y.T


def channel_softmax(x, gain):
    scaled = x * gain[:, None, None]
    weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def fifty_ops(x, y):
    for step in range(1, 11):
        x = np.tanh(x * (0.1 * step + 0.05) + y) * y - step
    return x


def normals(*shapes):
    return lambda: tuple(normal(*shape, seed=seed) for seed, shape in enumerate(shapes))


def dense_workload(m, k, n):
    def weights():
        return normal(k, n, scale=k**-0.5), normal(n)

    return Workload(f"dense_k{k}", "matmul", dense, normals((m, k)), weights)


def adam_arguments():
    w, mean, spread, gradient = normals(*[(2**22,)] * 4)()
    return w, mean, spread * spread, gradient


def masked_arguments():
    return normal(23, 397, 397), np.tril(np.ones((397, 397), bool))


LARGE = (4096, 4096)
WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("chain", "large", chain, normals(LARGE, LARGE)),
        Workload("chain_into", "large", chain_into, normals(LARGE, LARGE, LARGE), writes=1),
        Workload("gelu", "large", gelu, normals((2048, 2048))),
        Workload("lstm_gates", "large", lstm_gates, normals((256, 4096), (256, 1024))),
        Workload("softmax", "large", softmax, normals((4096, 1024))),
        Workload("layer_norm", "large", layer_norm, normals((4096, 1024), (1024,), (1024,))),
        Workload("adam", "large", adam, adam_arguments, writes=3),
        Workload("chain_small", "small", chain, normals((1024,), (1024,))),
        dense_workload(1024, 64, 1024),
        dense_workload(512, 1024, 1024),
        Workload("masked_softmax", "awkward", masked_softmax, masked_arguments),
        Workload("standardize_columns", "awkward", standardize_columns, normals((5003, 771))),
        Workload("huber_loss", "awkward", huber_loss, normals((2999, 1333), (2999, 1333))),
        Workload("unit_vectors", "awkward", unit_vectors, normals((1_000_003, 3))),
        Workload("strided_blend", "awkward", strided_blend, normals((1501, 2599), (1299, 1501))),
        Workload("channel_softmax", "awkward", channel_softmax, normals((11, 21, 129, 129), (21,))),
    ]
}
