"""Checks what a caller passes against what the graph expects, before anything runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Node, Spec, dims
from graphviz_opt.ir.spec import Array, checked_dtype, is_on_gpu


def as_array(value: Any, node: Node) -> Array:
    """An argument as an array. Only Python numbers and lists are converted to the input's dtype."""
    if type(value) is np.ndarray or is_on_gpu(value):
        return value
    spec = node.outputs[0].spec
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):
        raise Error(f"The input {node.name!r} is a masked array, whose mask would be ignored")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise Error(f"The input {node.name!r} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"The input {node.name!r} must be {spec}, not {type(value).__name__}")
    is_number = node.attrs.get("weak") and isinstance(value, np.generic)
    if (hasattr(value, "dtype") and not is_number) or spec.dtype is None:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype)
    return converted if spec.dtype.kind == "f" or np.array_equal(converted, array) else array


def check_types(inputs: Sequence[Node], arrays: Sequence[Array]) -> None:
    bound: dict[dims.Dim, tuple[int, str]] = {}
    for node, array in zip(inputs, arrays, strict=True):
        spec: Spec = node.outputs[0].spec
        if spec.dtype is not None and array.dtype != spec.dtype:
            raise Error(
                f"The input {node.name!r} must have dtype {spec.dtype}, not {array.dtype}:"
                f" convert it with .astype('{spec.dtype}')"
            )
        checked_dtype(array.dtype)
        if spec.shape is None:
            continue
        if len(spec.shape) != array.ndim or any(map(dims.differ, spec.shape, array.shape)):
            raise Error(
                f"The input {node.name!r} must have shape {dims.show(spec.shape)},"
                f" not {array.shape}"
            )
        for dim, size in zip(spec.shape, array.shape, strict=True):
            first, where = bound.setdefault(dim, (size, node.name))
            if first != size:
                raise Error(
                    f"The dimension {dim!r} is {first} in {where!r} but {size} in {node.name!r}"
                )


def check_writable(
    inputs: Sequence[Node], arrays: Sequence[Array], writers: Mapping[int, Node]
) -> None:
    """Runs on every call, so arrays with separate allocations get no closer look."""
    owners = {_allocation(array) for array in arrays}
    for index, writer in writers.items():
        target = arrays[index]
        if type(target) is np.ndarray and not target.flags.writeable:
            raise Error(f"{_writes_to(inputs[index], writer)}, which is read-only")
        if len(owners) == len(arrays) and None not in owners:
            continue
        for position, other in enumerate(arrays):
            if position != index and _overlap(target, other):
                raise Error(
                    f"{_writes_to(inputs[index], writer)}, which shares memory with"
                    f" {inputs[position].name!r}: pass a copy of one of them"
                )


def _writes_to(target: Node, writer: Node) -> str:
    places = [origin.place for origin in writer.origin if origin.place]
    return f"The {f'line {places[-1]}' if places else 'program'} writes to {target.name!r}"


def _allocation(array: Array) -> int | None:
    """What identifies the block that an array lies in, if that is quick to tell."""
    if type(array) is not np.ndarray:
        memory = array.data.mem
        return None if type(memory).__name__ == "UnownedMemory" else int(memory.ptr)
    owner = array if array.base is None else array.base
    return id(owner) if type(owner) is np.ndarray and owner.flags.owndata else None


def _overlap(a: Array, b: Array) -> bool:
    return type(a) is type(b) and bool(np.may_share_memory(a, b) and np.shares_memory(a, b))


def check_no_self_overlap(node: Node, array: Array) -> None:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach and array.size:
            raise Error(f"The program writes to {node.name!r}, whose elements overlap each other")
        reach += stride * (size - 1)
