"""What every importer shares: limits, names, the order of nodes, and the frame around one node.

An importer sorts the file's nodes, and calls a converter for each. A converter may add several of
our nodes, or raise `Unsupported`, which leaves the node opaque.
"""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from graphviz_opt import ops
from graphviz_opt.ir import Builder, Error, Node, Origin, Tensor, Value
from graphviz_opt.ir.errors import listing

Key = TypeVar("Key")

# What a model file may ask for. Each limit is far above real models, and is checked up front.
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


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self.taken.add(name)
        return name


def topological_order(
    sources: Mapping[Key, Iterable[Key]], name_of: Callable[[Key], str] = str
) -> list[Key]:
    """The file's order, except that a node's sources are moved ahead of it where they are not."""
    ordered: dict[Key, None] = {}
    for first in sources:
        path = {first: iter(sources[first])}  # a stack, in which each node waits for the next
        while path:
            key = next(reversed(path))
            source = next((item for item in path[key] if item not in ordered), None)
            if source is None:
                path.popitem()
                ordered[key] = None
            elif source in path:
                cycle = map(name_of, list(path)[list(path).index(source) :])
                raise Error(f"the graph has a cycle through {listing(map(repr, cycle))}")
            else:
                path[source] = iter(sources[source])
    return list(ordered)


class Unsupported(Exception):
    """A valid node that cannot be expressed faithfully, and so stays opaque."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def static_rank(value: Value) -> int:
    if value.spec.rank is None:
        raise Unsupported
    return value.spec.rank


@cache
def accepts(
    converter: Callable[..., object], inputs: int, attributes: tuple[str, ...] = ()
) -> bool:
    """Whether a converter has parameters for its context, so many inputs, and these attributes."""
    try:
        inspect.signature(converter).bind(*range(1 + inputs), **dict.fromkeys(attributes))
    except TypeError:
        return False
    return True


class ImportBuilder(Builder):
    """Tracks the nodes that are made for one node of a file, which are named once all are known."""

    first_id = 0

    def begin(self, origin: Origin) -> None:
        self.origin, self.first_id = origin, self.next_id

    def made(self) -> list[Node]:
        return list(filter(None, map(self.nodes.get, range(self.first_id, self.next_id))))

    def own_tensors(self, results: Iterable[Value]) -> list[Tensor]:
        """A new tensor for each result, so that each can take a name from the file."""
        own: dict[Tensor, None] = {}
        for value in results:
            is_new = value.tensor.node >= self.first_id and value.tensor not in own
            own[(value if is_new else ops.Identity(value)).tensor] = None
        return list(own)

    def rename(self, node: Node, name: str, renamed: Mapping[Tensor, Tensor]) -> Node:
        inputs = tuple(renamed.get(tensor, tensor) for tensor in node.inputs)
        outputs = tuple(renamed[tensor] for tensor in node.outputs)
        self.nodes[node.id] = replace(node, name=name, inputs=inputs, outputs=outputs)
        return self.nodes[node.id]
