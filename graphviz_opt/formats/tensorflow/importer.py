"""Builds a graph from ordered records, converting each node or leaving it opaque."""

from collections.abc import Sequence

from graphviz_opt import ops
from graphviz_opt.formats.importing import Unsupported, check_node_count
from graphviz_opt.ir import Error, Graph, Origin, Spec, Value
from graphviz_opt.ir.errors import unknown_name

from .converters import CONVERTERS, SHARE_MEMORY, convert
from .converters.context import Context, GraphDefBuilder, ImportState
from .records import Edge, Record, dtype_of, shape_of, sinks

# The ops whose attribute T is not the dtype of their first input.
_TYPED_BY_A_LATER_INPUT = {"Select", "SelectV2", "Fill", "Split", "Concat", "OneHot"}
_LONGEST_ATTRIBUTE_TEXT = 60


class Importer:
    def __init__(
        self,
        records: Sequence[Record],
        outputs: Sequence[str] | None,
        producer: int,
        why_no_value: str,
    ) -> None:
        self.builder = GraphDefBuilder()
        self.builder.reserved.update(record.name for record in records)
        self.state = ImportState(self.builder, producer, why_no_value)
        self.records, self.outputs = records, outputs
        self.values: dict[str, list[Value]] = {}
        self.outputs_read = {record.name: 1 for record in records}
        edges = [edge for record in records for edge in record.inputs]
        for edge in (*edges, *map(Edge.parse, outputs or ())):
            if edge.node not in self.outputs_read:
                raise unknown_name("output", edge.node, self.outputs_read)
            self.outputs_read[edge.node] = max(self.outputs_read[edge.node], edge.slot + 1)
        check_node_count(sum(self.outputs_read.values()))
        # An unknown op does not say what it gives, but the ops that read it say what they take.
        self.read_as = {
            record.inputs[0]: dtype_of(record.attrs["T"].type)
            for record in records
            if record.op in CONVERTERS and record.op not in _TYPED_BY_A_LATER_INPUT
            if record.inputs and "T" in record.attrs
        }

    def graph(self, name: str) -> Graph:
        for record in self.records:
            try:
                self.values[record.name] = self._add(record)
            except Error as error:
                raise Error(f"The {record.op} node {record.name!r} is invalid: {error}") from None
            check_node_count(len(self.builder.nodes))
        if self.outputs is not None:
            named = {output: self._value(Edge.parse(output)) for output in self.outputs}
            return self.builder.finish(named, name=name)
        ends = [value for record in sinks(self.records) for value in self.values[record.name]]
        computed = [value for value in ends if value.op is not ops.Input]
        return self.builder.finish({value.name: value for value in computed or ends}, name=name)

    def _value(self, edge: Edge) -> Value:
        values = self.values[edge.node]
        if edge.slot >= len(values):
            raise Error(f"There is no tensor '{edge}': the last output is '{values[-1].name}'")
        return values[edge.slot]

    def _add(self, record: Record) -> list[Value]:
        builder = self.builder
        builder.begin(Origin(record.name, record.op, scope=tuple(record.name.split("/")[:-1])))
        inputs = list(map(self._value, record.inputs))
        try:
            results = convert(Context(record, self.state, self.outputs_read[record.name]), inputs)
        except Unsupported:
            results = self._opaque(record, inputs)
        if record.op not in SHARE_MEMORY:
            # Slices and transposes are views here but copies there, which a later write would show.
            results = [ops.Snapshot(v) if v.tensor in builder.mutable else v for v in results]
        control = [value.tensor.node for name in record.control for value in self.values[name]]
        return builder.end(record.name, results, inputs, control)

    def _opaque(self, record: Record, inputs: Sequence[Value]) -> Sequence[Value]:
        recorded = record.attrs.get("_output_shapes")
        shapes = [] if recorded is None else list(map(shape_of, recorded.list.shape))
        # The recorded sizes may be those of one run, so only the number of axes is relied on.
        shapes = [None if shape is None else [None] * len(shape) for shape in shapes]
        shapes += [None] * (self.outputs_read[record.name] - len(shapes))
        specs = tuple(
            Spec(shape, self.read_as.get(Edge(record.name, slot)))
            for slot, shape in enumerate(shapes)
        )
        attrs = {"label": record.op, "specs": specs, "may_write": True}
        if text := _attributes_as_text(record):
            attrs["attributes"] = text
        return self.builder.emit(ops.Opaque, inputs, attrs)


def _attributes_as_text(record: Record) -> str:
    """The short attributes, as a text GraphDef would spell them."""
    return "; ".join(
        f"{key} {{ {' '.join(str(value).split())} }}"
        for key, value in sorted(record.attrs.items())
        if not key.startswith("_") and value.ByteSize() <= _LONGEST_ATTRIBUTE_TEXT
    )
