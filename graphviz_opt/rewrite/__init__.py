"""The rule engine: rules propose, the engine checks and commits, and the history remembers."""

from .driver import run_passes
from .history import PassRun, Refusal, Result, Step
from .rule import Match, Outcome, Pass, Rule, rule

__all__ = [
    "Match",
    "Outcome",
    "Pass",
    "PassRun",
    "Refusal",
    "Result",
    "Rule",
    "Step",
    "rule",
    "run_passes",
]
