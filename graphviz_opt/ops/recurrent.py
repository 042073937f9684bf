"""Recurrent layers, as ONNX has them. Each is one node, whose loop over time is not unrolled.

The operands are the sequence (time, batch, inputs), the weights for it and those for the state,
each (directions, gates * size, ...), and then those of `RECURRENT_OPERANDS` that `given` names.
The results are every state, (time, directions, batch, size), and the last ones. With
`batch_first`, the batch is the first axis of the sequence and of all states.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Op, Spec, dims
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import FLOATS, Array, accumulator_dtype

from .define import common_dtype

RECURRENT_OPERANDS = ("bias", "lengths", "hidden", "cell", "peepholes")
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each activation, and the defaults of its alpha and beta if it takes them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda xp, x: xp.maximum(x, 0), ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (lambda xp, x: 1 / (1 + xp.exp(-x)), ()),
    "softsign": (lambda xp, x: x / (1 + abs(x)), ()),
    "softplus": (lambda xp, x: xp.logaddexp(x, 0), ()),
    "elu": (lambda xp, a, x: xp.where(x < 0, a * xp.expm1(x), x), (1.0,)),
    "leakyrelu": (lambda xp, a, x: xp.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda xp, a, x: xp.where(x > a, x, 0), (1.0,)),
    "affine": (lambda xp, a, b, x: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda xp, a, b, x: a * xp.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda xp, a, b, x: xp.clip(a * x + b, 0, 1), (0.2, 0.5)),
}


def _bound(xp: Any, names: Sequence[str], alphas: Any, betas: Any) -> list[Any]:
    """Each activation takes the next alpha and the next beta, if it has a use for them."""
    supplies, functions = (iter(alphas), iter(betas)), []
    for name in names:
        function, defaults = _ACTIVATIONS[name.lower()]
        functions.append(partial(function, xp, *map(next, supplies, defaults)))
    return functions


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step goes from `x @ W.T + bias` and the states to the next."""

    xp: Any
    weights: Array  # (size, gates * size), for the state
    bias: Array  # for the state's product
    peepholes: Array | None
    activations: Sequence[Callable[[Array], Array]]
    clip: float | None = None
    couples_gates: bool = False
    resets_late: bool = False

    def activate(self, which: int, x: Array) -> Array:
        clipped = x if self.clip is None else self.xp.clip(x, -self.clip, self.clip)
        return self.activations[which](clipped)

    def rnn(self, x: Array, h: Array) -> list[Array]:
        return [self.activate(0, x + h @ self.weights + self.bias)]

    def gru(self, x: Array, h: Array) -> list[Array]:
        size, two = h.shape[1], 2 * h.shape[1]
        gates = self.activate(0, x[:, :two] + h @ self.weights[:, :two] + self.bias[:two])
        update, reset = gates[:, :size], gates[:, size:]
        past = (h if self.resets_late else reset * h) @ self.weights[:, two:] + self.bias[two:]
        new = self.activate(1, x[:, two:] + (reset * past if self.resets_late else past))
        return [(1 - update) * new + update * h]

    def lstm(self, x: Array, h: Array, c: Array) -> list[Array]:
        i, o, f, new = (
            (x + h @ self.weights + self.bias).reshape(len(h), 4, c.shape[1]).swapaxes(0, 1)
        )
        if self.peepholes is not None:
            i, f = i + self.peepholes[0] * c, f + self.peepholes[2] * c
        i = self.activate(0, i)
        c = (1 - i if self.couples_gates else self.activate(0, f)) * c + i * self.activate(1, new)
        o = o if self.peepholes is None else o + self.peepholes[1] * c
        return [self.activate(0, o) * self.activations[2](c), c]


@dataclass(frozen=True)
class _Layer:
    step: Callable[..., list[Array]]
    gates: int
    states: tuple[str, ...]
    activations: tuple[str, ...]

    def infer(
        self,
        x: Spec,
        w: Spec,
        r: Spec,
        *others: Spec,
        size: int,
        given: Sequence[str] = (),
        direction: str = "forward",
        batch_first: bool = False,
        activations: Sequence[str] = (),
        **options: Any,
    ) -> list[Spec]:
        if direction not in _IS_REVERSED:
            raise unknown_name("direction", direction, _IS_REVERSED)
        ways, rows = len(_IS_REVERSED[direction]), self.gates * size
        if unknown := [name for name in activations if name.lower() not in _ACTIVATIONS]:
            raise unknown_name("activation", unknown[0], _ACTIVATIONS)
        if 0 < len(activations) < (count := ways * len(self.activations)):
            raise Error(f"it needs {count} activations, not {len(activations)}")
        if x.rank not in (3, None):
            raise Error(f"{x} is not a batch of sequences of vectors")
        first, second, width = x.shape or (dims.fresh(), dims.fresh(), dims.fresh())
        batch = first if batch_first else second
        state = (batch, ways, size) if batch_first else (ways, batch, size)
        due: dict[str, dims.Shape] = {
            "weights": (ways, rows, width),
            "state's weights": (ways, rows, size),
            "bias": (ways, 2 * rows),
            "lengths": (batch,),
            "hidden": state,
            "cell": state,
            "peepholes": (ways, 3 * size),
        }
        operands = dict(zip(("weights", "state's weights", *given), (w, r, *others), strict=True))
        for name, spec in operands.items():
            shape = due[name] if spec.shape is None else spec.shape
            if len(shape) != len(due[name]) or any(map(dims.differ, shape, due[name])):
                raise Error(f"the {name} should have the shape {dims.show(due[name])}, not {spec}")
        operands.pop("lengths", None)
        dtype = common_dtype(x, *operands.values(), accepts=FLOATS)
        every = (first, second, ways, size) if batch_first else (first, *state)
        return [Spec(every, dtype), *(Spec(state, dtype) for _ in self.states)]

    def evaluate(
        self,
        xp: Any,
        *operands: Array,
        size: int,
        given: Sequence[str] = (),
        direction: str = "forward",
        batch_first: bool = False,
        activations: Sequence[str] = (),
        alphas: Sequence[float] = (),
        betas: Sequence[float] = (),
        **options: Any,
    ) -> list[Array]:
        dtype, ways = operands[0].dtype, _IS_REVERSED[direction]
        named = dict(zip(("x", "w", "r", *given), operands, strict=True))
        lengths, working = named.pop("lengths", None), accumulator_dtype(dtype)
        named = {name: array.astype(working, copy=False) for name, array in named.items()}
        if batch_first:
            named |= {n: named[n].swapaxes(0, 1) for n in ("x", *self.states) if n in named}
        time, batch, width = named["x"].shape
        if lengths is not None and ((lengths < 0) | (lengths > time)).any():
            raise Error(f"the lengths {lengths.tolist()} do not fit a sequence of {time}")
        functions = _bound(xp, activations or self.activations * len(ways), alphas, betas)
        every = xp.empty((time, len(ways), batch, size), dtype)
        last = [xp.empty(every.shape[1:], dtype) for _ in self.states]
        rows = self.gates * size
        for way, is_reversed in enumerate(ways):
            own = {name: array[way] for name, array in named.items() if name != "x"}
            bias = own.get("bias", xp.zeros(2 * rows, working))
            peepholes = own["peepholes"].reshape(3, size) if "peepholes" in own else None
            chosen = functions[way * len(self.activations) :]
            cell = _Cell(xp, own["r"].T, bias[rows:], peepholes, chosen, **options)
            # What does not depend on the state is one product for the whole sequence.
            xs = named["x"].reshape(time * batch, width) @ own["w"].T + bias[:rows]
            states = [own.get(name, xp.zeros((batch, size), working)) for name in self.states]
            times = range(time)[:: -1 if is_reversed else 1]
            xs = xs.reshape(time, batch, rows)
            states = self._sweep(cell, xs, states, times, lengths, every[:, way])
            for result, state in zip(last, states, strict=True):
                result[way] = state
        if batch_first:
            return [every.transpose(2, 0, 1, 3).copy(), *(x.swapaxes(0, 1).copy() for x in last)]
        return [every, *last]

    @np.errstate(over="ignore")
    def _sweep(
        self, cell: _Cell, xs: Array, states: list[Array], times: range, lengths: Any, out: Array
    ) -> list[Array]:
        """Beyond a sequence's length its state stands still, and its results are 0."""
        where = cell.xp.where
        for t in times:
            new = self.step(cell, xs[t], *states)
            if lengths is None:
                out[t], states = new[0], new
            else:
                is_live = (t < lengths)[:, None]
                out[t] = where(is_live, new[0], 0)
                states = [where(is_live, *pair) for pair in zip(new, states, strict=True)]
        return states if lengths is None else [where(lengths[:, None] > 0, x, 0) for x in states]


def _flops(inputs: Sequence[Sequence[int]], output: Sequence[int], **attrs: Any) -> int:
    x, w, r = inputs[:3]
    return 2 * x[0] * x[1] * (math.prod(w) + math.prod(r))


def _recurrent(name: str, layer: _Layer) -> Op:
    return Op(name, layer.infer, layer.evaluate, flops=_flops, scans=True, contracts=True)


RNN = _recurrent("RNN", _Layer(_Cell.rnn, 1, ("hidden",), ("tanh",)))
# With `resets_late`, the reset gate acts after the state's product, as in PyTorch.
GRU = _recurrent("GRU", _Layer(_Cell.gru, 3, ("hidden",), ("sigmoid", "tanh")))
# With `couples_gates`, the forget gate is 1 minus the input gate.
LSTM = _recurrent("LSTM", _Layer(_Cell.lstm, 4, ("hidden", "cell"), ("sigmoid", "tanh", "tanh")))
