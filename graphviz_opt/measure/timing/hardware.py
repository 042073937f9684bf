"""Names the processor that a time was measured on."""

import functools
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from graphviz_opt.ir.errors import counted


def core_count() -> int:
    """How many threads generated kernels use, which heeds quotas and the user's setting."""
    from graphviz_opt.backends.cpu import threads

    return threads.count()


def cpu_description() -> str:
    return f"{_cpu_name()}, {counted(core_count(), 'thread')}"


@functools.cache
def _cpu_name() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return " ".join(found[1].split())
    return platform.processor() or platform.machine()
