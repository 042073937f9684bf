"""Native functions as Python built-ins, which cost a tenth of what a ctypes call does."""

import ctypes
import functools
import string
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from graphviz_opt.ir.spec import Array

from .host import Native, compile_functions

# Where CPython and NumPy keep what native code reads: an array's data pointer follows its header.
ARRAY_DATA = object.__basicsize__
_OWNS_DATA, _WRITEABLE = 0x4, 0x400  # of an array's flags
_METH_FASTCALL = 0x80
_PYTHON_FUNCTIONS = (
    "PyBool_FromLong",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyThread_acquire_lock",
    "PyThread_release_lock",
    "Py_IncRef",
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def python_api(name: str, returns: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *arguments)((name, ctypes.pythonapi))


def keep_for_ever(item: object) -> None:
    python_api("Py_IncRef", None, ctypes.py_object)(item)


def compile_file(name: str, functions: Sequence[str], **fields: object) -> list[Native]:
    """Compile a .ll file of this package. Threads sleep inside its code, so it is never freed."""
    for symbol in _PYTHON_FUNCTIONS:
        address = ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value
        llvm.add_symbol(symbol, address)
    template = string.Template(Path(__file__).with_name(name).read_text())
    source = template.safe_substitute(fields, array_data=ARRAY_DATA)
    natives = compile_functions(source, functions, effort=0)  # a first call waits for this
    keep_for_ever(natives)
    return natives


class Builtin:
    """A native `PyObject *f(table, arguments, count)`, where the table is an array of int64."""

    def __init__(self, name: str, native: Native) -> None:
        self._definition = _MethodDefinition(name.encode(), native.address, _METH_FASTCALL, None)
        pointer, item = ctypes.c_void_p, ctypes.py_object
        self._make = python_api("PyCFunction_NewEx", item, pointer, item, pointer)
        keep_for_ever(self._definition)

    def bound_to(self, table: Sequence[int]) -> Callable[..., Any]:
        address = ctypes.addressof(self._definition)
        function: Callable[..., Any] = self._make(address, np.array(table, np.int64), None)
        return function


@functools.cache
def _matches() -> Builtin:
    return Builtin("matches", *compile_file("guard.ll", ["matches"]))


def guard_for(examples: Sequence[Array], written: Collection[int] = ()) -> Callable[..., bool]:
    """A test for as many NumPy arrays, typed like these. It may say no to an equal dtype.

    If some are `written`, those must be writable, and every array must own its memory. Reading all
    this from Python would take longer than a small kernel.
    """
    table = []
    for position, array in enumerate(examples):
        flags = _OWNS_DATA * bool(written) | _WRITEABLE * (position in written)
        dtype = np.dtype(array.dtype.type)  # lives for ever, so its address is never reused
        table += [id(dtype), array.ndim, flags, *array.shape, *array.strides]
    return _matches().bound_to(table)
