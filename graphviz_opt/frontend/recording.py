"""The graph under construction, the memory behind each traced array, and the values at hand."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import IntEnum
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Graph, Node, Op, Origin, Output, Tensor, Value, dims
from graphviz_opt.ir.errors import InvalidNode, listing
from graphviz_opt.ir.graph import walk
from graphviz_opt.ir.interpret import evaluate_if_known, interpret
from graphviz_opt.ir.spec import FLOATS, Array, checked_dtype, is_on_gpu

from .location import TracingError, located, may_catch, running_loops, untraceable, user_origin
from .script import Script, Texts, same

if TYPE_CHECKING:
    from .state import State
    from .tracer import Tracer


@dataclass(frozen=True, eq=False)
class Source:
    """Where one of the graph's inputs comes from."""

    path: str  # as the user would write it: `self.layers[0].w`
    variable: str  # in the script
    example: Any  # None for a Spec
    may_fix: bool  # whether Python may look at its value, and have that guarded


def on_host(item: Any) -> Array:
    return item.get() if is_on_gpu(item) else np.asarray(item)


class Values:
    def __init__(self, builder: Builder, sources: Mapping[int, Source], script: Script) -> None:
        self.builder, self.sources, self.script = builder, sources, script
        self.looked_at: set[str] = set()  # the paths of the sources that `fix` has read
        self.differentiated: set[int] = set()  # the nodes that stand for grad's parameters
        self._examples: dict[Tensor, Array] = {}
        self._unfixable: set[int] = set()
        self._evaluated = self._classified = 0

    def example(self, tensor: Tensor) -> Array | None:
        """Runs what has been recorded so far, on copies. None where a Spec or an error stops it."""

        def run(node: Node, inputs: list[Array | None]) -> Sequence[Array | None]:
            if node.op is not ops.Input:
                return evaluate_if_known(node, inputs)
            example = self.sources[node.id].example
            return [None if example is None else on_host(example).copy()]

        walk(self._nodes_from(self._evaluated), self._examples, run)
        self._evaluated = self.builder.next_id
        return self._examples.get(tensor)

    def can_fix(self, tensor: Tensor) -> bool:
        """Whether it comes from constants and state alone, without an argument or a draw."""
        for node in self._nodes_from(self._classified):
            is_data = node.op is ops.Input and not self.sources[node.id].may_fix
            is_data |= node.op is ops.Input and not node.outputs[0].spec.is_static
            if is_data or not self._unfixable.isdisjoint(_needs(node)):
                self._unfixable.add(node.id)
        self._classified = self.builder.next_id
        if tensor.node in self._unfixable:
            return False
        # Looking at a float that grad follows would cut it out of the gradient.
        has_gradient = self.differentiated and tensor.spec.dtype in FLOATS
        return not has_gradient or self.differentiated.isdisjoint(self._ancestors(tensor))

    def fix(self, tensor: Tensor) -> Array:
        """The value of a tensor that `can_fix`. The script computes it again, as a guard."""
        graph = Graph.of(self._ancestors(tensor).values(), [Output("value", tensor, None)])
        sources = [self.sources[node.id] for node in graph.inputs]
        writes = any(node.written for node in graph.nodes)

        def compute(*inputs: Any) -> Array:
            arrays = [on_host(item).copy() if writes else on_host(item) for item in inputs]
            with np.errstate(all="ignore"):
                return interpret(graph, arrays, np)[0]

        value = compute(*(source.example for source in sources)).copy()
        value.flags.writeable = False
        if sources:
            again = self.script.call(compute, (source.variable for source in sources))
            self.script.guard(f"same({again}, {self.script.constant(value)})")
        self.looked_at.update(source.path for source in sources)
        return value

    def _nodes_from(self, start: int) -> list[Node]:
        nodes = self.builder.nodes
        return [nodes[key] for key in range(start, self.builder.next_id) if key in nodes]

    def _ancestors(self, tensor: Tensor) -> dict[int, Node]:
        found, waiting = {}, [tensor.node]
        while waiting:
            if (key := waiting.pop()) not in found:
                found[key] = self.builder.nodes[key]
                waiting += _needs(found[key])
        return found


def _needs(node: Node) -> list[int]:
    return [*node.control, *(tensor.node for tensor in node.inputs)]


MANY_NODES, MOST_NODES = 5_000, 30_000
MOST_IN_A_SNAPSHOT = 120_000  # which can be optimized and viewed without being compiled


class TooLong(TracingError):
    """A trace past the limit."""


@dataclass(eq=False)
class Memory:
    """What a traced array shares with its views."""

    depth: int  # how many `grad` calls were open when it was made
    argument: str | None = None
    example: Array | None = None  # an argument that is not contiguous, for its strides
    writes: int = 0
    last_write: int | None = None  # a node's id
    # NumPy lays a result out like its operands, and executors need not. That only shows when a
    # reshape, which is a view or a copy depending on the layout, meets a write.
    layout_unsure: bool = False
    unwritable: str | None = None  # why a write cannot be traced


class Reach(IntEnum):
    """What gets a stand-in. Code that a stand-in trips up is traced again with fewer of them."""

    EVERYTHING = 0
    ARRAYS = 1  # numbers are fixed, and lists are the real ones
    WEIGHTS = 2  # integer arrays and arrays made inside the function are plain too


@dataclass
class Choices:
    """How to treat the user's values in one attempt at a trace. They are named by their paths."""

    varying: set[str] = field(default_factory=set)  # numbers that were seen to change
    latest: dict[str, Any] = field(default_factory=dict)  # each number, as the last trace saw it
    fixed: set[str] = field(default_factory=set)  # numbers whose values turned out to be needed
    reach: Reach = Reach.EVERYTHING
    is_snapshot: bool = False  # the graph is the product, and no script will run before it
    is_one_off: bool = False  # it runs once, so the arguments' values may be looked at
    disguise: str = ""  # for the markers that stand for text
    shapes: Mapping[str, dims.Shape] = field(default_factory=dict)  # those that have symbols

    def vary(self, path: str) -> None:
        self.varying.add(_family(path))

    def varies(self, path: str) -> bool:
        return _family(path) in self.varying


def _family(path: str) -> str:
    """Where `layers[0].t` changes, so will `layers[1].t`."""
    return re.sub(r"\[-?\d+\]", "[]", path)


class Recording:
    state: State

    def __init__(self, outermost: FrameType | None, choices: Choices, name: str) -> None:
        self.builder, self.script, self.choices = Builder(), Script(), choices
        self.outermost, self.name = outermost, name
        self.is_open = True
        self.depth = 0
        self.inputs: list[Tracer] = []
        self.sources: dict[int, Source] = {}  # by the id of an input
        self.symbols: dict[str, Any] = {}  # a `Number` for each one in `choices.shapes`
        self.values = Values(self.builder, self.sources, self.script)
        # Copies that stand for views, and the error if one is never written back.
        self.unsaved: dict[Memory, Error] = {}
        # Nodes that only grad needed. A copy stays if its memory is written to.
        self.scaffolding: dict[int, Memory | None] = {}
        self.texts = Texts(choices.disguise)
        self.postponed: list[tuple[Any, Any, Any]] = []  # calls such as `print`, with arguments
        self.positions: dict[int, Tracer] = {}  # each generator's latest, by its place in `inputs`
        self.suspects: set[str] = set()  # the varying numbers to fix first if this attempt fails
        self.open_arguments: set[str] = set()  # a snapshot's float inputs, which nothing guards
        self._origin: Origin | None = None
        self._constants: dict[int, tuple[Array, Value]] = {}
        self._next_notice = MANY_NODES

    def locate(self) -> None:
        if not self.is_open:
            raise untraceable(
                "this traced value has outlived its trace. Return it instead of storing it."
            )
        if self.choices.shapes and may_catch(self.outermost):
            raise untraceable("this could raise at another size, and the function may catch that")
        self.builder.origin = self._origin or user_origin(self.outermost)
        if self.builder.next_id > self._next_notice:
            self._notice_length()

    @contextmanager
    def at(self, origin: Origin) -> Iterator[None]:
        """For nodes that belong to a line of the user's which is no longer running."""
        self._origin = replace(origin, name="", op="")
        try:
            yield
        finally:
            self._origin = None

    def _notice_length(self) -> None:
        loops = list(running_loops(self.outermost))
        origin = loops[0] if loops else self.builder.origin
        inner = (
            f", with the one at {listing(loop.place for loop in loops[1:])}," if loops[1:] else ""
        )
        subject = f"this loop{inner} is unrolled to" if loops else "the function has"
        remedy = "Work on whole arrays, or jit the loop's body and leave the loop outside."
        most = MOST_IN_A_SNAPSHOT if self.choices.is_snapshot else MOST_NODES
        if self._next_notice >= most:
            limit = f"{subject} more than {most:,} nodes, which is the limit. {remedy}"
            raise untraceable(limit, origin, TooLong)
        self._next_notice = most
        slow = (
            f"{subject} over {MANY_NODES:,} nodes so far, which will be slow to compile. {remedy}"
        )
        warnings.warn(located(origin, slow), stacklevel=1)

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """A copy of a concrete array or number. An array that is used again is stored once."""
        self.locate()
        if has_own_semantics(value):
            raise untraceable(
                f"a {type(value).__name__} has arithmetic of its own, which cannot be traced. Use"
                " plain arrays: np.asarray(matrix), or masked.filled(0) and masked.mask."
            )
        try:
            with np.errstate(all="ignore"):
                array = np.array(value, dtype, order="C")
            checked_dtype(array.dtype)
        except TracingError:
            raise
        except (Error, OverflowError, TypeError, ValueError) as error:
            raise untraceable(f"this operand cannot be a constant: {error}") from None
        if array.ndim == 0 or not isinstance(value, np.ndarray):
            return self.builder.constant(array)
        earlier = self._constants.get(id(value))
        if earlier is None or not same(earlier[0], array):
            earlier = self._constants[id(value)] = (array, self.builder.constant(array))
        return earlier[1]

    def read(self, tracer: Tracer) -> Value:
        """The tensor that holds a traced array's contents now, after every write so far."""
        if tracer.recording is not self:
            raise untraceable("this value belongs to another trace. Pass it in as an argument.")
        self.locate()
        memory = tracer.memory
        if tracer.view_of is not None and tracer.view_of[0].writes != tracer.view_of[1]:
            raise untraceable(
                "the array that this was taken from has since been written to. Take a .copy()."
            )
        if tracer.writes_seen != memory.writes:
            tracer.writes_seen = memory.writes
            if memory.last_write is not None:
                tracer.value = self.builder.emit(
                    ops.Identity, [tracer.value], {}, control=[memory.last_write]
                )[0]
            elif tracer.parent is not None:
                # Under grad a write makes a new tensor (see `memory.py`), so a view is made again.
                node = tracer.value.node
                inputs = [self.read(tracer.parent), *tracer.value.inputs[1:]]
                tracer.value = self.builder.copy(node, inputs)[tracer.value.tensor.slot]
        return tracer.value

    def expect(self, holds: Callable[[], Any]) -> None:
        """Has `jit` guard a fact about symbolic sizes, where NumPy would raise without it."""
        if self.choices.shapes and not holds():
            raise untraceable("the sizes do not fit")

    def refuse_concrete_target(self) -> NoReturn:
        raise untraceable(f"a traced value cannot be written into this array. {UNSEEN_ARRAY}")

    def emit(
        self, op: Op, operands: list[Value], attrs: dict[str, Any], name: str | None = None
    ) -> tuple[Value, ...]:
        self.locate()
        try:
            return self.builder.emit(op, operands, attrs, name=name)
        except InvalidNode as error:
            raise untraceable(f"{op.name}: {error.cause}") from None


UNSEEN_ARRAY = (
    "Tracing follows the arrays that a function is given, reaches, or makes with the NumPy that its"
    " module imports at the top. Pass this one through np.array first."
)

# Set during a trace, in its thread alone.
current_recording: ContextVar[Recording | None] = ContextVar("current_recording", default=None)


@contextmanager
def recording_as(recording: Recording | None) -> Iterator[None]:
    token = current_recording.set(recording)
    try:
        yield
    finally:
        current_recording.reset(token)


def has_own_semantics(item: Any) -> bool:
    """Whether this is a subclass of ndarray, such as np.matrix, that computes differently."""
    kind = type(item)
    if kind is np.ndarray or kind is np.memmap or not issubclass(kind, np.ndarray):
        return False
    special = ("__array_ufunc__", "__array_function__", "__array_wrap__", "__mul__", "__getitem__")
    return any(getattr(kind, name) is not getattr(np.ndarray, name) for name in special)
