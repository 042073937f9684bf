"""Runs a function on tracers, and turns what was recorded into a graph."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt.ir import Editor, Error, Graph, Output, Patch, Spec
from graphviz_opt.ir.spec import is_run_time_value
from graphviz_opt.ir.tree import Form, Signature, Tree, flatten

from .containers import Watch
from .location import TracingError
from .recording import Memory, Recording, current_recording
from .tracer import Tracer, lift

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_PLAIN_RESULTS = (str, bytes, int, float, type, type(None))


def is_input(value: Any) -> bool:
    """Whether an argument becomes one of the graph's inputs."""
    return isinstance(value, Spec | Tracer) or is_run_time_value(value)


def trace(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Graph:
    """The graph of a NumPy function. Arguments are arrays or `Spec`s, and are never written to."""
    if not callable(fn):
        raise Error(f"trace takes a function, not {type(fn).__name__}")
    parameters = parameters_of(fn)
    bound = bind(fn, parameters, args, kwargs)
    recording = Recording(sys._getframe())
    trees, inputs = {}, []
    for key, argument in bound.arguments.items():
        leaves, trees[key] = flatten(argument, is_input, key)
        tracers = [_input(recording, path, leaf) for path, leaf in leaves]
        bound.arguments[key] = trees[key].build(tracers)
        inputs += tracers
    watch, token = Watch(bound.arguments), current_recording.set(recording)
    try:
        returned = _call(fn, bound)
        if recording.unsaved:
            raise next(iter(recording.unsaved.values()))
        leaves, results = flatten(returned, _is_output, "output")
        updates, new_values = watch.changes()
        if updates:
            more, stored = flatten({f"new_{k}": v for k, v in new_values.items()}, _is_output)
            leaves, results = leaves + more, Tree(tuple, (0, 1), (results, stored))
        outputs = _outputs(recording, leaves)
        _check_nothing_hidden(results)
    finally:
        recording.is_open = False
        current_recording.reset(token)
    writes = (tracer.memory.last_write for tracer in inputs)
    forms = tuple(_form(leaf) for _, leaf in leaves)
    graph = Graph.of(
        recording.builder.nodes.values(),
        outputs,
        effects=tuple(write for write in writes if write is not None),
        name=_name(fn),
        signature=Signature(parameters, trees, results, forms, updates),
    )
    return _without_scaffolding(graph, recording) if recording.scaffolding else graph


def _without_scaffolding(graph: Graph, recording: Recording) -> Graph:
    editor = Editor(graph)
    for node_id, memory in recording.scaffolding.items():
        if node_id in editor and (memory is None or not memory.writes):
            node = editor.node(node_id)
            forwarded, readers = {node.outputs[0]: node.inputs[0]}, editor.readers(node.outputs[0])
            editor.apply(Patch(removed=(node,), forwarded=forwarded, rewired=tuple(readers)))
    return editor.graph()


def _name(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def bind(
    fn: Callable[..., Any], parameters: inspect.Signature, args: Any, kwargs: Any
) -> inspect.BoundArguments:
    try:
        return parameters.bind(*args, **kwargs)
    except TypeError as error:
        raise Error(f"{_name(fn)}{parameters} cannot take these arguments: {error}") from None


def parameters_of(fn: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(fn)
    except (TypeError, ValueError):
        return _ANY_ARGUMENTS


def _call(fn: Callable[..., Any], bound: inspect.BoundArguments) -> Any:
    try:
        return fn(*bound.args, **bound.kwargs)
    except (ValueError, TypeError, IndexError) as error:
        # NumPy wraps what a tracer raises while it is converting one.
        cause = error.__cause__ or error.__context__
        if isinstance(cause, TracingError):
            raise cause from None
        raise


def _input(recording: Recording, name: str, example: Any) -> Tracer:
    # np.ma is slow to load, so only a subclass is compared with it.
    is_subclass = isinstance(example, np.ndarray) and type(example) is not np.ndarray
    if is_subclass and isinstance(example, np.ma.MaskedArray | np.matrix):
        raise Error(f"The argument {name!r} is a {type(example).__name__}: pass a plain array")
    weak = isinstance(example, float) and not isinstance(example, np.generic)
    try:
        spec = example if isinstance(example, Spec) else Spec.of(np.float64() if weak else example)
    except Error as error:
        raise Error(f"The argument {name!r}: {error}") from None
    if spec.shape is None or spec.dtype is None:
        raise Error(f"The argument {name!r} needs a known rank and dtype to be traced")
    attrs = {"weak": True} if weak else {}
    value = recording.builder.input(name, Spec(spec.shape, spec.dtype), **attrs)
    laid_out = hasattr(type(example), "strides")
    strides = [abs(stride) for stride in example.strides] if laid_out else []
    tracer = Tracer(recording, value, scalar=isinstance(example, np.generic), weak=weak)
    tracer.permuted = strides != sorted(strides, reverse=True)
    tracer.memory.argument = name
    if type(example) is np.ndarray and not example.flags.c_contiguous:
        tracer.memory.example = example
    return tracer


def _form(leaf: Any) -> Form:
    if isinstance(leaf, Tracer) and leaf.weak:
        return "number"
    return "array" if isinstance(leaf, np.ndarray) else "scalar"


def _is_output(value: Any) -> bool:
    return isinstance(value, Tracer | np.ndarray | np.generic)


def _check_nothing_hidden(tree: Any) -> None:
    """A tracer inside an object that is not a tuple, list or dict would be returned as it is."""
    for child in tree.children:
        _check_nothing_hidden(child)
    if tree.kind == "static" and not isinstance(tree.keys[0], _PLAIN_RESULTS):
        raise Error(
            "A traced function returns arrays and numbers, in tuples, lists or dicts, and not a"
            f" {type(tree.keys[0]).__name__}"
        )


def _outputs(recording: Recording, leaves: list[tuple[str, Any]]) -> list[Output]:
    owners: dict[Memory, int] = {}
    outputs = []
    for path, leaf in leaves:
        tracer = lift(recording, leaf)
        owner = None if tracer.memory.argument else owners.setdefault(tracer.memory, len(owners))
        value = recording.read(tracer)
        outputs.append(Output(_output_name(path), value.tensor, owner))
    return outputs


def _output_name(path: str) -> str:
    """`output` for a lone result, `output_0` in a tuple, and its key in a dict."""
    rest = path.partition(".")[2]
    return f"output_{rest}" if rest[:1].isdigit() else rest or path
