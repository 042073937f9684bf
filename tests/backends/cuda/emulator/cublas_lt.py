"""Stands in for the cuBLASLt library as ctypes loads it: column-major, and strict about layouts."""

import numpy as np

from . import cupy
from .machine import machine

_DTYPES = {0: "float32", 1: "float64", 2: "float16"}
_objects = []


def _create(reference, *arguments):
    _objects.append({"arguments": [getattr(item, "value", item) for item in arguments]})
    reference._obj.value = len(_objects)
    return 0


def _found(description):
    return _objects[description._as_parameter_.value - 1]


def _set(description, attribute, reference, size):
    _found(description)[attribute] = reference._obj.value
    return 0


def __getattr__(name):
    verbs = {"Create": _create, "SetAttribute": _set, "Destroy": lambda description: 0}
    for verb, function in verbs.items():
        if name.startswith("cublasLt") and name.endswith(verb):
            return function
    raise AttributeError(name)


def cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, c, d, limits, most, choice, count):
    choice._obj.algorithm[0] = min(_found(limits)[attribute] for attribute in (5, 6, 7, 8))
    count._obj.value = 1
    return 0


def _matrices(address, layout, alignment):
    found = _found(layout)
    code, rows, columns, pitch = found["arguments"]
    dtype = np.dtype(_DTYPES[code])
    assert pitch >= rows and found.get(6, 0) >= 0 and address.value % alignment == 0
    strides = [step * dtype.itemsize for step in (found.get(6, 0), 1, pitch)]
    shape, start = (found.get(5, 1), rows, columns), address.value - machine().start
    assert np.ndarray(shape, "uint8", machine().allocated, start, strides).all()
    return np.ndarray(shape, dtype, machine().heap, start, strides)


def cublasLtMatmul(handle, operation, one, a, a_layout, b, b_layout, zero, c, c_layout, *rest):
    d, d_layout, choice, workspace, size, stream = rest
    assert (one._obj.value, zero._obj.value) == (1, 0)
    assert (stream.value or 0) == cupy.cuda.get_current_stream().ptr
    settings, alignment = _found(operation), choice._obj.algorithm[0]
    working = _DTYPES[settings["arguments"][1]]
    pairs = [(a, a_layout), (b, b_layout), (d, d_layout)]
    a, b, d = (_matrices(*pair, alignment) for pair in pairs)
    a, b = (x.mT if settings[attribute] else x for x, attribute in [(a, 3), (b, 4)])
    assert len(a) == len(b) == len(d)
    start = workspace.value - machine().start

    def launch():
        assert machine().allocated[start + size.value - 1] and workspace.value % 256 == 0
        machine().heap[start : start + size.value] = machine().launches % 256
        with np.errstate(all="ignore"):
            d[...] = a.astype(working) @ b.astype(working)

    cupy.cuda.get_current_stream()._queue(launch)
    return 0
