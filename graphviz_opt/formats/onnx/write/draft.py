"""An ONNX graph in the making: nodes joined by wires, which are named only once all are known.

A writer takes the draft, then a wire for each operand, then the attributes as keywords. One that
is only known at run time is a wire too. A composite op with no writer is written as it expands.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import defs, numpy_helper

from graphviz_opt.ir import Error, Node, Origin, Spec, constants, dims
from graphviz_opt.ir.scalar import Arithmetic
from graphviz_opt.ir.spec import INT64, Array, DType

from ..header import Source
from ..schemas import result_dtype, schema_of, widened_dtype
from ..tensors import CODES

# For each of our ops, a function from the draft, operand wires and attributes to result wires.
WRITERS: dict[str, Callable[..., Any]] = {}
_LARGEST_STORED_FILL = 1_000_000  # bytes
_LARGEST_COMPUTED_FILL = 1024  # for one that its source did not store either
_LARGEST_SHARED = 64  # elements
Writer = TypeVar("Writer", bound=Callable[..., Any])


class NodeOutput(NamedTuple):
    """One output of one of our nodes."""

    node: Node
    slot: int
    inputs: Sequence[Wire]


@dataclass(eq=False)
class Wire(Arithmetic):
    """A tensor: a step's result, a constant or an input. Operators mean what they do on values."""

    draft: Draft
    spec: Spec
    step: DraftNode | None = None
    array: Array | None = None
    hint: str = ""  # the name that it gets if that is free
    readers: int = 1  # in the graph that is being saved
    results_of: list[NodeOutput] = field(default_factory=list)  # several, where nodes write no step

    @property
    def dtype(self) -> Any:
        return self.spec.dtype

    def made_by(self, op: str) -> DraftNode | None:
        step = self.step
        return step if step is not None and step.op == op and step.original is None else None

    def cast(self, dtype: DType) -> Wire:
        if self.dtype is not None and self.dtype == dtype:
            return self
        if self.array is not None and self.array.size <= _LARGEST_SHARED:
            with np.errstate(all="ignore"):
                return self.draft.constant(self.array.astype(dtype))
        result = Spec(self.spec.shape, dtype)
        return self.draft.step("Cast", [self], {"to": CODES[dtype]}, [result])[0]

    def _apply(self, op: str, *operands: Any) -> Any:
        return self.draft.apply(op, *operands)


@dataclass(eq=False)
class DraftNode:
    """An ONNX node, made for our `node`. `original` is that node if it is an opaque one."""

    op: str
    inputs: Sequence[Wire | None]
    attrs: dict[str, Any]
    hint: str
    node: Node
    outputs: list[Wire] = field(default_factory=list)
    original: Node | None = None
    is_verbatim: bool = False  # its attributes are those of a node of the source file
    domain: str = ""
    # Its graph attributes. The wires that they read from outside follow its own inputs.
    bodies: dict[str, Body] = field(default_factory=dict)
    captured: int = 0


class Body(NamedTuple):
    inputs: Sequence[Wire]
    steps: Sequence[DraftNode]
    outputs: Sequence[Wire]


class Draft:
    """`node` is the node of ours that is being written."""

    node: Node

    def __init__(self, opset: int, is_from_onnx: bool) -> None:
        self.opset, self.is_from_onnx = opset, is_from_onnx
        self.steps: list[DraftNode] = []
        self._made: dict[Hashable, Wire] = {}
        self.sources: Mapping[Origin, Source] = {}  # the nodes of the file that it came from
        self.source_opset = opset
        self._small: dict[Hashable, Wire] = {}

    @contextmanager
    def inner_scope(self) -> Iterator[None]:
        """For the steps of a body, which nothing outside it may use."""
        outer = self.steps, self._made
        self.steps, self._made = [], dict(self._made)
        yield
        self.steps, self._made = outer

    def step(
        self, op: str, inputs: Sequence[Wire | None], attrs: dict[str, Any], specs: Sequence[Spec]
    ) -> list[Wire]:
        made = DraftNode(op, inputs, attrs, f"{self.node.name}/{op}", self.node)
        made.outputs = [Wire(self, spec, made) for spec in specs]
        self.steps.append(made)
        return made.outputs

    def add(self, op: str, *inputs: Any, **attrs: Any) -> Wire:
        """Add an ONNX node. A number takes the last wire's dtype, and None leaves an input out."""
        return self.add_many(op, 1, *inputs, **attrs)[0]

    def once(self, key: Hashable, make: Callable[[], Wire]) -> Wire:
        """For what the writers of several nodes may each need, such as a mask."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def shared(self, op: str, *inputs: Wire, **attrs: Hashable) -> Wire:
        return self.once((op, inputs, *attrs.items()), lambda: self.add(op, *inputs, **attrs))

    def add_many(self, op: str, count: int, *inputs: Any, **attrs: Any) -> list[Wire]:
        """A dtype that the op lacks is carried in a wider one, and the results are cast back."""
        schema = self._schema(op, attrs)
        wires = self._lifted(inputs)
        kinds = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(wires))]
        main = kinds[1 if op == "Where" else 0]  # the type of the data, and not of a condition
        data = [wire for wire, kind in zip(wires, kinds, strict=True) if wire and kind == main]
        dtype = next((wire.dtype for wire in data if wire.dtype is not None), None)
        wider = None if dtype is None else widened_dtype(op, self.opset, main, dtype)
        if wider is not None:
            wires = [w.cast(wider) if w in data else w for w in wires]
        while wires[-1] is None:
            wires.pop()
        keeps_dtype = schema.outputs[0].type_str == main
        if not keeps_dtype:
            return self.step(op, wires, attrs, [Spec(None, result_dtype(op))] * count)
        results = self.step(
            op, wires, attrs, [Spec(None, dtype if wider is None else wider)] * count
        )
        return results if dtype is None else [result.cast(dtype) for result in results]

    def _schema(self, op: str, attrs: dict[str, Any]) -> defs.OpSchema:
        def fits(opset: int) -> bool:
            schema = schema_of(op, opset)
            return schema is not None and (not attrs or attrs.keys() <= schema.attributes.keys())

        if not fits(self.opset):
            later = range(self.opset, defs.onnx_opset_version() + 1)
            self.need(next(filter(fits, later), later.stop))
        return schema_of(op, self.opset)  # type: ignore[return-value]

    def need(self, opset: int) -> None:
        if self.opset < opset:
            raise Error(f"it needs opset {opset} or later, not {self.opset}")

    def axes_for(self, axes: Sequence[int], rank: int | None) -> list[int]:
        """Axes cannot count from the end before opset 11."""
        if self.opset >= 11 or min(axes, default=0) >= 0:
            return list(axes)
        if rank is None:
            self.need(11)
        return list(dims.axes_in(rank or 0, axes))

    def axis_for(self, axis: Any, x: Wire) -> int:
        return self.axes_for([fixed(axis, "axis")], x.spec.rank)[0]

    def with_axes(
        self, op: str, x: Wire, axes: Any, since: int, rank: int | None, **attrs: Any
    ) -> Wire:
        """An op whose axes are an attribute before the opset `since`, and an input from then on."""
        if self.opset >= since or isinstance(axes, Wire):
            self.need(since)
            return self.add(op, x, self.ints(axes), **attrs)
        return self.add(op, x, axes=self.axes_for(axes, rank), **attrs)

    def came_from(self, *ops: str) -> bool:
        """Whether the node that is being written was made from one of these ops."""
        return any(origin.op in ops for origin in self.node.origin)

    def apply(self, op: str, *operands: Any, **attrs: Any) -> Wire:
        """Add what stands for one of our ops."""
        result: Wire = WRITERS[op](self, *self._lifted(operands), **attrs)
        return result

    def _lifted(self, operands: Sequence[Any]) -> list[Any]:
        def lift(item: Any) -> Wire | None:
            if item is None or isinstance(item, Wire):
                return item
            if isinstance(item, np.ndarray | np.generic):
                return self.constant(np.asarray(item))
            dtype = [wire.dtype for wire in operands if isinstance(wire, Wire)][-1]
            if dtype is None:
                raise Error("the dtype of its operand is not known")
            with np.errstate(over="ignore"):
                return self.constant(np.array(item, dtype))

        return list(map(lift, operands))

    def constant(self, array: Array) -> Wire:
        array = constants.freeze(array)
        fill = constants.fill_of(array)
        if fill is not None and array.nbytes > _LARGEST_COMPUTED_FILL and self.opset >= 9:
            is_computed = self.came_from("ConstantOfShape", "Expand", "Tile", "Fill", "BroadcastTo")
            if is_computed or array.nbytes > _LARGEST_STORED_FILL:
                value = {"value": numpy_helper.from_array(np.array([fill]))}
                shape = self.ints(array.shape)
                return self.step("ConstantOfShape", [shape], value, [Spec.of(array)])[0]
        wire = Wire(self, Spec.of(array), array=array)
        if array.size > _LARGEST_SHARED:
            return wire
        return self._small.setdefault((array.dtype, array.shape, array.tobytes()), wire)

    def ints(self, numbers: Any) -> Wire:
        """One of our attributes as the int64 vector that ONNX takes as an input."""
        if not isinstance(numbers, Wire):
            return self.constant(np.array(numbers, INT64).reshape(-1))
        wire = numbers.cast(INT64)
        return wire if numbers.spec.rank in (1, None) else self.add("Reshape", wire, self.ints(-1))


def live_steps(steps: Sequence[DraftNode], outputs: Sequence[Wire]) -> list[DraftNode]:
    """Writers that look through a step may leave it unread."""
    read: set[Wire | None] = set(outputs)
    kept = []
    for step in reversed(steps):
        if not read.isdisjoint(step.outputs):
            read.update(step.inputs)
            kept.append(step)
    return kept[::-1]


class Expand(Exception):
    """Raised by a writer that would rather have its op written as its decomposition."""


def writes(*names: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(names, writer))
        return writer

    return register


def fixed(value: Any, what: str) -> Any:
    if isinstance(value, Wire):
        raise Error(f"its {what} is computed at run time, where ONNX needs a fixed one")
    return value


def rank_of(x: Wire) -> int:
    if x.spec.rank is None:
        raise Error("the number of axes of its operand is not known")
    return x.spec.rank


def shape_of(x: Wire) -> Wire:
    return x.draft.ints(x.spec.sizes) if dims.all_ints(x.spec.shape) else x.draft.add("Shape", x)


def where(condition: Wire, if_true: Any, if_false: Any) -> Wire:
    return condition.draft.add("Where", condition, if_true, if_false)


def equal(x: Wire, y: Any) -> Wire:
    return x.draft.add("Equal", x, y)
