"""The eager executor: one NumPy or CuPy call for each op.

Dispatch, attributes and constants are resolved once, into a straight-line Python function that
does what a person would write by hand, down to reusing a temporary and `w -= step`.
"""

import contextvars
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, Graph, Node, Tensor, constants
from graphviz_opt.ir.graph import buffers, last_readers
from graphviz_opt.ir.spec import FLOAT16, Array

from . import Runner

_FILE_NAME = "<eager program>"
_WORTH_REUSING = 2**15  # bytes. Below that, checking `out=` for overlap costs more than allocating.
_REDUCERS: dict[str, np.ufunc] = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


def prepare(graph: Graph, xp: Any) -> Runner:
    """`graph` is specialized, with its composite nodes expanded."""
    writer = _Writer(graph, xp)
    exec(compile(writer.source(), _FILE_NAME, "exec"), writer.names)
    # Infinities and NaN are results like any other, and generated kernels do not warn of them.
    # NumPy keeps that setting in the context, and entering a ready one is quicker than errstate.
    quiet = contextvars.Context()
    quiet.run(np.seterr, all="ignore")
    run = writer.names["run"]
    return lambda *arrays: quiet.copy().run(run, *arrays)


def failure(node: Node, error: Exception) -> Error:
    """A library's complaint about the data, such as an index out of range, as an Error."""
    cause = f"out of memory ({error})" if isinstance(error, MemoryError) else error
    origins = node.origin
    origin = next((item for item in origins if item.op == node.op), origins[0])
    place = f" at {origin.place}" if origin.place else ""
    return Error(f"{node.op} {origin.name or node.name!r}{place}: {cause}")


def _variable(tensor: Tensor) -> str:
    """Built from numbers alone: a node's name is the user's text and never becomes code."""
    return f"v{tensor.node}_{tensor.slot}"


def on_device(array: Array, xp: Any) -> Array:
    fill = constants.fill_of(array)
    if xp is np or fill is None:
        return xp.asarray(array)
    return xp.broadcast_to(xp.asarray(fill), array.shape)


class _Writer:
    def __init__(self, graph: Graph, xp: Any) -> None:
        self.graph, self.xp = graph, xp
        self.steps = [node for node in graph.nodes if not node.op.is_source]
        self.returned = {output.tensor for output in graph.outputs}
        self.last_read = last_readers(self.steps)
        self.memory = buffers(graph.nodes)
        self.sharers = Counter(self.memory.values())
        self.lines: list[tuple[str, Node]] = []
        self.names: dict[str, Any] = {"asarray": xp.asarray, "Error": Error, "fail": self.fail}
        for node in graph.nodes:
            if node.op is ops.Const:
                self.names[_variable(node.outputs[0])] = on_device(node.attrs["value"], xp)

    def source(self) -> str:
        for position, node in enumerate(self.steps):
            dying = [
                t for t in dict.fromkeys((*node.inputs, *node.outputs)) if self.dies(t, position)
            ]
            release = f"; del {', '.join(map(_variable, dying))}" if dying else ""
            self.lines.append((self.statement(position, node) + release, node))
        parameters = ", ".join(_variable(node.outputs[0]) for node in self.graph.inputs)
        results = ", ".join(_variable(output.tensor) for output in self.graph.outputs)
        return "\n".join(
            [
                f"def run({parameters}):",
                "    try:",
                *(f"        {line}" for line, _ in self.lines),
                f"        return [{results}]",
                "    except (Error, ValueError, IndexError, MemoryError) as error:",
                "        raise fail(error) from None",
            ]
        )

    def fail(self, error: Exception) -> Error:
        assert error.__traceback__ is not None
        return failure(self.lines[error.__traceback__.tb_lineno - 3][1], error)

    def dies(self, tensor: Tensor, position: int) -> bool:
        is_source = self.graph.by_id[tensor.node].op.is_source
        return self.last_read[tensor] == position and tensor not in self.returned and not is_source

    def statement(self, position: int, node: Node) -> str:
        op, result = node.op, node.outputs[0]
        arguments = list(map(_variable, node.inputs))
        if op is ops.Identity or (position and self.assigned_next(position - 1)):
            return f"{_variable(result)} = {arguments[0]}"
        function = f"f{node.id}"
        if op.ufunc is None:
            self.names[function] = self.bound(node)
        else:
            self.names[function] = getattr(self.xp, op.ufunc)
            target = self.assigned_next(position) or self.spare(position, node.inputs, result)
            arguments += [f"out={_variable(target)}"] if target else []
        call = f"{function}({', '.join(arguments)})"
        if op is ops.Split or len(node.outputs) > 1:
            return f"[{', '.join(map(_variable, node.outputs))}] = {call}"
        # NumPy gives a scalar for shape (), which cannot be written to or viewed.
        if result.spec.shape == () and (result in self.returned or self.sharers[result] > 1):
            call = f"asarray({call})"
        return f"{_variable(result)} = {call}"

    def bound(self, node: Node) -> Callable[..., Any]:
        """The node's function with its attributes. A plain reduction skips NumPy's wrappers."""
        spec, attrs = node.inputs[0].spec if node.inputs else None, node.attrs
        is_plain = spec is not None and spec.size and spec.dtype != FLOAT16 and attrs.get("axes")
        if self.xp is np and node.op in _REDUCERS and is_plain:
            options = {"axis": attrs["axes"], "keepdims": attrs.get("keepdims", False)}
            return partial(_REDUCERS[node.op].reduce, dtype=node.outputs[0].spec.dtype, **options)
        assert node.op.evaluate is not None
        return partial(node.op.evaluate, self.xp, **attrs)

    def assigned_next(self, position: int) -> Tensor | None:
        """The target of an Assign that takes this ufunc's result at once and is its only reader."""
        node, following = self.steps[position], self.steps[position + 1 : position + 2]
        if node.op.ufunc is None or not following or following[0].op != "Assign":
            return None
        target, value = following[0].inputs
        fits = value == node.outputs[0] != target and value.spec == target.spec
        return target if fits and self.dies(value, position + 1) else None

    def spare(self, position: int, operands: Sequence[Tensor], result: Tensor) -> Tensor | None:
        """A temporary that ends here, whose memory the result can take over."""
        if (result.spec.nbytes or 0) < _WORTH_REUSING:
            return None
        for tensor in operands:
            alone = self.memory[tensor] == tensor and self.sharers[tensor] == 1
            if (
                alone
                and tensor.spec == result.spec
                and tensor.spec.shape
                and self.dies(tensor, position)
            ):
                return tensor
        return None
