"""Whether a GPU works here, and what to do about it if not."""

import functools
import importlib
import warnings
from typing import Any

from graphviz_opt.ir import Error
from graphviz_opt.ir.errors import byte_size

_INSTALL = (
    "install it with `pip install 'graphviz_opt[cuda13]'`, or [cuda12] if nvidia-smi shows CUDA 12"
)


@functools.cache
def unavailable() -> str | None:
    """Why nothing can run on a GPU, with the remedy, or None if it can."""
    try:
        with warnings.catch_warnings(action="ignore"):
            cupy = importlib.import_module("cupy")
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if missing else f"does not load ({_gist(error)})"
        return f"The device 'cuda' needs CuPy, which {problem}: {_INSTALL}"
    try:
        problem = "" if cupy.cuda.runtime.getDeviceCount() else "no device"
    except Exception as error:
        problem = _gist(error)
    if problem:
        return (
            f"CuPy is installed, but finds no working NVIDIA GPU and driver ({problem}): check that"
            " nvidia-smi shows a GPU and a CUDA version as new as CuPy's, or use device='cpu'"
        )
    try:
        importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except Exception as error:
        return f"The device 'cuda' needs NVRTC, from cuda-bindings ({_gist(error)}): {_INSTALL}"
    return None


def _gist(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line))]
    return lines[0] if lines else type(error).__name__


def require() -> Any:
    """CuPy, once it is known to work."""
    if reason := unavailable():
        raise Error(reason)
    return importlib.import_module("cupy")


def free_bytes() -> int:
    """What a new array can have, counting what CuPy keeps for reuse."""
    cupy = require()
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def out_of_memory(what: str, size: int) -> Error:
    return Error(
        f"There is not enough GPU memory: {what} needs {byte_size(size)}, and"
        f" {byte_size(free_bytes())} is free. Use smaller arrays, free others, or use device='cpu'"
    )
