"""Recognises a repeated call. Reading shapes from Python takes longer than a small kernel."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphviz_opt.ir.spec import Array

from .builtin import Builtin, compile_file


@functools.cache
def _matches() -> Builtin:
    return Builtin("matches", *compile_file("guard.ll", ["matches"]))


def guard_for(examples: Sequence[Array]) -> Callable[..., bool]:
    """A test for as many NumPy arrays, typed like these. It may say no to an equal dtype."""
    table = []
    for array in examples:
        dtype = np.dtype(array.dtype.char)  # lives for ever, so its address is never reused
        table += [id(dtype), array.ndim, *array.shape, *array.strides]
    return _matches().bound_to(table)
