"""The catalogue of rules, written by running each on its own example.

To regenerate it: python -m graphviz_opt.measure.catalogue > docs/rules.md
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from graphviz_opt.ir import Error, Graph
from graphviz_opt.passes import DEFAULT_PIPELINE, PASSES
from graphviz_opt.rewrite import LEVELS, PERMISSIONS, Pass, Result, Rule

from .check_rule import applied, cases_of

_INTRODUCTION = """\
# The rules

Each rule is shown on its own example, with the reason that it gives and the permissions that it
needs there. Other operands may need more, or fewer: `x / 4` is exact, and `x / 3` is not. To add a
rule, see [Writing rules](writing-rules.md).

This page is generated: `python -m graphviz_opt.measure.catalogue > docs/rules.md`.
"""


def catalogue() -> str:
    """Every built-in pass and rule, as Markdown."""
    lines = [
        _INTRODUCTION,
        "| Permission | Meaning | Levels that grant it |",
        "| --- | --- | --- |",
    ]
    for name, meaning in PERMISSIONS.items():
        levels = ", ".join(f"`{level}`" for level in LEVELS if name in LEVELS[level])
        lines.append(f"| `{name}` | {meaning} | {levels} |")
    lines += ["", "| Pass | What it does | Rules |", "| --- | --- | --- |"]
    for item in PASSES.values():
        lines.append(f"| [`{item.name}`](#pass-{item.name}) | {item.summary} | {len(item.rules)} |")
    lines += ["", f"The default order is {', '.join(f'`{name}`' for name in DEFAULT_PIPELINE)}."]
    for item in PASSES.values():
        lines += _section(item)
    # The last digits of a folded exp or log depend on the processor.
    return re.sub(r"\d+\.\d{6,}", lambda number: f"{float(number[0]):.6g}", "\n".join(lines)) + "\n"


def demonstration(rule: Rule) -> Result:
    """The rule at work on the first variation of its example that it rewrites."""
    if rule.example is None:
        raise Error(f"The rule {rule.name} has no example")
    for case in cases_of(rule.example):
        if result := applied(rule, case.graph):
            return result
    raise Error(f"The rule {rule.name} never fires on its example")


def _section(item: Pass) -> Iterator[str]:
    yield from ("", f"## Pass {item.name}", "", item.summary)
    for rule in item.rules:
        result = demonstration(rule)
        roots = ", ".join(f"`{op.name}`" for op in rule.roots) or "any op"
        needed = [f"`{name}`" for name in PERMISSIONS if name in result.permissions]
        yield from ("", f"### `{rule.name}`", "", "```text", rule.doc, "```", "")
        yield f"Starts from {roots}. Needs {', '.join(needed) or 'no permission'} here."
        yield from ("", "```diff", *_changes(result.original, result.graph_at(1)), "```", "")
        yield "> " + result.steps[0].reason.replace("*", r"\*")


def _changes(before: Graph, after: Graph) -> Iterator[str]:
    """The two graphs as one listing, with what goes marked - and what comes marked +."""
    old, new = ([line.strip() for line in str(graph).splitlines()[1:]] for graph in (before, after))
    yield from (f"  {node.name}: {node.outputs[0].spec}" for node in before.inputs)
    for kind, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes():
        yield from (f"{' ' if kind == 'equal' else '-'} {line}" for line in old[i:j])
        yield from (f"+ {line}" for line in new[k:m] if kind != "equal")


if __name__ == "__main__":
    print(catalogue(), end="")
