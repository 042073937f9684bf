"""A compiled graph, as the user calls it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, Graph, Node, Output
from graphviz_opt.ir.errors import listing
from graphviz_opt.ir.spec import Array, is_on_gpu, is_run_time_value
from graphviz_opt.ir.tree import flatten
from graphviz_opt.targets import BoundedCache, Runner, check_choice

from .arguments import as_array, by_input_name, converted
from .executable import Executable, Runners
from .shortcut import MISSED, Prepared, no_shortcut, shortcut


class Program:
    """Call it like the function that was traced, or use `run` to name inputs and outputs."""

    def __init__(self, graph: Graph, mode: str = "fused", device: str = "auto") -> None:
        if not isinstance(graph, Graph):
            hint = ": pass its .graph" if hasattr(graph, "graph") else ""
            raise Error(f"compile takes a graph, not a {type(graph).__name__}{hint}")
        check_choice(mode, device)
        self.graph, self.mode, self.device = graph, mode, device
        self._whole: Executable | None = None
        self._parts: BoundedCache[Executable] = BoundedCache(16)
        self._variables: dict[int, Array] = {}
        self._results = result_builder(graph)
        self._shortcut: Callable[..., Any] = no_shortcut
        self._latest: Runners | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (result := self._shortcut(*args)) is not MISSED:
            return result
        inputs, leaves = self.graph.inputs, self._leaves(args, kwargs)
        arrays = list(map(as_array, leaves, inputs))
        prepared = self.prepare(arrays)
        for index in prepared.written:
            if index < len(leaves) and arrays[index] is not leaves[index]:
                _check_is_array(leaves[index], inputs[index])
        # Only a repeated call gets a shortcut. With variables, the runners are new every time.
        if prepared.runners is self._latest and not kwargs and _are_the_inputs(args, arrays):
            self._shortcut = shortcut(args, prepared)
        self._latest = prepared.runners
        return prepared.call(arrays, args, kwargs)

    def prepare(self, arrays: Sequence[Array]) -> Prepared:
        """The whole program, for inputs like these."""
        whole, signature = self._whole or self._prepare_whole(), self.graph.signature
        variables = [self._variable(node, whole) for node in whole.sources[len(arrays) :]]
        runners = whole.runners([*arrays, *variables])
        if variables:
            runners = Runners(*(_followed_by(variables, run) for run in runners))
        write_back = signature.write_back if signature and signature.updates else None
        is_native = (
            self.mode == "fused" and self.device != "cuda" and not any(map(is_on_gpu, arrays))
        )
        return Prepared(runners, whole.written, self._results, write_back, is_native)

    def run(
        self, feeds: Mapping[str, Any], outputs: Iterable[str] | None = None
    ) -> dict[str, Array]:
        """Run only what the outputs need: by default, all of them and every write."""
        if not isinstance(feeds, Mapping):
            raise Error(f"run takes a dict from input names to arrays, not {type(feeds).__name__}")
        if outputs is not None and not isinstance(outputs, Iterable):
            raise Error(f"outputs is a list of tensor names, not {outputs!r}")
        names = (
            None if outputs is None else (outputs,) if isinstance(outputs, str) else tuple(outputs)
        )
        part = self._parts.get(names) or self._parts.keep(names, self._part(names))
        given = by_input_name(self.graph, feeds)
        missing = [n.name for n in part.sources if n.op == "Input" and not _is_fed(n, given)]
        if missing:
            raise Error(f"No value was given for the input {listing(map(repr, missing), 10)}")
        arrays = [
            self._variable(node, part)
            if node.op is ops.Variable
            else _fed(node, given, is_written=index in part.writers)
            for index, node in enumerate(part.sources)
        ]
        results = part.runner(arrays)(*arrays)
        return {
            output.name: array for output, array in zip(part.graph.outputs, results, strict=True)
        }

    def _prepare_whole(self) -> Executable:
        graph = self.graph
        self._whole = Executable(graph, graph.outputs, graph.effects, self.mode, self.device, True)
        return self._whole

    def _part(self, names: Sequence[str] | None) -> Executable:
        graph = self.graph
        if names is None:
            return Executable(graph, graph.outputs, graph.effects, self.mode, self.device)
        declared = {output.name: output for output in graph.outputs}
        outputs = [
            declared.get(name) or Output(name, graph.tensor(name), -1 - index)
            for index, name in enumerate(names)
        ]
        return Executable(graph, outputs, (), self.mode, self.device)

    def _variable(self, node: Node, part: Executable) -> Array:
        if node.id not in self._variables:
            spec = node.outputs[0].spec
            if (reason := node.attrs.get("unavailable")) and node.id not in part.initializes:
                raise Error(f"The variable {node.name!r} has no value: {reason}")
            if not spec.is_static:
                raise Error(f"The variable {node.name!r} has no fixed type: it is {spec}")
            initial = np.broadcast_to(node.attrs.get("initial", 0), spec.sizes)
            self._variables[node.id] = np.array(initial, spec.dtype, order="C")
        return self._variables[node.id]

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if self.graph.signature is not None:
            return self.graph.signature.leaves_of(args, kwargs)
        inputs = self.graph.inputs
        required = [node.name for node in inputs if "default" not in node.attrs]
        given = by_input_name(self.graph, {**dict(zip(required, args, strict=False)), **kwargs})
        if len(args) > len(required) or not all(_is_fed(node, given) for node in inputs):
            raise Error(
                f"The program takes {len(required)} inputs ({listing(required, 10)}), and was"
                f" given {len(args) + len(kwargs)}"
            )
        writers = (self._whole or self._prepare_whole()).writers
        return [_fed(node, given, index in writers) for index, node in enumerate(inputs)]

    def __repr__(self) -> str:
        inputs = ", ".join(f"{node.name}: {node.outputs[0].spec}" for node in self.graph.inputs)
        return f"Program {self.graph.name}({inputs}), {self.mode}, on device {self.device!r}"


def _followed_by(variables: Sequence[Array], run: Runner) -> Runner:
    return lambda *inputs: run(*inputs, *variables)


def _are_the_inputs(args: Sequence[Any], arrays: Sequence[Array]) -> bool:
    """Whether the arguments hold just these arrays, in this order, and none needed converting."""
    leaves = [leaf for _, leaf in flatten(args, is_run_time_value)[0]]
    return len(leaves) == len(arrays) and all(
        leaf is array
        or (np.isscalar(leaf) and np.result_type(leaf) == array.dtype and leaf == array.tolist())
        for leaf, array in zip(leaves, arrays, strict=True)
    )


def _fed(node: Node, given: Mapping[str, Any], is_written: bool) -> Array:
    if node.name not in given:
        return node.attrs["default"]
    if not is_written:
        return converted(given[node.name], node)
    _check_is_array(given[node.name], node)
    return as_array(given[node.name], node)  # a write to a converted copy would be lost


def _is_fed(node: Node, given: Mapping[str, Any]) -> bool:
    return node.name in given or "default" in node.attrs


def _check_is_array(value: Any, node: Node) -> None:
    if not hasattr(value, "strides") or isinstance(value, np.generic):
        raise Error(f"The program writes to {node.name!r}, so it must be an array")


def result_builder(graph: Graph) -> Callable[[Sequence[Array]], Any]:
    """From a graph's output arrays to what its function returns."""
    signature = graph.signature
    if signature is None:
        return lambda arrays: arrays[0] if len(arrays) == 1 else tuple(arrays)
    return signature.finish
