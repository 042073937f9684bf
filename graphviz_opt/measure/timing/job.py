"""A long measurement's time budget, progress and interruption."""

from __future__ import annotations

import math
import numbers
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from graphviz_opt.ir import Error

Progress = Callable[[float, str], object]

USUAL_PATIENCE = 28.0  # seconds after which a job without a budget starts nothing new
OUT_OF_TIME = "The time budget ran out. To measure it, give gvo.benchmark a larger budget"
_SHARE_FOR_TIMING = 0.8  # the rest of a budget goes to compiling and comparing


class Interrupted(Error):
    """A measurement was stopped before it had anything to show."""


class OutOfTime(Error):
    """The budget ran out before a measurement had anything to show."""


@dataclass(frozen=True)
class Job:
    """May spend `seconds` on timed calls, and starts nothing new after `deadline`."""

    seconds: float
    deadline: float = math.inf
    progress: Progress | None = None
    stop: threading.Event | None = None
    span: tuple[float, float] = (0.0, 1.0)  # its stretch of the progress bar
    message: str = ""

    @staticmethod
    def start(
        budget: float | None,
        usual_seconds: float,
        progress: Progress | None = None,
        stop: threading.Event | None = None,
        patience: float = USUAL_PATIENCE,
    ) -> Job:
        if progress is not None and not callable(progress):
            raise Error(f"progress is a function of a fraction and a message, not {progress!r}")
        if stop is not None and not hasattr(stop, "is_set"):
            raise Error(f"stop is a threading.Event, not {stop!r}")
        if budget is None:
            return Job(usual_seconds, time.monotonic() + patience, progress, stop)
        if not isinstance(budget, numbers.Real) or not 0 < budget < math.inf:
            raise Error(f"The budget is a number of seconds above 0, not {budget!r}")
        return Job(_SHARE_FOR_TIMING * budget, time.monotonic() + budget, progress, stop)

    @property
    def remaining(self) -> float:
        return self.deadline - time.monotonic()

    def part(self, start: float, end: float, message: str | None = None) -> Job:
        """The stretch of this job between two fractions. It gets less if earlier ones overran."""
        left = min(self.seconds * (1 - start), _SHARE_FOR_TIMING * self.remaining)
        return replace(
            self,
            seconds=left * (end - start) / (1 - start),
            span=(self._overall(start), self._overall(end)),
            message=message or self.message,
        )

    def report(self, fraction: float, message: str | None = None) -> None:
        """Tell the caller how far the job is. This is also where an interrupt takes effect."""
        if self.stop is not None and self.stop.is_set():
            raise Interrupted("The measurement was stopped before it had a result")
        if self.progress is not None:
            self.progress(self._overall(fraction), message or self.message)

    def prepare(self, message: str) -> None:
        """Announce slow work, such as compiling, which must not begin after the deadline."""
        self.report(0, message)
        if self.remaining <= 0:
            raise OutOfTime(OUT_OF_TIME)

    def _overall(self, fraction: float) -> float:
        start, end = self.span
        return start + (end - start) * min(fraction, 1.0)
