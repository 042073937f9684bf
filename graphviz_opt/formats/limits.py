"""What a model file may ask for. Each limit is far above real models, and is checked up front."""

import math
from collections.abc import Sequence

from graphviz_opt.ir import Error

MOST_NODES = 2_000_000
MOST_NESTING = 24  # graphs within graphs, or functions that call functions
MOST_AXES = 32
LARGEST_TENSOR = 2**38  # bytes


def check_node_count(count: int) -> None:
    if count > MOST_NODES:
        raise Error(f"the model has {count:,} nodes, and the limit is {MOST_NODES:,}")


def check_nesting(depth: int) -> None:
    if depth > MOST_NESTING:
        raise Error(f"graphs or functions are nested beyond the limit of {MOST_NESTING} levels")


def check_tensor_size(
    name: str, shape: Sequence[object], itemsize: int, limit: int = LARGEST_TENSOR
) -> None:
    """Sizes that are not known count as 1, and so do zeros, which NumPy would not overlook."""
    if len(shape) > MOST_AXES:
        raise Error(f"the tensor {name!r} has {len(shape)} axes, and the limit is {MOST_AXES}")
    sizes = [size for size in shape if isinstance(size, int) and size]
    if any(size < 0 for size in sizes):
        raise Error(f"the tensor {name!r} is declared with a negative size: {tuple(shape)}")
    if math.prod(sizes) * itemsize > limit:
        raise Error(
            f"the tensor {name!r} of shape {tuple(shape)} is too large:"
            f" the limit is {limit >> 30} GiB"
        )
