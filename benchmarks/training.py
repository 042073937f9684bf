"""Times the eager executor and fused training steps, and checks their speed targets."""

from functools import partial

import numpy as np
from harness import OURS, Session, on_copies
from peers import in_jax, jax_step
from workloads import WORKLOADS, normal, normals

import graphviz_opt as gvo
from graphviz_opt import nn
from graphviz_opt.examples import EXAMPLES, programs

SMALL = {  # 1,024 elements in each result
    "chain": normals((1024,), (1024,)),
    "gelu": normals((1024,)),
    "lstm_gates": normals((8, 512), (8, 128)),
    "softmax": normals((32, 32)),
    "layer_norm": normals((32, 32), (32,), (32,)),
}
RATE = 0.001  # small, so that thousands of steps leave the numbers ordinary


def regression_by_hand(params, x, y, rate):
    error = x @ params["w"] + params["b"] - y
    slope = error * (2 * rate / len(x))
    params["w"] -= x.T @ slope
    params["b"] -= slope.sum(axis=0)
    return (error * error).mean()


def wide_mlp():
    params = {
        "w1": normal(784, 512, scale=1 / 28),
        "b1": normal(512, scale=0.1),
        "w2": normal(512, 10, scale=1 / 23),
        "b2": normal(10, scale=0.1),
    }
    return params, normal(128, 784), np.eye(10, dtype="float32")[np.arange(128) % 10], RATE


def long_lstm():
    params = {
        "wx": normal(48, 384, scale=1 / 7),
        "wh": normal(96, 384, scale=1 / 10),
        "b": normal(384, scale=0.1),
    }
    return params, normal(16, 32, 48), np.tanh(normal(32, 96)), RATE


def cnn_loss(params, x, labels):
    x = nn.max_pool(nn.relu(nn.conv(x, params["w1"], params["b1"], padding=1)), 2)
    x = nn.max_pool(nn.relu(nn.conv(x, params["w2"], params["b2"], padding=1)), 2)
    scores = x.reshape(x.shape[0], -1) @ params["w3"]
    return -(labels * np.log(nn.softmax(scores))).sum(axis=1).mean()


def cnn():
    params = {
        "w1": normal(16, 1, 3, 3, scale=1 / 3),
        "b1": normal(16, scale=0.1),
        "w2": normal(32, 16, 3, 3, scale=1 / 12),
        "b2": normal(32, scale=0.1),
        "w3": normal(32 * 7 * 7, 10, scale=1 / 40),
    }
    return params, normal(32, 1, 28, 28), np.eye(10, dtype="float32")[np.arange(32) % 10], RATE


STEPS = {  # the loss, and the arguments of a step
    "sgd": (programs.regression_loss, EXAMPLES["linear_regression"].arguments),
    "mlp": (programs.mlp_loss, EXAMPLES["mlp"].arguments),
    "mlp_wide": (programs.mlp_loss, wide_mlp),
    "lstm": (programs.lstm_loss, EXAMPLES["lstm_training"].arguments),
    "lstm_long": (programs.lstm_loss, long_lstm),
    "cnn": (cnn_loss, cnn),
}


def run_eager(session, size, goal):
    """The graph runs as it was written, so both sides make the same NumPy calls."""
    for name in SMALL:
        function, label = WORKLOADS[name].function, f"{name}_{size}"
        arguments = (SMALL[name] if size == "small" else WORKLOADS[name].arguments)()
        program = gvo.compile(gvo.trace(function, *arguments), "eager")
        entries = {"numpy": on_copies(function, arguments), "eager": on_copies(program, arguments)}
        session.race(label, entries)
        ratio = 1 / session.speedups([label], ["numpy"], "eager")[label]
        session.at_most(f"eager {label}: time against NumPy", ratio, goal)


def jax_sgd(loss, arguments):
    import jax

    def step(params, x, y, rate):
        value, gradients = jax.value_and_grad(in_jax(loss))(params, x, y)
        return value, [jax.tree.map(lambda p, g: p - rate * g, params, gradients)]

    return jax_step(step, arguments, writes=1)


def run_step(session, name):
    loss, make_arguments = STEPS[name]
    arguments = (*make_arguments()[:-1], RATE)

    def step(params, x, y, rate):
        return programs.sgd_step(loss, params, x, y, rate)

    entries = {"numpy": on_copies(regression_by_hand, arguments, 1)} if name == "sgd" else {}
    entries["eager"] = on_copies(gvo.compile(gvo.trace(step, *arguments), "eager"), arguments, 1)
    if "jax" in session.peers:
        entries["jax"] = jax_sgd(loss, arguments)
    entries[OURS] = on_copies(gvo.jit(step), arguments, 1)
    session.race(name, entries)
    goals = {"numpy": 3, "jax": 1} if name == "sgd" else {"eager": 1.5, "jax": 0.9}
    for rival, goal in goals.items():
        for ratio in session.speedups([name], [rival]).values():
            session.at_least(f"fused {name} step against {rival}", ratio, goal)


def run_gradient(session):
    """Eager, with no other pass, so that the fast path is the only difference."""

    def loss(x, y):
        return np.sum((x * y + x) * (x - y))

    spec = gvo.Spec(("batch", 32))
    general = gvo.trace(gvo.grad(loss, argnums=(0, 1)), spec, spec)
    fast = gvo.optimize(general, passes=["broadcast_gradients"]).graph
    graphs, arguments = {"general": general, "fast path": fast}, normals((32, 32), (32, 32))()
    session.facts["nodes in the gradient"] = {name: len(g.nodes) for name, g in graphs.items()}
    session.race(
        "gradient",
        {name: on_copies(gvo.compile(g, "eager"), arguments) for name, g in graphs.items()},
    )


def main():
    parts = {
        "eager_small": partial(run_eager, size="small", goal=1.3),
        "eager_large": partial(run_eager, size="large", goal=1.05),
        **{name: partial(run_step, name=name) for name in STEPS},
        "gradient": run_gradient,
    }
    session = Session(__doc__, list(parts), ["jax"])
    for name in session.names:
        parts[name](session)
    session.finish()


if __name__ == "__main__":
    main()
