"""Recognises a repeated call. Reading shapes from Python takes longer than a small kernel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .builtin import Builtin, compile_file


@functools.cache
def _matches() -> Builtin:
    return Builtin("matches", *compile_file("guard.ll", ["matches"]))


def guard_for(examples: Sequence[Any]) -> Callable[..., bool]:
    """A test for arguments typed like these, which are NumPy arrays and Python floats."""
    table = [len(examples)]
    for item in examples:
        if type(item) is float:
            table += [id(float), 0, 0]
        else:  # NumPy's own object for a dtype lives for ever, so its address is never reused
            dtype = np.dtype(item.dtype.char)
            table += [id(np.ndarray), id(dtype), item.ndim, *item.shape, *item.strides]
    return _matches().bound_to(table)
