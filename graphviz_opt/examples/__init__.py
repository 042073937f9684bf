"""The built-in examples, by name."""

from .example import EXAMPLES, Example

from . import basics, layers, training  # isort: skip  # noqa: F401  (importing registers them)

__all__ = ["EXAMPLES", "Example"]
