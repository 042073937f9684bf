"""Variables, control edges, functions and opaque nodes."""

import numpy as np
import pytest

import graphviz_opt as gvo
from tests.formats.tensorflow.graphdefs import (
    BFLOAT16,
    RESOURCE,
    STRING,
    GraphDef,
    calling,
    floats,
)
from tests.support import MODES, ops_of


def fetch(program, name, **feeds):
    return program.run(feeds, [name])[name].tolist()


def with_variable(op="VariableV2"):
    g = GraphDef()
    assign = "AssignVariableOp" if op == "VarHandleOp" else "Assign"
    g.node("init", assign, g.variable("v", op), g.constant("start", floats(1, 2)))
    return g


def initialized(g, mode="eager", level=None):
    graph = g.load()
    program = gvo.compile(gvo.optimize(graph, level).graph if level else graph, mode)
    program.run({}, ["init"])
    return program


def test_a_variable_keeps_its_value_between_runs():
    g = with_variable()
    g.node("add", "AssignAdd", "v", g.placeholder("x"))
    g.node("subtract", "AssignSub", "v", "x")
    g.node("descend", "ApplyGradientDescent", "v", g.constant("rate", np.float32(0.5)), "x")
    program = initialized(g)
    assert fetch(program, "add", x=[10, 10]) == [11, 12]
    assert fetch(program, "subtract", x=[1, 0]) == [10, 12]
    assert fetch(program, "descend", x=[2, 4]) == [9, 10]
    assert fetch(program, "v") == [9, 10]


def test_reading_an_uninitialized_variable_is_an_error():
    with pytest.raises(gvo.Error, match="'v'.*uninitialized"):
        fetch(with_variable().program(), "v")


@pytest.mark.parametrize("level", [None, "exact", "aggressive"])
@pytest.mark.parametrize("mode", MODES)
def test_reading_a_resource_variable_copies_it(mode, level):
    g = with_variable("VarHandleOp")
    g.node("handle", "Identity", "v", T={"type": RESOURCE})
    g.node("before", "ReadVariableOp", "handle")
    g.node("add", "AssignAddVariableOp", "handle", g.placeholder("x"), "^before")
    g.node("after", "ReadVariableOp", "v", "^add")
    g.node("both", "Pack", "before", "after")
    program = initialized(g, mode, level)
    assert fetch(program, "both", x=[10, 10]) == [[1, 2], [11, 12]]
    assert fetch(program, "both", x=[10, 10]) == [[11, 12], [21, 22]]


@pytest.mark.parametrize("level", [None, "default"])
def test_what_tensorflow_copies_does_not_see_a_later_write(level):
    g = with_variable()
    g.node("reversed", "ReverseV2", "v", g.constant("axes", [0]))
    g.node("write", "Assign", "v", g.placeholder("x"), "^reversed")
    g.node("out", "Neg", "reversed", "^write")
    assert fetch(initialized(g, level=level), "out", x=[10, 20]) == [-2, -1]


def test_a_write_still_happens_when_its_follower_becomes_an_attribute():
    g = with_variable()
    g.node("add", "AssignAdd", "v", "start")
    g.node("total", "Sum", "v", g.constant("axis", 0, "^add"))
    g.node("rank", "Rank", "add")
    program = initialized(g)
    assert fetch(program, "total") == 6
    assert fetch(program, "rank") == 1
    assert fetch(program, "v") == [3, 6]


def test_control_edges_order_nodes_that_the_file_lists_backwards():
    g = with_variable()
    g.node("read", "Snapshot", "v", "^group")
    g.node("group", "NoOp", "^second")
    g.node("second", "AssignAdd", "v", "start", "^first")
    g.node("first", "Assign", "v", g.placeholder("x"))
    assert fetch(g.program(), "read", x=[10, 20]) == [11, 22]


def test_handles_with_one_shared_name_are_one_variable():
    g = GraphDef()
    for name in "ab":
        g.variable(name, "VarHandleOp", shared_name="weights")
    g.node("init", "AssignVariableOp", "a", g.constant("start", floats(1, 2)))
    g.node("read", "ReadVariableOp", "b")
    assert fetch(initialized(g), "read") == [1, 2]


def test_an_assign_never_broadcasts():
    g = with_variable()
    g.node("any", "Assign", "v", g.placeholder("x", None))
    g.node("resize", "Assign", "v", g.constant("one", floats(5)), validate_shape=False)
    assert g.load()["resize"].op == "Opaque"
    with pytest.raises(gvo.Error):
        fetch(g.program(), "any", x=[1])
    g.node("wrong", "Assign", "v", "one")
    with pytest.raises(gvo.Error, match="'wrong'.*cannot hold"):
        g.load()


def test_a_default_can_be_overridden_after_optimizing():
    g = GraphDef()
    default = g.constant("one", np.float32(1))
    g.node("scale", "PlaceholderWithDefault", default, dtype=np.float32, shape=())
    g.node("y", "Mul", g.placeholder("x"), "scale")
    program = gvo.compile(gvo.optimize(g.load(), "aggressive").graph, "eager")
    assert fetch(program, "y", x=[1, 2]) == [1, 2]
    assert fetch(program, "y", x=[1, 2], scale=3) == [3, 6]


def test_a_placeholder_waits_for_nothing():
    g = GraphDef()
    g.node("x", "Placeholder", f"^{g.node('first', 'NoOp')}", dtype=np.float32)
    g.node("y", "Neg", "x")
    assert fetch(gvo.compile(gvo.optimize(g.load()).graph, "eager"), "y", x=[1]) == [-1]


def with_accumulating_function():
    g = with_variable("VarHandleOp")
    body = [
        ("read", "ReadVariableOp", ["total", "^add"], {}),
        ("add", "AssignAddVariableOp", ["total", "step"], {}),
        ("parts", "Unpack", ["read:value:0"], {"num": 2}),
    ]
    returns = {"second": "parts:output:1", "same": "step"}
    g.function("accumulate", ["total", "step"], returns, body, ["add"])
    return g


def test_each_call_is_inlined_with_its_effects():
    g = with_accumulating_function()
    inner = [("inner", "accumulate", ["total", "step"], {})]
    g.function("outer", ["total", "step"], {"a": "inner:same:0", "b": "inner:second:0"}, inner)
    g.node("again", "StatefulPartitionedCall", "v", "x", "^once", **calling("outer"))
    g.node("once", "StatefulPartitionedCall", "v", g.placeholder("x"), **calling("accumulate"))
    program = initialized(g)
    assert fetch(program, "once:1", x=[10, 10]) == [10, 10]
    assert fetch(program, "again:1", x=[10, 10]) == 32
    assert program.graph["again/inner/read"].origin[0].scope == ("again", "inner")


def test_a_function_takes_attributes_from_its_call():
    g = GraphDef()
    body = [("cast", "Cast", ["x"], {"DstT": {"placeholder": "to"}})]
    g.function("convert", ["x"], {"y": "cast:y:0"}, body)
    g.node("y", "convert", g.placeholder("y/cast"), to=np.int8)
    assert g.program()(floats(1.5, 2.5)).dtype == np.int8


def test_unknown_ops_are_opaque_and_only_running_them_is_an_error():
    g = GraphDef()
    g.node("top", "TopKV2", g.placeholder("x"), g.constant("k", np.int32(1)), sorted=True)
    g.node("half", "Div", "top:1", "k", T=np.int32)
    g.node("odd", "Custom", "half")
    g.node("fine", "Mul", "x", g.constant("one", np.float32(1)))
    graph = gvo.optimize(g.load(), passes=["neutral_elements"]).graph
    assert ops_of(graph) == ["Opaque", "TruncDiv", "Opaque", "Snapshot"]
    assert graph["top"].attrs["attributes"] == "sorted { b: true }"
    program = gvo.compile(graph, "eager")
    assert fetch(program, "fine", x=[1, 2]) == [1, 2]
    with pytest.raises(gvo.Error, match="TopKV2.*Custom"):
        fetch(program, "odd", x=[1, 2])


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("Cast", {"DstT": {"type": BFLOAT16}}),
        ("Cast", {"SrcT": np.float32, "DstT": np.float16, "Truncate": True}),
        ("Identity", {"T": {"type": STRING}}),
        ("MaxPool", {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}),
        ("MaxPool", {"ksize": [1, 1, 1, 1], "data_format": "NCHW_VECT_C"}),
        ("ReadVariableOp", {}),
        ("PartitionedCall", calling("missing")),
    ],
)
def test_unsupported_forms_of_known_ops_are_opaque(op, attrs):
    g = GraphDef()
    g.node("y", op, g.placeholder("x", (1, 2, 2, 4)), **attrs)
    graph = g.load()
    assert ops_of(graph) == ["Opaque"]
    assert graph["y"].attrs["label"] == op


def test_a_loop_opens_although_it_is_a_cycle():
    g = GraphDef()
    g.node("enter", "Enter", g.placeholder("x", ()), frame_name="loop")
    g.node("merge", "Merge", "enter", "next")
    g.node("go", "LoopCond", g.node("less", "Less", "merge", g.constant("n", np.float32(9))))
    g.node("switch", "Switch", "merge", "go")
    g.node("next", "NextIteration", g.node("square", "Square", "switch:1"))
    g.node("exit", "Exit", "switch")
    graph = gvo.optimize(g.load()).graph
    assert "square" in graph
    with pytest.raises(gvo.Error, match="Merge"):
        fetch(gvo.compile(graph, "eager"), "exit", x=2)
