"""Charts and pages for the timing lab's results."""

from .page import bundle, chart, html

__all__ = ["bundle", "chart", "html"]
