"""Networks as people write them, trained under `jit` and plainly."""

import numpy as np

from tests.frontend.twins import check_twins
from tests.support import normal


class Dense:
    def __init__(self, inputs, outputs):
        self.params = {"w": np.random.randn(inputs, outputs) / 3, "b": np.zeros(outputs)}
        self.grads = {}

    def forward(self, x, training):
        self.shape, self.x = x.shape, x.reshape(len(x), -1)
        return self.x.dot(self.params["w"]) + self.params["b"]

    def backward(self, slope):
        self.grads["w"], self.grads["b"] = self.x.T.dot(slope), slope.sum(axis=0)
        return slope.dot(self.params["w"].T).reshape(self.shape)


class Relu:
    def forward(self, x, training):
        self.off = x <= 0
        out = x.copy()
        out[self.off] = 0
        return out

    def backward(self, slope):
        slope[self.off] = 0
        return slope


class Dropout:
    rate = 0.3

    def forward(self, x, training):
        self.kept = np.random.rand(*x.shape) > self.rate if training else 1 - self.rate
        return x * self.kept

    def backward(self, slope):
        return slope * self.kept


class BatchNorm:
    def __init__(self, size):
        self.params, self.grads = {"gain": np.ones(size)}, {}
        self.mean = self.variance = None

    def forward(self, x, training):
        if self.mean is None:
            self.mean, self.variance = np.zeros(x.shape[1]), np.ones(x.shape[1])
        mean, variance = (x.mean(0), x.var(0)) if training else (self.mean, self.variance)
        if training:
            self.mean = 0.9 * self.mean + 0.1 * mean
            self.variance += 0.1 * (variance - self.variance)
        self.spread = np.sqrt(variance + 1e-5)
        self.unit = (x - mean) / self.spread
        return self.params["gain"] * self.unit

    def backward(self, slope):
        self.grads["gain"] = (slope * self.unit).sum(0)
        slope = slope * self.params["gain"]
        return (slope - slope.mean(0) - self.unit * (slope * self.unit).mean(0)) / self.spread


class Convolution:
    """3 by 3, padded, as one product over the unfolded image."""

    def __init__(self, channels, filters):
        self.params, self.grads = {"w": np.random.randn(channels * 9, filters) / 3}, {}

    def forward(self, x, training):
        n, c, h, w = self.shape = x.shape
        padded, windows = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), np.zeros((n, c, 3, 3, h, w))
        for i, j in np.ndindex(3, 3):
            windows[:, :, i, j] = padded[:, :, i : i + h, j : j + w]
        self.columns = windows.transpose(0, 4, 5, 1, 2, 3).reshape(n * h * w, -1)
        return (self.columns @ self.params["w"]).reshape(n, h, w, -1).transpose(0, 3, 1, 2)

    def backward(self, slope):
        n, c, h, w = self.shape
        slope = slope.transpose(0, 2, 3, 1).reshape(n * h * w, -1)
        self.grads["w"] = self.columns.T @ slope
        windows = (slope @ self.params["w"].T).reshape(n, h, w, c, 3, 3).transpose(0, 3, 4, 5, 1, 2)
        padded = np.zeros((n, c, h + 2, w + 2))
        for i, j in np.ndindex(3, 3):
            padded[:, :, i : i + h, j : j + w] += windows[:, :, i, j]
        return padded[:, :, 1:-1, 1:-1]


class Adam:
    def __init__(self):
        self.rate, self.t, self.moments = 0.01, 0, {}

    def update(self, layers):
        self.t += 1
        rate = self.rate * np.sqrt(1 - 0.999**self.t) / (1 - 0.9**self.t)
        for at, layer in enumerate(layers):
            for name, value in getattr(layer, "params", {}).items():
                m, v = self.moments.setdefault((at, name), [np.zeros_like(value) for _ in "mv"])
                m += 0.1 * (layer.grads[name] - m)
                v += 0.001 * (layer.grads[name] ** 2 - v)
                value -= rate * m / (np.sqrt(v) + 1e-3)


class Network:
    def __init__(self, *layers):
        self.layers, self.optimizer, self.losses, self.training = layers, Adam(), [], True

    def predict(self, x):
        for layer in self.layers:
            x = layer.forward(x, self.training)
        odds = np.exp(x - x.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def train(self, x, labels):
        slope = self.predict(x)
        self.losses.append(float(-np.log(slope[np.arange(len(x)), labels]).mean()))
        slope = (slope - np.eye(slope.shape[1])[labels]) / len(x)
        for layer in reversed(self.layers):
            slope = layer.backward(slope)
        self.optimizer.update(self.layers)


def training(make, *shape):
    def story(wrap):
        network = make()
        train, predict = wrap(network.train), wrap(network.predict)
        for step in range(8):
            x = normal(*shape, dtype="float64", seed=step)
            network.training = step % 4 != 3
            yield train(x, np.random.randint(3, size=len(x))) if network.training else predict(x)
            yield network
            network.optimizer.rate *= 0.9

    return story


def test_mlp_with_adam_dropout_and_batch_norm():
    def make():
        return Network(Dense(5, 8), BatchNorm(8), Relu(), Dropout(), Dense(8, 3))

    assert check_twins(training(make, 6, 5))[0] <= 3


def test_convolutional_network():
    def make():
        return Network(Convolution(2, 3), Relu(), Convolution(3, 2), Dense(32, 3))

    assert check_twins(training(make, 2, 2, 4, 4))[0] <= 3


def test_recurrent_network():
    def story(wrap):
        embed, mix, read = (np.random.randn(*shape) / 2 for shape in [(4, 7), (4, 4), (7, 4)])
        state = np.zeros((4, 1))

        def train(letters, targets):
            nonlocal state
            inputs, states, slopes, loss = {}, {-1: np.copy(state)}, {}, 0
            for t in range(len(letters)):
                inputs[t] = np.zeros((7, 1))
                inputs[t][letters[t]] = 1
                states[t] = np.tanh(np.dot(embed, inputs[t]) + np.dot(mix, states[t - 1]))
                slopes[t] = np.exp(read @ states[t]) / np.exp(read @ states[t]).sum()
                loss += -np.log(slopes[t][targets[t], 0])
                slopes[t][targets[t]] -= 1
            gradients, later = [np.zeros_like(w) for w in (embed, mix, read)], 0
            for t in reversed(range(len(letters))):
                inner = (1 - states[t] ** 2) * (read.T @ slopes[t] + later)
                gradients[0] += inner @ inputs[t].T
                gradients[1] += inner @ states[t - 1].T
                gradients[2] += slopes[t] @ states[t].T
                later = mix.T @ inner
            for w, gradient in zip((embed, mix, read), gradients, strict=True):
                w -= 0.1 * np.clip(gradient, -1, 1, out=gradient)
            state = states[len(letters) - 1]
            return loss

        train = wrap(train)
        for _ in range(6):
            text = np.random.randint(7, size=5).tolist()
            yield train(text[:-1], text[1:]), embed, mix, read, state

    assert check_twins(story)[0] <= 2


class Decoder:
    def __init__(self):
        self.embedding, self.projections = np.random.randn(11, 4), np.random.randn(3, 4, 4)
        self.keys, self.values, self.position = np.zeros((12, 4)), np.zeros((12, 4)), 0

    def next_token(self, token):
        query, key, value = self.embedding[token] @ self.projections
        self.keys[self.position] = key
        self.values[self.position : self.position + 1] = value
        self.position += 1
        scores = np.where(np.arange(12) < self.position, self.keys @ query, -np.inf)
        weights = np.exp(scores - scores.max())
        return np.argmax(self.embedding @ (weights @ self.values) + np.random.gumbel(size=11) * 9)


def test_decoding_with_a_cache_compiles_once():
    def story(wrap):
        decoder, token = Decoder(), np.int64(3)
        next_token = wrap(decoder.next_token)
        for _ in range(12):
            yield (token := next_token(token)), decoder

    assert check_twins(story) == [1]
