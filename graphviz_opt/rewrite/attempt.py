"""Tries one rule on one node."""

from graphviz_opt.ir import Error, Node, Patch, Value

from .commit import make_patch
from .rule import Match, Refused, Rewrite, Rule
from .scratch import Scratch


def attempt(rule: Rule, node: Node, scratch: Scratch) -> tuple[Patch, str] | Refused | None:
    """A checked patch with its reason, a refusal, or None. The graph is left as it was."""
    scratch.clear()
    try:
        match = Match(scratch, node.outputs[0])
        outcome: object = rule.function(match)
        if isinstance(outcome, Value):
            outcome = match.rewrite(outcome, f"The rule {rule.name} rewrites {node.name}")
        if isinstance(outcome, Rewrite):
            patch = make_patch(node, outcome, scratch)
            if isinstance(patch, Patch):
                return patch, _sentence(outcome.reason)
            outcome = patch
        if isinstance(outcome, Refused):
            return Refused(_sentence(outcome.reason), outcome.missing)
        if outcome is not None:
            raise Error(f"it returned {outcome!r}, not None, node.refuse(...) or node.rewrite(...)")
    except Exception as error:
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise Error(f"The rule {rule.name} failed on {node.name}: {cause}") from error
    return None


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."
