"""Lets the kernel that computes `w - step` store it straight into `w`.

A graph keeps each Assign as a node of its own. Here strides are known, so it can be proved that
each element is read only by the iteration that writes it, and the copy can be dropped. Updates
that follow one another, as in Adam, then become one pass over memory.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from graphviz_opt.ir.scalar import Expr

from .layout import Buffer
from .lazy import Read, reads_in
from .steps import Call, Launch, Loop

Step = Loop | Launch | Call
_MOST_STORES = 8


def merge_writes(steps: Sequence[Step]) -> list[Step]:
    steps = _merge_neighbours(
        steps, lambda first, second: not first.in_place and _feeds(first, second)
    )
    return _merge_neighbours(
        steps, lambda first, second: first.in_place and _feeds(first, second, True)
    )


def _feeds(first: Loop, second: Loop, or_shares_a_read: bool = False) -> bool:
    touched = first.buffers if or_shares_a_read else [at.buffer for _, at in first.assignments]
    return second.in_place and not set(touched).isdisjoint(second.buffers)


def _merge_neighbours(steps: Sequence[Step], wanted: Callable[[Loop, Loop], bool]) -> list[Step]:
    later_uses = Counter(buffer for step in steps for buffer in step.buffers)
    merged: list[Step] = []
    for step in steps:
        later_uses.subtract(step.buffers)
        last = merged[-1] if merged else None
        if (
            isinstance(last, Loop)
            and isinstance(step, Loop)
            and wanted(last, step)
            and _is_safe(last, step)
        ):
            merged[-1] = _joined(last, step, later_uses)
        else:
            merged.append(step)
    return merged


def _is_safe(first: Loop, second: Loop) -> bool:
    """Whether all that is written is touched in one way only, element for element."""
    assignments = [*first.assignments, *second.assignments]
    values = [value for value, _ in assignments]
    if len(assignments) > _MOST_STORES or len({value.shape for value in values}) > 1:
        return False
    if any(value.reductions for value in values) and (len(values) > 2 or values[1].layout is None):
        return False
    touches = [read for value in values for read in reads_in(value.expr)]
    touches += [Read(target) for _, target in assignments]
    return all(
        touch == Read(target)
        for _, target in assignments
        for touch in touches
        if touch.layout.buffer is target.buffer
    )


def _joined(first: Loop, second: Loop, later_uses: Counter[Buffer]) -> Loop:
    stored = {target: value for value, target in first.assignments}

    def forward(expr: Expr) -> Expr | None:
        value = stored.get(expr.payload.layout) if expr.op == "Load" else None
        return None if value is None else value.expr

    updates = {at: v.with_expr(v.pool.rebuild(v.expr, forward)) for v, at in second.assignments}
    kept = [
        (value, target)
        for target, value in (stored | updates).items()
        if target.buffer.kind != "temporary" or later_uses[target.buffer] or target in updates
    ]
    return Loop(first.node, kept, in_place=True)
