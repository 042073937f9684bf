"""The before-and-after table of `graphviz-opt optimize`."""

from collections import Counter
from collections.abc import Mapping

from graphviz_opt.ir import Graph
from graphviz_opt.measure.results import aligned


def op_counts(graph: Graph) -> Counter[str]:
    """How many nodes have each op, inputs and constants aside."""
    return Counter(
        str(node.attrs.get("label", node.op)) if node.op == "Opaque" else node.op
        for node in graph.nodes
        if node.op not in ("Input", "Const")
    )


def op_table(before: Mapping[str, int], after: Mapping[str, int]) -> str:
    """The ops that lost the most nodes come first."""
    counts = {op: (before.get(op, 0), after.get(op, 0)) for op in sorted({*before, *after})}
    rows = sorted(counts.items(), key=lambda row: row[1][1] - row[1][0])
    rows.append(("total", (sum(before.values()), sum(after.values()))))
    cells = [[op, f"{old:,}", f"{new:,}", _change(new - old)] for op, (old, new) in rows]
    *lines, total = aligned(["op", "before", "after", "change"], cells)
    return "\n".join([*lines, lines[1], total])


def _change(count: int) -> str:
    return f"{count:+6,}" if count else ""
