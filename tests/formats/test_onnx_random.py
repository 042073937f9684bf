"""The random ops have the distributions of ONNX Runtime's, and draw anew on each run."""

import numpy as np
import pytest

import graphviz_opt as gvo
from tests.formats.onnx_models import ops_in, parse, run_in_runtime, saved
from tests.support import MODES

FEEDS = {"x": np.tile(np.float32([0.1, 0.3, 0.9]), (4000, 1))}


def model_of(nodes, kind="float"):
    return parse(f"g (float[n, 3] x) => ({kind}[?, ?] y) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ("RandomUniform<shape = [4000, 3], low = -2.0, high = 1.0, seed = 1.0>()", "float"),
        ("RandomNormal<shape = [4000, 3], mean = 3.0, dtype = 11, seed = 1.0>()", "double"),
        ("RandomUniformLike<seed = 1.0>(x)", "float"),
        ("RandomNormalLike<scale = 0.5, seed = 1.0>(x)", "float"),
        ("Multinomial<sample_size = 3, seed = 1.0>(x)", "int32"),
    ],
)
def test_distributions(node, kind):
    model = model_of(f"y = {node}", kind)
    graph = gvo.optimize(gvo.load(model)).graph
    (expected,), got = run_in_runtime(model, FEEDS), gvo.compile(graph).run(FEEDS)["y"]
    assert gvo.Spec.of(got) == gvo.Spec.of(expected)
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(got, 0), statistic(expected, 0), atol=0.08)
    assert ops_in(saved(graph)) == ops_in(model)
    np.testing.assert_array_equal(run_in_runtime(saved(graph), FEEDS)[0], expected)


def test_bernoulli_gives_one_with_the_probability_given():
    """As the standard's text says. Its function, and so ONNX Runtime, gives 0 with it."""
    graph = gvo.load(model_of("y = Bernoulli<seed = 1.0>(x)"))
    draws = gvo.compile(graph).run(FEEDS)["y"]
    np.testing.assert_allclose(draws.mean(0), FEEDS["x"][0], atol=0.03)
    assert ops_in(saved(graph)) == ["Bernoulli"]


@pytest.mark.parametrize("mode", MODES)
def test_each_run_and_each_node_draws_anew(mode):
    model = model_of("a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)")
    result = gvo.optimize(gvo.load(model))
    program, twin = gvo.compile(result.graph, mode), gvo.compile(result.original, "eager")
    runs = [program.run(FEEDS)["y"] for _ in range(4)]
    assert len({run.tobytes() for run in runs}) == 4
    assert runs[0].std() == pytest.approx(2**0.5, rel=0.1)
    for run in runs:
        np.testing.assert_array_equal(twin.run(FEEDS)["y"], run)


def test_only_a_seed_makes_two_loads_agree():
    for attrs, agree in [("<seed = 3.0>", True), ("", False)]:
        model = model_of(f"y = RandomUniformLike{attrs}(x)")
        first, second = (gvo.compile(gvo.load(model)).run(FEEDS)["y"] for _ in range(2))
        assert np.array_equal(first, second) == agree


def test_a_model_that_draws_can_be_checked():
    model = model_of("r = RandomNormalLike(x)  a = Add(x, r)  b = Add(x, r)  y = Mul(a, b)")
    assert gvo.check(gvo.optimize(gvo.load(model))).ok


def test_a_narrow_float_never_reaches_the_upper_bound():
    model = model_of("y = RandomUniformLike<dtype = 10, seed = 1.0>(x)", "float16")
    assert 0.999 < gvo.compile(gvo.load(model)).run(FEEDS)["y"].max() < 1
