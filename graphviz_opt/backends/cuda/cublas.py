"""Matrix products by cuBLASLt, called directly.

`cupy.matmul` cannot be captured in a CUDA graph, and multiplies a batch of float16 as float32.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import FLOAT16, FLOAT32, FLOAT64, Array, DType

from ..cache import BoundedCache

WORKSPACE_BYTES = 2**25

# Numbers from cublasLt.h. Neither kind of arithmetic below allows TF32.
_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2}
_COMPUTE_IN_32_BITS, _COMPUTE_IN_64_BITS = 68, 70
_TRANSPOSE_FIRST, _TRANSPOSE_SECOND = 3, 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MOST_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_ADD_PARTS_IN_FULL_PRECISION = 2
_ALLOCATION_FAILED = 3

_PREPARED: BoundedCache[Callable[..., None]] = BoundedCache(1024)


class Storage(NamedTuple):
    """How a matrix lies in memory: in rows or in columns, each `pitch` elements after the last."""

    in_rows: bool
    pitch: int


def storage(shape: Sequence[int], strides: Sequence[int]) -> Storage | None:
    """Of the last two axes, or None if cuBLAS cannot read them as they are."""
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Storage(True, max(down, columns))
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Storage(False, max(across, rows))
    return None


def multiply(xp: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """`out = a @ b`, for arrays of shape (batch, rows, columns) that each have a `storage`."""
    (a, b), (out, workspace) = inputs, outputs
    addresses = a.data.ptr, b.data.ptr, out.data.ptr
    bits = addresses[0] | addresses[1] | addresses[2] | 256
    alignment, gpu = bits & -bits, out.data.device_id
    key = (gpu, alignment, a.dtype, a.shape, a.strides, b.shape, b.strides)
    run = _PREPARED.get(key) or _PREPARED.keep(key, _Product(gpu, a, b, out, alignment))
    run(*addresses, workspace.data.ptr, xp.cuda.get_current_stream().ptr)


class _Choice(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t, which starts with the algorithm."""

    _fields_ = [("algorithm", c_uint64 * 8), ("details", c_uint64 * 4)]


class _Description:
    """One of the library's opaque objects, which ctypes passes as a pointer."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        self.kind, self.library, self._as_parameter_ = kind, _library(), c_void_p()
        _check(
            getattr(self.library, f"cublasLt{kind}Create")(byref(self._as_parameter_), *arguments)
        )

    def set(self, attribute: int, value: Any) -> None:
        setter = getattr(self.library, f"cublasLt{self.kind}SetAttribute")
        _check(setter(self, attribute, byref(value), c_size_t(ctypes.sizeof(value))))

    def __del__(self) -> None:
        getattr(self.library, f"cublasLt{self.kind}Destroy")(self)


class _Product:
    """cuBLAS reads a row-major matrix as its transpose, so it is asked for out.T = b.T @ a.T."""

    def __init__(self, gpu: int, a: Array, b: Array, out: Array, alignment: int) -> None:
        self.handle = _handle(gpu)
        self.operation, self.one, self.zero = _arithmetic(a.dtype)
        (self.a, a_in_rows), (self.b, b_in_rows), (self.out, _) = map(_matrices, (a, b, out))
        self.operation.set(_TRANSPOSE_FIRST, c_int(not b_in_rows))
        self.operation.set(_TRANSPOSE_SECOND, c_int(not a_in_rows))
        limits = _Description("MatmulPreference")
        limits.set(_MOST_WORKSPACE, c_uint64(WORKSPACE_BYTES))
        limits.set(_REDUCTION_SCHEMES, c_int(_ADD_PARTS_IN_FULL_PRECISION))
        for attribute in _ALIGNMENTS:
            limits.set(attribute, c_int(alignment))
        self.choice, count = _Choice(), c_int()
        problem = (self.handle, self.operation, self.b, self.a, self.out, self.out, limits)
        choose = _library().cublasLtMatmulAlgoGetHeuristic
        _check(choose(*problem, 1, byref(self.choice), byref(count)))
        if not count.value:
            raise Error(f"cuBLAS has no way to multiply {a.shape} by {b.shape} in {a.dtype}")

    def __call__(self, a: int, b: int, out: int, workspace: int, stream: int) -> None:
        product = (byref(self.one), c_void_p(b), self.b, c_void_p(a), self.a)
        result = (c_void_p(out), self.out)
        status = _library().cublasLtMatmul(
            *(self.handle, self.operation, *product, byref(self.zero), *result, *result),
            *(byref(self.choice), c_void_p(workspace), c_size_t(WORKSPACE_BYTES), c_void_p(stream)),
        )
        _check(status)


def _arithmetic(dtype: DType) -> tuple[_Description, Any, Any]:
    """The operation, with 1 and 0 in the type that it adds in."""
    if dtype == FLOAT64:
        operation = _Description("MatmulDesc", _COMPUTE_IN_64_BITS, _TYPES[FLOAT64])
        return operation, c_double(1), c_double(0)
    return _Description("MatmulDesc", _COMPUTE_IN_32_BITS, _TYPES[FLOAT32]), c_float(1), c_float(0)


def _matrices(array: Array) -> tuple[_Description, bool]:
    """The array as column-major matrices, and whether those are its transposes."""
    batch, rows, columns = array.shape
    strides = [stride // array.itemsize for stride in array.strides]
    stored = storage(array.shape, strides)
    assert stored is not None
    sizes = map(c_uint64, (columns, rows) if stored.in_rows else (rows, columns))
    layout = _Description("MatrixLayout", _TYPES[array.dtype], *sizes, c_int64(stored.pitch))
    if batch > 1:
        layout.set(_BATCH_COUNT, c_int(batch))
        layout.set(_BATCH_STRIDE, c_int64(strides[0]))
    return layout, stored.in_rows


@functools.cache
def _handle(gpu: int) -> c_void_p:
    """For the current device, which is this one."""
    handle = c_void_p()
    _check(_library().cublasLtCreate(byref(handle)))
    return handle


@functools.cache
def _library() -> Any:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublasLt").abs_path)
    except (OSError, RuntimeError) as error:
        raise Error(
            f"cuBLAS does not load ({str(error).splitlines()[0]}): install it with"
            " `pip install 'graphviz_opt[cuda13]'`, or [cuda12] if nvidia-smi shows CUDA 12"
        ) from None


def _check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise MemoryError("in cuBLAS")
    if status:
        raise RuntimeError(f"cuBLASLt failed with status {status}")
