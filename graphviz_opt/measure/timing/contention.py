"""Tells whether other programs took the cores away while something was timed."""

import os
from contextlib import suppress
from pathlib import Path

BUSY_NOTE = "Other programs were competing for this machine, which distorts the times."
_MOST_WAITING = 0.25  # of the time that this process's threads ran


class Contention:
    """Watches from the moment it is made."""

    def __init__(self) -> None:
        self._start = _scheduler_counts()

    def was_high(self) -> bool:
        ran = waited = 0
        for thread, (running, waiting) in _scheduler_counts().items():
            running_before, waiting_before = self._start.get(thread, (0, 0))
            ran += running - running_before
            waited += waiting - waiting_before
        return waited > _MOST_WAITING * ran if ran else _load_is_high()


def _scheduler_counts() -> dict[str, tuple[int, int]]:
    """How long each of our threads has run, and has waited for a core. Only Linux tells."""
    counts = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError, ValueError):
            running, waiting, _ = map(int, path.read_text().split())
            counts[path.parent.name] = running, waiting
    return counts


def _load_is_high() -> bool:
    """Whether more threads have lately wanted to run than the machine and a race account for."""
    return hasattr(os, "getloadavg") and os.getloadavg()[0] > (os.cpu_count() or 1) + 1
