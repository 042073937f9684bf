"""Gathers and scatters with an index for each element, and the search for the largest ones."""

from typing import Any

from graphviz_opt.ir import Error, Op, Spec, dims
from graphviz_opt.ir.spec import INT64, INTEGERS, Array

from .define import NUMBERS, common_dtype
from .indexing import checked_indices


def _counting(xp: Any, shape: tuple[int, ...], axis: int) -> Array:
    """0, 1, 2, ... along one axis of a shape."""
    return xp.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))


def _along_axis(xp: Any, x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    index = [_counting(xp, indices.shape, other) for other in range(x.ndim)]
    index[axis] = checked_indices(xp, indices, x.shape[axis])
    return tuple(index)


def _infer_gather_elements(x: Spec, indices: Spec, axis: int) -> Spec:
    common_dtype(indices, accepts=INTEGERS)
    if x.shape is not None and indices.shape is not None:
        pairs = list(zip(x.shape, indices.shape, strict=False))
        if x.rank == indices.rank:
            del pairs[dims.axis_in(len(pairs), axis)]
        if x.rank != indices.rank or any(dims.differ(*p) and int(p[1]) > int(p[0]) for p in pairs):
            raise Error(f"the indices {indices} do not fit {x}")
    return Spec(indices.shape, x.dtype)


# `np.take_along_axis`, without its broadcasting.
GatherElements = Op(
    "GatherElements",
    _infer_gather_elements,
    lambda xp, x, indices, axis: x[_along_axis(xp, x, indices, axis)],
)


def _coordinates(xp: Any, x: Array, indices: Array, batch_axes: int = 0) -> tuple[Array, ...]:
    batch = (_counting(xp, indices.shape[:-1], axis) for axis in range(batch_axes))
    sizes = x.shape[batch_axes : batch_axes + indices.shape[-1]]
    return (*batch, *(checked_indices(xp, indices[..., i], size) for i, size in enumerate(sizes)))


def _infer_gather_nd(x: Spec, indices: Spec, batch_axes: int = 0) -> Spec:
    common_dtype(indices, accepts=INTEGERS)
    if indices.shape == ():
        raise Error("the indices need an axis that holds their coordinates")
    if x.shape is None or indices.shape is None or not isinstance(indices.shape[-1], int):
        return Spec(None, x.dtype)
    *leading, depth = indices.shape
    fits = 0 <= batch_axes <= len(leading) and 0 < int(depth) <= len(x.shape) - batch_axes
    if not fits or any(map(dims.differ, x.shape[:batch_axes], leading)):
        raise Error(f"the indices {indices} do not fit {x}")
    return Spec((*leading, *x.shape[batch_axes + int(depth) :]), x.dtype)


# The last axis of the indices holds coordinates on the axes that follow the shared `batch_axes`.
GatherND = Op(
    "GatherND",
    _infer_gather_nd,
    lambda xp, x, indices, **attrs: xp.array(x[_coordinates(xp, x, indices, **attrs)]),
)


def _scatter(name: str, gather: Op, index_of: Any) -> Op:
    def infer(x: Spec, indices: Spec, updates: Spec, add: bool = False, **attrs: Any) -> Spec:
        picked: Any = gather.infer(x, indices, **attrs)
        if picked.is_static and updates.is_static and picked.shape != updates.shape:
            raise Error(f"the updates are {updates}, where the indices pick {picked}")
        return Spec(x.shape, common_dtype(x, updates))

    def evaluate(
        xp: Any, x: Array, indices: Array, updates: Array, add: bool = False, **attrs: Any
    ) -> Array:
        result, index = xp.array(x, order="C"), index_of(xp, x, indices, **attrs)
        if add:
            xp.add.at(result, index, updates)
        else:
            result[index] = updates
        return result

    return Op(name, infer, evaluate)


# A copy of the first operand, with updates put (or with `add`, added) where the gather would read.
ScatterElements = _scatter("ScatterElements", GatherElements, _along_axis)
ScatterND = _scatter("ScatterND", GatherND, _coordinates)


def _infer_top_k(x: Spec, k: Any, axis: int, largest: bool) -> list[Spec]:
    shape: Any = x.shape
    if shape is not None:
        axis = dims.axis_in(len(shape), axis)
        if dims.all_ints([k, shape[axis]]) and not 0 <= k <= shape[axis]:
            raise Error(f"an axis of size {shape[axis]} has no top {k} elements")
        shape = Spec((*shape[:axis], k, *shape[axis + 1 :])).shape
    return [Spec(shape, common_dtype(x, accepts=NUMBERS)), Spec(shape, INT64)]


def _top_k(xp: Any, x: Array, k: int, axis: int, largest: bool) -> list[Array]:
    keys = x
    if largest:  # negating the lowest integer would overflow, and inverting its bits does not
        keys = -x if x.dtype.kind == "f" else ~x
    order = xp.take(xp.argsort(keys, axis, kind="stable"), xp.arange(k), axis).astype(INT64)
    return [xp.take_along_axis(x, order, axis), order]


# The `k` largest or smallest elements in order, and their positions. The first of equals wins.
TopK = Op("TopK", _infer_top_k, _top_k, scans=True, jumps="anywhere")
