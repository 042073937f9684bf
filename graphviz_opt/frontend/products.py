"""NumPy's products on tracers, each written as matrix multiplications."""

import functools
import math
import string
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import dims
from graphviz_opt.ir.spec import BOOL, accumulator_dtype

from .dispatch import handles
from .elementwise import result_type
from .location import untraceable
from .shaping import axes_of, reshape, transpose
from .tracer import Tracer, as_arrays, lift, record, recording_of

handles(np.outer)(lambda a, b: np.reshape(a, (-1, 1)) * np.reshape(b, (1, -1)))
handles(np.vdot)(lambda a, b: np.ravel(a) @ np.ravel(b))
handles(np.inner)(
    lambda a, b: tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else dot(a, b)
)


@handles(np.dot)
def dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(*as_arrays(a, b))
    return np.matmul(a, b) if np.ndim(b) <= 2 else tensordot(a, b, (-1, -2))


@handles(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    first = list(string.ascii_lowercase[: np.ndim(a)])
    second = list(string.ascii_uppercase[: np.ndim(b)])
    for own, other in zip(axes_of(len(first), left), axes_of(len(second), right), strict=True):
        second[other] = first[own]
    kept = [label for label in first + second if (first + second).count(label) == 1]
    return einsum(f"{''.join(first)},{''.join(second)}->{''.join(kept)}", a, b)


@handles(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    """Operands are contracted from left to right, each pair as one batched matrix product."""
    # One by one, since a Python number does not adapt to the other operands here.
    recording, dtype = recording_of(*operands), np.result_type(*map(result_type, operands))
    working = accumulator_dtype(dtype)
    arrays = [lift(recording, item, working) for item in operands]
    terms, wanted = _labels(subscripts, arrays)
    arrays, terms = map(list, zip(*map(_diagonals, arrays, terms), strict=True))
    result, labels = arrays[0], terms[0]
    for index in range(1, len(arrays)):
        later = wanted + "".join(terms[index + 1 :])
        result, labels = _contract(result, labels, arrays[index], terms[index], later)
    result, labels = _summed(result, labels, wanted)
    return _arranged(result, labels, wanted).astype(dtype, copy=False)[()]


def _labels(subscripts: Any, arrays: list[Tracer]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    if not isinstance(subscripts, str):
        raise untraceable("np.einsum is traced with its subscripts as a string")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    # The axes that `...` stands for are labelled with digits, counted back from 9.
    terms, most = given.split(","), 0
    for index, (term, array) in enumerate(zip(terms, arrays, strict=False)):
        extra = array.ndim - len(term.replace("...", ""))
        terms[index], most = term.replace("...", string.digits[10 - extra :]), max(most, extra)
    joined = "".join(terms)
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in joined if c.isalpha() and joined.count(c) == 1))
    wanted = wanted.replace("...", string.digits[10 - most :])
    ranks_fit = [len(term) for term in terms] == [array.ndim for array in arrays]
    if not ranks_fit or not set(wanted) <= set(joined) or len(set(wanted)) < len(wanted):
        raise untraceable(f"{subscripts!r} must give each axis of each operand one letter")
    sizes: dict[str, dims.Shape | None] = {}
    for term, array in zip(terms, arrays, strict=True):
        for label, size in zip(term, array.dims, strict=True):
            known = sizes.get(label) or (1,)
            if 1 not in (size, known[0]) and dims.differ(size, known[0]):
                raise untraceable(f"the axis {label!r} has both size {known[0]} and size {size}")
            sizes[label] = dims.broadcast(known, (size,))
    return terms, wanted


def _diagonals(x: Any, labels: str) -> tuple[Any, str]:
    """A letter that is repeated takes the diagonal of its axes."""
    for label in labels:
        while labels.count(label) > 1:
            first, second = labels.index(label), labels.rindex(label)
            if x.dims[first] != x.dims[second]:
                raise untraceable(f"the axes {label!r} of one operand differ in size")
            x = np.diagonal(x, 0, first, second)
            labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    return x, labels


def _summed(x: Tracer, labels: str, kept: str) -> tuple[Tracer, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    if axes:
        x = record(ops.Any_ if x.dtype == BOOL else ops.Sum, x, axes=tuple(axes))
    return x, "".join(label for label in labels if label in kept)


def _arranged(x: Tracer, labels: str, wanted: str) -> Any:
    return x if labels == wanted else transpose(x, [labels.index(label) for label in wanted])


def _unbroadcast(x: Any, labels: str, other: Tracer, other_labels: str) -> tuple[Tracer, str]:
    """Without the axes of size 1 that are longer in the other operand."""
    sizes = dict(zip(other_labels, other.dims, strict=True))
    axes = [axis for axis, c in enumerate(labels) if x.dims[axis] == 1 != sizes.get(c, 1)]
    kept = "".join(label for axis, label in enumerate(labels) if axis not in axes)
    return x.squeeze(axes) if axes else x, kept


def _contract(a: Tracer, first: str, b: Tracer, second: str, later: str) -> tuple[Tracer, str]:
    (a, first), (b, second) = _unbroadcast(a, first, b, second), _unbroadcast(b, second, a, first)
    (a, first), (b, second) = _summed(a, first, second + later), _summed(b, second, first + later)
    batch = "".join(c for c in first if c in second and c in later)
    inner = "".join(c for c in first if c in second and c not in later)
    rows, columns = ("".join(c for c in own if c not in batch + inner) for own in (first, second))

    def as_matrices(x: Tracer, labels: str, *groups: str) -> Any:
        x = _arranged(x, labels, batch + "".join(groups))
        size = dict(zip(batch + "".join(groups), x.shape, strict=True))
        shape = [*map(size.get, batch), *(math.prod(size[c] for c in group) for group in groups)]
        return (x if all(len(group) == 1 for group in groups) else reshape(x, shape)), size

    left, left_sizes = as_matrices(a, first, rows, inner)
    right, right_sizes = as_matrices(b, second, inner, columns)
    product = left @ right
    if len(rows) != 1 or len(columns) != 1:
        sizes = [*map(left_sizes.get, rows), *map(right_sizes.get, columns)]
        product = reshape(product, [*product.shape[:-2], *sizes])
    return product, batch + rows + columns


handles(np.linalg.multi_dot)(lambda arrays: functools.reduce(np.matmul, arrays))


@handles(np.cross)
def cross(a: Any, b: Any) -> Any:
    if np.shape(a)[-1] != 3 or np.shape(b)[-1] != 3:
        raise untraceable("np.cross is traced for vectors of length 3 along the last axis")
    a, b = as_arrays(a, b)
    pairs = [(1, 2), (2, 0), (0, 1)]
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)
