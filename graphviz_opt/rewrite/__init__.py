"""The rule engine: rules propose, the engine checks and commits, and the history remembers."""

from .engine import run_passes
from .history import PassRun, Refusal, Result, Step
from .match import LEVELS, PERMISSIONS, Match, Outcome, granted
from .rule import Pass, Rule, rule

__all__ = [
    "LEVELS",
    "PERMISSIONS",
    "Match",
    "Outcome",
    "Pass",
    "PassRun",
    "Refusal",
    "Result",
    "Rule",
    "Step",
    "granted",
    "rule",
    "run_passes",
]
