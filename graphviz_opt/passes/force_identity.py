"""Wrong on purpose: drops every copy, to show what Snapshot is for. It never runs by default."""

from graphviz_opt import ops
from graphviz_opt.rewrite import Match, Outcome, rule


@rule(ops.Snapshot, pass_name="force_identity", example=lambda x: x.copy() + 1)
def force_identity(node: Match) -> Outcome:
    """Snapshot(x)  ->  Identity(x), without looking for writes."""
    (x,) = node.inputs
    reason = f"{node.name} is forced to share memory with {x.name}, whatever writes to it"
    return node.rewrite(ops.Identity(x), reason, writes_checked=True)
