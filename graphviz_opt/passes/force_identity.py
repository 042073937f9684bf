"""Wrong on purpose: drops every copy, to show what Snapshot is for. It never runs by default."""

from graphviz_opt import ops
from graphviz_opt.ir.spec import Array
from graphviz_opt.rewrite import Match, Outcome, rule


def _copy_then_overwrite(x: Array) -> Array:
    y = x.copy()
    x += 1
    return y


@rule(ops.Snapshot, pass_name="force_identity", example=_copy_then_overwrite)
def force_identity(node: Match) -> Outcome:
    """Snapshot(x)  ->  Identity(x), without looking for writes."""
    (x,) = node.inputs
    reason = f"{node.name} is forced to share memory with {x.name}, whatever writes to it"
    return node.rewrite(ops.Identity(x), reason, writes_checked=True)
