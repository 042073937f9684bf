"""Reads a node as a `Defined` op, which is spelt out only to be run.

Its definition is a reader from `DEFINITIONS`, or else the function that ONNX gives for the op.
Either is read once the shapes are static, so all that it computes from them folds to constants.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, defs, helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

from graphviz_opt import ops
from graphviz_opt.formats.importing import Names, Unsupported, accepts, require
from graphviz_opt.ir import Builder, Error, Graph, Op, Spec, Value
from graphviz_opt.ir.builder import as_attribute
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ir.sizes import NotSymbolic, Size
from graphviz_opt.ir.spec import INT64, DType

from ..schemas import NEWEST_OPSET, ONNX_ERRORS, schema_of
from ..structure import bodies, captures, domain_of, nested, opsets_of
from ..tensors import array_of, spec_of, type_of
from .functions import instance
from .opaque import OpaqueReader
from .table import (
    ANY_OP,
    DEFINITIONS,
    READERS,
    Context,
    attributes_of,
    convert,
    dtype_of,
    reads,
    run_reader,
)

# What ONNX calls the inputs whose values decide a shape.
_SIZES = {"shape", "size", "count", "depth", "image_shape", "block_shape"}
_LARGEST_FOLDED = 1024  # elements


class _Folding(Builder):
    """Works out at once whatever is small and follows from shapes and constants."""

    def emit(
        self, op: Op, operands: Iterable[Value], attrs: Mapping[str, Any], **options: Any
    ) -> tuple[Value, ...]:
        results = super().emit(op, operands, attrs, **options)
        node, inputs = results[0].node, results[0].inputs
        require(not node.dynamic and (op.pure or op is ops.Input))
        if op is ops.Shape:
            return (self.constant(np.array(inputs[0].spec.sizes, INT64)),)
        is_small = all((result.spec.size or 0) <= _LARGEST_FOLDED for result in results)
        if op.is_source or not (is_small and all(x.is_constant for x in inputs)):
            return results
        with np.errstate(all="ignore"):
            return tuple(map(self.constant, evaluate(node, [x.constant for x in inputs], np)))


@dataclass(frozen=True)
class NodeDefinition:
    """`sizes` has the dtype of each input that decides a shape, by its name in the schema."""

    encoded: bytes
    opsets: tuple[tuple[str, int], ...]
    sizes: tuple[tuple[str, DType], ...]

    @cached_property
    def node(self) -> NodeProto:
        node: NodeProto = NodeProto.FromString(self.encoded)
        return node

    @property
    def schema(self) -> defs.OpSchema:
        return _schema(self.node, dict(self.opsets))

    def arguments(self, operands: Sequence[Any], sizes: Mapping[str, Any]) -> list[Any]:
        """An item for each input of the ONNX node. Sizes that are known come as arrays."""
        dtypes, rest = dict(self.sizes), iter(operands)
        arrays = {key: np.array(n, dtypes[key]) for key, n in sizes.items() if _is_known(n)}
        given = {**sizes, **arrays}
        return [
            None if not name else given[key] if key in dtypes else next(rest)
            for name, key in zip(self.node.input, _parameters(self.node, self.schema), strict=True)
        ]

    def types(self, operands: Sequence[Spec], sizes: Mapping[str, Any]) -> Sequence[Spec]:
        if _is_static(operands, sizes):
            with suppress(_NoBody):  # which is an error only if the node is run
                return [output.tensor.spec for output in self.body(operands, sizes).outputs]
        return self._inferred_by_onnx(operands, sizes)

    def body(self, operands: Sequence[Spec], sizes: Mapping[str, Any]) -> Graph:
        numbers = [n for spec in operands for n in spec.sizes]
        numbers += [n for item in sizes.values() for n in _as_tuple(item)]
        if any(isinstance(number, Size) for number in numbers):
            raise NotSymbolic(f"{self.node.op_type} is spelt out for one size at a time")
        plain = tuple(Spec(spec.shape, spec.dtype) for spec in operands)
        try:
            return _body(self, plain, tuple(sizes.items()))
        except Unsupported:
            raise _NoBody(f"there is no implementation of this {self.node.op_type}") from None

    def _inferred_by_onnx(self, operands: Sequence[Spec], sizes: Mapping[str, Any]) -> list[Spec]:
        node, dtypes = self.node, dict(self.sizes)
        unknown = {
            key: Spec((len(n),) if isinstance(n, tuple) else None, dtypes[key])
            for key, n in sizes.items()
            if not _is_known(n)
        }
        given = dict(zip(node.input, self.arguments(operands, {**sizes, **unknown}), strict=True))
        given.pop("", None)
        data = {n: numpy_helper.from_array(x) for n, x in given.items() if not isinstance(x, Spec)}
        types = {n: type_of(Spec(x.shape, x.dtype), lambda dim: True) for n, x in given.items()}
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets]
        try:
            found = infer_node_outputs(self.schema, node, types, data, opset_imports=opsets)
        except ONNX_ERRORS:
            found = {}
        symbols = {str(dim): dim for spec in operands for dim in spec.shape or ()}
        specs = [spec_of(found.get(name, TypeProto()), symbols.get) for name in node.output if name]
        if any(spec.dtype is None for spec in specs):
            raise _NoBody(f"the types of this {node.op_type} cannot be inferred")
        return specs


class _NoBody(Error):
    """While a file is read, this leaves the node opaque. Later it is an error like any other."""


def _as_tuple(numbers: Any) -> tuple[Any, ...]:
    return numbers if isinstance(numbers, tuple) else (numbers,)


def _is_known(numbers: Any) -> bool:
    return all(isinstance(number, int | float) for number in _as_tuple(numbers))


def _is_static(operands: Sequence[Spec], sizes: Mapping[str, Any]) -> bool:
    return all(spec.is_static for spec in operands) and all(map(_is_known, sizes.values()))


def _schema(node: NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema:
    domain = domain_of(node.domain)
    schema = schema_of(node.op_type, opsets.get(domain, 0), domain)
    if schema is None or schema.since_version > NEWEST_OPSET:
        raise Unsupported
    return schema


def _parameters(node: NodeProto, schema: defs.OpSchema) -> list[str]:
    last = len(schema.inputs) - 1
    return [schema.inputs[min(position, last)].name for position in range(len(node.input))]


def _function(node: NodeProto, opsets: Mapping[str, int], types: Iterable[Any]) -> FunctionProto:
    """ONNX's definition of a node, which may depend on its attributes and its inputs' types."""
    schema = _schema(node, opsets)
    versions = schema.all_function_opset_versions  # type: ignore[attr-defined]
    require(versions)
    version = max((n for n in versions if n <= opsets[schema.domain]), default=min(versions))
    kinds = [TypeProto() if x is None else type_of(Spec(x.shape, x.dtype)) for x in types]
    try:
        if version in schema.function_opset_versions:  # type: ignore[attr-defined]
            encoded = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            encoded = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), [kind.SerializeToString() for kind in kinds]
            )
    except ONNX_ERRORS:
        raise Unsupported from None
    function: FunctionProto = FunctionProto.FromString(encoded)
    require(function.node)
    defaults = (item.default_value for item in schema.attributes.values())
    function.attribute_proto.extend(item for item in defaults if item.name)
    return function


@lru_cache(maxsize=256)
def _body(
    definition: NodeDefinition, operands: tuple[Spec, ...], sizes: tuple[tuple[str, Any], ...]
) -> Graph:
    builder, node, opsets = _Folding(), definition.node, dict(definition.opsets)
    given = [builder.input("operand", spec) for spec in operands]
    inputs = [
        builder.constant(item) if isinstance(item, np.ndarray) else item
        for item in definition.arguments(given, dict(sizes))
    ]
    wanted = list(map(bool, node.output))
    ctx = Context(node, builder, opsets, wanted, None, OpaqueReader(builder, ModelProto(), None))
    if node.op_type in DEFINITIONS:
        results = run_reader(DEFINITIONS[node.op_type], ctx, inputs)
        values = dict(zip(node.output, results, strict=False))
    else:
        function, values = (
            _function(node, opsets, inputs),
            dict(zip(node.input, inputs, strict=True)),
        )
        nodes = instance(function, node, Names([*node.input, *node.output]))
        _read_nodes(replace(ctx, opsets={**opsets, **opsets_of(function)}), nodes, values)
    outputs: dict[str, Any] = {name: values.get(name) for name in node.output if name}
    require(all(outputs.values()))
    graph = builder.finish(outputs)
    kept = [item for item in needed(graph, graph.outputs).nodes if item.op is not ops.Input]
    return replace(graph, nodes=(*graph.inputs, *kept))


def _read_nodes(ctx: Context, nodes: Iterable[NodeProto], values: dict[str, Value | None]) -> None:
    for node in nodes:
        inputs = [values[name] if name else None for name in node.input]
        if node.op_type == "If":  # a definition branches on shapes
            require(inputs[0] and inputs[0].is_constant)
            arm = "then_branch" if inputs[0] and inputs[0].constant else "else_branch"
            branch = attributes_of(node)[arm]
            values |= {t.name: ctx.builder.constant(array_of(t, None)) for t in branch.initializer}
            _read_nodes(ctx, branch.node, values)
            results: Any = [values[output.name] for output in branch.output]
        else:
            results = convert(replace(ctx, node=node, wanted=list(map(bool, node.output))), inputs)
            require(results is not None)
        values.update(zip(node.output, results, strict=False))


def _can_be_read(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    """As far as can be told before the shapes are static."""
    if bodies(node):
        return bool(node.op_type == "If")
    schema: Any = _schema(node, opsets)
    return bool(node.op_type in READERS | DEFINITIONS or schema.all_function_opset_versions)


@reads(ANY_OP)
def _defined(ctx: Context, *inputs: Value | None, **attrs: Any) -> list[Value | None]:
    node, schema = NodeProto(), _schema(ctx.node, ctx.opsets)
    require(not captures(ctx.node) and all(x is None or x.dtype is not None for x in inputs))
    # Without the file's names, equal nodes have equal definitions.
    node.op_type, node.domain = ctx.node.op_type, ctx.node.domain
    node.attribute.extend(ctx.node.attribute)
    node.input.extend(name and f"in{at}" for at, name in enumerate(ctx.node.input))
    node.output.extend(name and f"out{at}" for at, name in enumerate(ctx.node.output))
    if node.op_type in DEFINITIONS:
        require(accepts(DEFINITIONS[node.op_type], len(inputs), tuple(attrs)))
    else:
        function = _function(node, ctx.opsets, inputs)
        opsets = {**ctx.opsets, **opsets_of(function)}
        require(all(_can_be_read(inner, opsets) for inner in nested(function.node)))
    given = [(key, x) for key, x in zip(_parameters(node, schema), inputs, strict=True) if x]
    sizes = {key: x for key, x in given if key in _SIZES}
    # An expansion is built on its operands, so there must be one, even if it is not read.
    operands = [x for key, x in given if key not in sizes] or [
        ctx.builder.constant(np.array(False))
    ]
    dtypes = tuple((key, dtype_of(x)) for key, x in sizes.items())
    definition = NodeDefinition(node.SerializeToString(), tuple(ctx.opsets.items()), dtypes)
    specs = [x.spec for x in operands]
    fixed = {key: as_attribute(x.constant) if x.is_constant else None for key, x in sizes.items()}
    try:
        (definition.body if _is_static(specs, fixed) else definition.types)(specs, fixed)
    except _NoBody:
        raise Unsupported from None
    own = {"label": node.op_type, "_definition": definition, **sizes}
    results = iter(ctx.builder.emit(ops.Defined, operands, own))
    return [next(results) if name else None for name in node.output]
