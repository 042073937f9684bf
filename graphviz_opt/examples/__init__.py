"""The built-in examples, by name."""

from .programs import EXAMPLES, Example

__all__ = ["EXAMPLES", "Example"]
