"""Names the processor that a time was measured on."""

import functools
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .measurement import counted


def core_count() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def cpu_description() -> str:
    return f"{_cpu_name()}, {counted(core_count(), 'core')}"


@functools.cache
def _cpu_name() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return " ".join(found[1].split())
    return platform.processor() or platform.machine()
