"""Runs a function on stand-ins, and turns what was recorded into a graph and a script."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from graphviz_opt.ir import Editor, Error, Graph, Origin, Output, Patch, constants

from .dispatch import Args, Kwargs
from .location import TracingError, as_refusal, origin_at, refusals, untraceable
from .randomness import GlobalStreams
from .recording import Choices, Memory, Reach, Recording, Source, TooLong, recording_as
from .results import Results
from .script import TRACING, Script, same
from .standins import is_traceable_number
from .state import State
from .tracer import Tracer

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_LONGEST_WAIT = 300  # seconds, for another thread's trace to end

Product = TypeVar("Product")
Arguments = Callable[[Recording], tuple[Args, Kwargs]]  # makes the stand-ins to call with


@dataclass(frozen=True)
class Capture:
    """One trace of a call. The script fetches `sources`, which are the graph's inputs."""

    graph: Graph
    script: Script
    sources: Sequence[Source]
    choices: Choices  # as they were settled
    looked_at: set[str]  # the paths of the numbers and arrays whose values Python has needed
    texts: int  # how often it has asked for the text of a traced value


def capture(fn: Callable[..., Any], args: Args, kwargs: Kwargs, choices: Choices) -> Capture:
    """The script takes the positional arguments and then the others, as one tuple `args`."""
    names = _argument_names(bind(fn, parameters_of(fn), args, kwargs), len(args)) + list(kwargs)

    def arguments(recording: Recording) -> tuple[Args, Kwargs]:
        values = (*args, *kwargs.values())
        given = zip(values, recording.script.unpack("args", len(values)), names, strict=True)
        seen = [recording.state.see(*item, is_argument=True) for item in given]
        return tuple(seen[: len(args)]), dict(zip(kwargs, seen[len(args) :], strict=True))

    return traced(fn, arguments, choices, _with_script)


def _argument_names(bound: inspect.BoundArguments, count: int) -> list[str]:
    names: list[str] = []
    for name, value in bound.arguments.items():
        is_many = bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}[{at}]" for at in range(len(value))] if is_many else [name]
    return names[:count]


def _with_script(recording: Recording, returned: Any, origin: Origin) -> Capture:
    script = recording.script
    results = _written(recording, returned, origin, set())
    # Views of one new array must still be that afterwards, so the script takes them itself.
    memories = [tracer.memory for _, tracer in results.outputs if not tracer.memory.argument]
    if len(set(memories)) < len(memories):
        results = _written(
            recording, returned, origin, {m for m in memories if memories.count(m) > 1}
        )
    recording.state.guard_structure(bool(script.stores))
    positions = [("position", tracer) for tracer in recording.positions.values()]
    graph = graph_of(recording, [*results.outputs, *positions])
    sources = [recording.sources[node.id] for node in graph.inputs]
    looked_at, texts = recording.values.looked_at, len(recording.texts)
    return Capture(graph, script, sources, recording.choices, looked_at, texts)


def _written(recording: Recording, returned: Any, origin: Origin, shared: set[Memory]) -> Results:
    script = recording.script
    script.after = []
    results = Results(recording, script, origin, shared)
    script.result = results.spell(returned, "output")
    script.stores = list(results.stores())
    return results


def traced(
    fn: Callable[..., Any],
    arguments: Arguments,
    choices: Choices,
    finish: Callable[[Recording, Any, Origin], Product],
) -> Product:
    recording, product = _until_settled(fn, arguments, choices, finish)
    for disguise in recording.texts.disguises(recording.state.swaps.mentions.attributes):
        again, _ = _until_settled(
            fn, arguments, replace(recording.choices, disguise=disguise), finish
        )
        if _outline(again) != _outline(recording):
            raise untraceable(
                "the function pads or inspects the text of a traced value, which is not known yet."
                " Give the width in the format, as in f'{loss:8.3f}', or format outside it.",
                _definition(fn),
            )
    return product


def _outline(recording: Recording) -> list[Any]:
    nodes = recording.builder.nodes.values()
    numbers = [constants.fill_of(node.attrs["value"]) for node in nodes if node.op == "Const"]
    texts = [re.sub("0x[0-9a-f]+", "", str(item)) for item in recording.texts.literals]
    return [[node.op for node in nodes], str(numbers), texts]


def _until_settled(
    fn: Callable[..., Any],
    arguments: Arguments,
    choices: Choices,
    finish: Callable[[Recording, Any, Origin], Product],
) -> tuple[Recording, Product]:
    """Trace until the choices hold. An attempt leaves no mark, so it can simply be made again."""
    failure: Exception | None = None
    while True:
        recording = Recording(sys._getframe(), choices, name_of(fn))
        recording.state = State(recording)
        try:
            with _exclusively(), _refusals_kept(), recording_as(recording):
                returned = _attempt(fn, arguments, recording)
                if not _learn(recording):
                    product = finish(recording, returned, _definition(fn))
                    for lost in recording.texts.unshown.values():
                        raise lost
                    return recording, product
        except TooLong:
            raise
        except Exception as error:
            failure = error if choices.reach is not Reach.WEIGHTS else failure
            if (fewer := _retreat(recording)) is None:
                raise as_refusal(failure or error) from None
            choices = fewer
        finally:
            recording.is_open = False
            recording.state.choices.latest.update(recording.state.numbers)


def _attempt(fn: Callable[..., Any], arguments: Arguments, recording: Recording) -> Any:
    state, streams = recording.state, GlobalStreams()
    try:
        try:
            args, kwargs = arguments(recording)
            callee = state.see(fn, recording.script.constant(fn), "self")
        except Error as error:
            raise untraceable(str(error), _definition(fn)) from None
        returned = callee(*args, **kwargs)
    finally:
        state.swaps.restore()
        moved = streams.restore()
    if moved:
        raise untraceable(
            f"a draw from {moved} could not be followed, so every call would repeat it. Import"
            f" {moved.replace('np', 'numpy')} at the top of the module and draw from it directly.",
            _definition(fn),
        )
    for item in state.foreign:
        item._check_unchanged()
    if recording.unsaved:
        raise next(iter(recording.unsaved.values()))
    return returned


def _learn(recording: Recording) -> bool:
    """Whether this attempt showed that a number should have been treated otherwise."""
    choices, state = recording.choices, recording.state
    if choices.is_one_off:
        return False
    for path, old, new in state.swaps.replacements():
        if is_traceable_number(old) and not same(old, new):
            choices.vary(path)
    needed = recording.values.looked_at & recording.open_arguments
    choices.fixed |= needed
    return bool(needed) or any(map(choices.varies, state.assumed_steady))


def _retreat(recording: Recording) -> Choices | None:
    """The choices for another attempt, with fewer stand-ins."""
    choices = recording.choices
    if choices.shapes:  # an exact trace has worked with the same choices
        return None
    if not recording.suspects <= choices.fixed:
        return replace(choices, fixed=choices.fixed | recording.suspects)
    return (
        None if choices.reach is Reach.WEIGHTS else replace(choices, reach=Reach(choices.reach + 1))
    )


@contextmanager
def _exclusively() -> Iterator[None]:
    if not TRACING.acquire(timeout=_LONGEST_WAIT):
        raise Error("Another thread is still tracing a function, which may be waiting for this one")
    try:
        yield
    finally:
        TRACING.release()


@contextmanager
def _refusals_kept() -> Iterator[None]:
    """A refusal stands, even if the user's `except` caught it or NumPy wrapped it."""
    made: list[TracingError] = []
    token = refusals.set(made)

    def first_raised() -> TracingError | None:
        return next((error for error in made if error.__traceback__), None)

    try:
        yield
    except Exception as error:
        raise (error if isinstance(error, TracingError) else first_raised() or error) from None
    finally:
        refusals.reset(token)
    if swallowed := first_raised():
        raise swallowed


def graph_of(recording: Recording, results: Sequence[tuple[str, Tracer]], **fields: Any) -> Graph:
    owners: dict[Memory, int] = {}
    outputs: dict[str, Output] = {}
    for path, tracer in results:
        owner = None if tracer.memory.argument else owners.setdefault(tracer.memory, len(owners))
        name = _output_name(path)
        name += f"_{len(outputs)}" if name in outputs else ""
        outputs[name] = Output(name, recording.read(tracer).tensor, owner)
    writes = (tracer.memory.last_write for tracer in recording.inputs)
    graph = Graph.of(
        recording.builder.nodes.values(),
        outputs.values(),
        effects=tuple(write for write in writes if write is not None),
        name=recording.name,
        **fields,
    )
    return _without_scaffolding(graph, recording) if recording.scaffolding else graph


def _output_name(path: str) -> str:
    """`output` for a lone result, `output_0` in a tuple, and its key in a dict."""
    if not path.startswith("output."):
        return path
    rest = path.removeprefix("output.")
    return f"output_{rest}" if rest[:1].isdigit() else rest


def _without_scaffolding(graph: Graph, recording: Recording) -> Graph:
    editor = Editor(graph)
    for node_id, memory in recording.scaffolding.items():
        if node_id in editor and (memory is None or not memory.writes):
            node = editor.node(node_id)
            forwarded, readers = {node.outputs[0]: node.inputs[0]}, editor.readers(node.outputs[0])
            editor.apply(Patch(removed=(node,), forwarded=forwarded, rewired=tuple(readers)))
    return editor.graph()


def name_of(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def _definition(fn: Callable[..., Any]) -> Origin:
    """The line to name where no one statement is at fault."""
    inner = inspect.unwrap(getattr(fn, "func", fn))
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    return origin_at(code.co_filename, code.co_firstlineno) if code else Origin("", "")


def bind(
    fn: Callable[..., Any], parameters: inspect.Signature, args: Any, kwargs: Any
) -> inspect.BoundArguments:
    try:
        return parameters.bind(*args, **kwargs)
    except TypeError as error:
        raise Error(f"{name_of(fn)}{parameters} cannot take these arguments: {error}") from None


def parameters_of(fn: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(fn)
    except (TypeError, ValueError):
        return _ANY_ARGUMENTS
