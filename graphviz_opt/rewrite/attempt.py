"""Tries one rule on one node, and words what went wrong if the rule did."""

import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphviz_opt.ir import Error, Node, Patch, Value

from .commit import make_patch
from .rule import Match, Refused, Rewrite, Rule
from .scratch import Scratch
from .term import Term

_Replacement = Value | int | float | np.number | np.ndarray
_ANSWERS = "None, node.refuse(reason) or node.rewrite(replacement, reason)"


def attempt(rule: Rule, node: Node, scratch: Scratch) -> tuple[Patch, str] | Refused | None:
    """A checked patch with its reason, a refusal, or None. The graph is left as it was."""
    scratch.clear()
    if not node.outputs:
        return None
    try:
        match = Match(scratch, node.outputs[0])
        outcome: object = rule.function(match)
        if outcome is None or outcome is False:
            if scratch.proposed:
                raise Error("it called node.rewrite(...) but did not return the result")
            return None
        if isinstance(outcome, _Replacement) and outcome is not True:
            outcome = match.rewrite(outcome)
        if not isinstance(outcome, Rewrite | Refused):
            raise Error(f"it returned {outcome!r}, and a rule returns {_ANSWERS}")
        if not isinstance(outcome.reason, str):
            raise Error(f"a reason is a sentence, not {outcome.reason!r}")
        if isinstance(outcome, Rewrite):
            patch = make_patch(node, outcome, scratch)
            if isinstance(patch, Patch):
                return patch, _sentence(outcome.reason or f"{rule.name} rewrites {node.name}")
            outcome = patch
        return replace(outcome, reason=_sentence(outcome.reason))
    except Exception as error:
        raise Error(f"The rule {rule.name} failed on {node.name}: {_cause(rule, error)}") from error


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _cause(rule: Rule, error: Exception) -> str:
    cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    lines = [_sentence(cause), _hint(error)]
    file = getattr(getattr(rule.function, "__code__", None), "co_filename", None)
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    if own:
        lines.append(f"  {Path(own[-1].filename).name}:{own[-1].lineno}  {own[-1].line or ''}")
    return "\n".join(filter(None, lines))


def _hint(error: Exception) -> str:
    """The remedy for the mistakes that everyone makes in a first rule."""
    message = str(error)
    if isinstance(error, AttributeError) and isinstance(error.obj, Value):
        return "A value has .op, .inputs, .attrs, .name, .shape, .dtype, .constant and .fill."
    if "values to unpack" in message:
        return "node.inputs has one value for each operand: write (x,) = node.inputs for just one."
    if "truth value of an array" in message:
        return ".constant is an array. Write c == 2, or read c.fill, to test a uniform constant."
    if "NoneType" in message:
        return ".constant and .fill are None for a value that is not a constant."
    if isinstance(error, TypeError) and Term.__name__ in message:
        return "A value is not a number or an array. Those of a constant are .fill and .constant."
    return ""
