"""If and Loop, whose regions become bodies. A body reads what it captures by name."""

from collections.abc import Callable, Sequence

from graphviz_opt import ops
from graphviz_opt.ir import Graph, Node, Spec
from graphviz_opt.ir.liveness import needed
from graphviz_opt.ops.control import first_captured

from .draft import Body, Draft, Wire, live_steps
from .restoring import restore_sources

Translate = Callable[[Graph, Sequence[Wire]], list[Wire]]


def write_control(
    draft: Draft, node: Node, operands: Sequence[Wire], translate: Translate
) -> list[Wire]:
    count = first_captured(node)
    given: list[Wire | None] = list(operands[:count])
    if node.op is ops.Loop and operands[0].array == ops.NO_TRIP_COUNT:
        given[0] = None
    keys = ("then_branch", "else_branch") if node.op is ops.If else ("body",)
    bodies = {
        key: _body(draft, region, operands[count:], translate)
        for key, region in zip(keys, node.regions, strict=True)
    }
    read = (wire for body in bodies.values() for step in body.steps for wire in step.inputs)
    own = {wire for body in bodies.values() for step in body.steps for wire in step.outputs}
    own.update(*(body.inputs for body in bodies.values()))
    captured = [wire for wire in dict.fromkeys(read) if wire and wire not in own]
    draft.node = node
    results = draft.step(node.op.name, [*given, *captured], {}, [t.spec for t in node.outputs])
    draft.steps[-1].bodies, draft.steps[-1].captured = bodies, len(captured)
    return results


def _body(draft: Draft, region: Graph, captured: Sequence[Wire], translate: Translate) -> Body:
    own = region.inputs[: len(region.inputs) - len(captured)]
    inputs = [Wire(draft, node.outputs[0].spec, hint=node.name) for node in own]
    running = needed(region, region.outputs)
    nodes = (*region.inputs, *(node for node in running.nodes if node.op is not ops.Input))
    with draft.inner_scope():
        results = translate(Graph(nodes, region.outputs), [*inputs, *captured])
        restore_sources(draft, draft.sources, draft.source_opset)
        made, outputs = set(draft.steps), list[Wire]()
        for wire, output in zip(results, region.outputs, strict=True):
            if wire.step not in made or wire in outputs:  # each needs a name of its own in the body
                (wire,) = draft.step("Identity", [wire], {}, [wire.spec])
            wire.spec = Spec(output.tensor.spec.shape, output.tensor.spec.dtype)
            outputs.append(wire)
        return Body(inputs, live_steps(draft.steps, outputs), outputs)
