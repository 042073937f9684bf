"""The timing lab: how to time fairly, and a module for each question that it answers."""

from .job import Interrupted, Job, Progress
from .measurement import Measurement, Section
from .race import Contestant, Ratio, Time, race

__all__ = [
    "Contestant",
    "Interrupted",
    "Job",
    "Measurement",
    "Progress",
    "Ratio",
    "Section",
    "Time",
    "race",
]
