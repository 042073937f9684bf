"""`trace`: a graph that stands alone, with a copy of the state that its function reached.

An array that is only read becomes a constant. One that is updated becomes a variable, which a
compiled program keeps from call to call, apart from the user's own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, Graph, Node, Origin, Spec, constants
from graphviz_opt.ir.spec import is_run_time_value
from graphviz_opt.ir.tree import Signature, Tree, Update, containers, flatten

from .dispatch import Args, Kwargs, lower
from .memory import write
from .recording import Choices, Reach, Recording, Source, on_host
from .results import Results
from .script import Script
from .standins import Number, StateArray, checked_spec, is_traceable_number, new_input
from .tracer import Tracer, lift
from .tracing import bind, graph_of, parameters_of, traced

Contents = dict[Any, Any]


def _contents(container: Any) -> Contents:
    return dict(container if isinstance(container, dict) else enumerate(container))


class Watch:
    """Made before the function runs, and asked afterwards."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._before = [
            (path, item, _contents(item)) for path, item in containers(arguments) if path
        ]

    def changes(self) -> tuple[tuple[Update, ...], dict[str, Any]]:
        """The updates, and their new values in order, each under a name such as `params.w`."""
        updates = []
        values: dict[str, Any] = {}
        for path, container, before in self._before:
            after = _contents(container)
            new = tuple(key for key in after if key not in before or after[key] is not before[key])
            if new or list(after) != list(before):
                updates.append(Update(path, tuple(after), new))
                values |= {".".join(map(str, (*path, key))): after[key] for key in new}
        return tuple(updates), values


def is_input(value: Any) -> bool:
    """Whether an argument becomes one of the graph's inputs."""
    return isinstance(value, Spec | Tracer) or is_run_time_value(value)


def trace(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Graph:
    """The graph of a NumPy function. Arguments are arrays or `Spec`s. Nothing is written to."""
    if not callable(fn):
        raise Error(f"trace takes a function, not {type(fn).__name__}")
    snapshot = _Snapshot(fn, args, kwargs)
    return traced(fn, snapshot.arguments, Choices(is_snapshot=True), snapshot.graph)


class _Snapshot:
    def __init__(self, fn: Callable[..., Any], args: Args, kwargs: Kwargs) -> None:
        self.parameters = parameters_of(fn)
        self.given = bind(fn, self.parameters, args, kwargs).arguments

    def arguments(self, recording: Recording) -> tuple[Args, Kwargs]:
        """Copies of the caller's tuples, lists and dicts, with an input for each array in them."""
        self.trees: dict[str, Tree] = {}
        self.inputs: set[int] = set()
        bound = self.parameters.bind_partial()
        for key, argument in self.given.items():
            found, everything = flatten(argument, _is_leaf, key)
            takes = [is_input(x) and not _is_fixed(recording, path, x) for path, x in found]
            self.trees[key] = everything.with_static(zip(takes, (x for _, x in found), strict=True))
            bound.arguments[key] = everything.build(
                self._input(recording, path, leaf) if is_taken else _static(recording, path, leaf)
                for (path, leaf), is_taken in zip(found, takes, strict=True)
            )
        self.watch = Watch(bound.arguments)
        return bound.args, bound.kwargs

    def _input(self, recording: Recording, path: str, leaf: Any) -> Any:
        is_float = isinstance(leaf, float) and not isinstance(leaf, np.generic)
        example = None if isinstance(leaf, Spec) else leaf
        source = Source(path, recording.script.constant(leaf), example, may_fix=is_float)
        tracer = new_input(recording, source, checked_spec(path, leaf))
        self.inputs.add(tracer.value.tensor.node)
        if not is_float:
            return tracer
        recording.open_arguments.add(path)
        number = Number(leaf, recording, source, {path})
        number._tracer = tracer
        return number

    def graph(self, recording: Recording, returned: Any, origin: Origin) -> Graph:
        script = Script()
        results = Results(recording, script, origin, set())
        results.repeats = True
        script.result = results.spell(returned, "output")
        results.repeats = False
        updates, new_values = self.watch.changes()
        if updates:
            new = "".join(f"{results.spell(v, f'new_{k}')}, " for k, v in new_values.items())
            script.result = f"{script.result}, ({new})"
        ending, count = script.ending(), len(results.outputs)
        assignments = _assignments(recording, results)
        list(results.stores())  # whatever else is stored or printed becomes a further output
        outputs = _assign(recording, assignments, results.outputs)
        signature = Signature(self.parameters, self.trees, ending, count, updates)
        graph = graph_of(recording, outputs, signature=signature)
        state = {t.source: t for t in recording.inputs}
        nodes = (
            _as_state(node, state[recording.sources[node.id]])
            if node.op is ops.Input and node.id not in self.inputs
            else node
            for node in graph.nodes
        )
        return replace(graph, nodes=tuple(nodes))


def _is_leaf(value: Any) -> bool:
    return not isinstance(value, tuple | list | dict)


def _is_fixed(recording: Recording, path: str, leaf: Any) -> bool:
    choices = recording.choices
    return type(leaf) is float and (path in choices.fixed or choices.reach is Reach.WEIGHTS)


def _static(recording: Recording, path: str, leaf: Any) -> Any:
    if is_traceable_number(leaf):
        return leaf
    return recording.state.see(leaf, recording.script.constant(leaf), path)


def _assignments(recording: Recording, results: Results) -> list[tuple[Tracer, Tracer]]:
    """`self.w = self.w - step` reads best as an update of `self.w`, wherever that is the same."""
    state = recording.state
    found = [(recording.inputs[at], tracer) for at, tracer in recording.positions.items()]
    for _, old, new in state.swaps.replacements():
        if not isinstance(old, StateArray | Number) or old._tracer is None:
            continue
        value = lower(new)
        if is_traceable_number(value) or type(value) is np.ndarray:
            value = lift(recording, value)
        is_alone = isinstance(old, Number) or state.sightings[id(old._real)] == 1
        if is_alone and isinstance(value, Tracer) and value.value.spec == old._tracer.value.spec:
            found.append((old._tracer, value))
            results.skip(new)
    return found


def _assign(
    recording: Recording,
    assignments: list[tuple[Tracer, Tracer]],
    outputs: list[tuple[str, Tracer]],
) -> list[tuple[str, Tracer]]:
    """Unlike Python's `=`, an Assign overwrites the old value, so its other uses get a copy."""
    overwritten = {target.memory for target, _ in assignments}

    def kept(tracer: Tracer) -> Tracer:
        return tracer.copy("K") if tracer.memory in overwritten else tracer

    outputs = [(path, kept(tracer)) for path, tracer in outputs]
    for target, value in [(target, kept(value)) for target, value in assignments]:
        target.scalar = False
        with recording.at(value.value.node.origin[0]):
            write(target, value)
    return outputs


def _as_state(node: Node, tracer: Tracer) -> Node:
    assert tracer.source is not None
    value = constants.freeze(np.array(on_host(tracer.source.example), order="C"))
    if tracer.memory.writes:
        attrs = {"spec": node.outputs[0].spec, "initial": value}
        return replace(node, op=ops.Variable, attrs=attrs)
    return replace(node, op=ops.Const, attrs={"value": value})
