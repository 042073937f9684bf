"""Compares two models, from any optimizer: what became what, the numbers, and the times."""

from .comparison import Diff, Matched, diff
from .history import Change

__all__ = ["Change", "Diff", "Matched", "diff"]
