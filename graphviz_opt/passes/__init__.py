"""The built-in passes, a file for each, and the order in which they run."""

from .pipeline import DEFAULT_PIPELINE, PASSES, optimize

__all__ = ["DEFAULT_PIPELINE", "PASSES", "optimize"]
