"""What a module takes and returns: tensors, and the containers and objects that hold them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphviz_opt.ir import Error, Spec
from graphviz_opt.ir.spec import Array
from graphviz_opt.ir.tree import LEAF, Tree

from . import is_module, is_tensor


def array_of(tensor: Any) -> Array:
    """It shares the tensor's memory, if that is on the CPU."""
    import torch

    if tensor.dtype is torch.bfloat16:  # which NumPy itself lacks
        import ml_dtypes

        return tensor.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    try:
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise Error(f"The tensor cannot be read as an array: {error}") from None


def tensor_of(array: Array) -> Any:
    """A copy, which a module may write to."""
    import torch

    own = np.array(array, order="C")
    if own.dtype.name == "bfloat16":
        return torch.from_numpy(own.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(own)


class _Object(Tree):
    """An object that may hold tensors, such as a dataclass or a cache of keys and values."""

    def _build(self, leaves: Iterator[Any]) -> Any:
        made = object.__new__(self.kind)
        vars(made).update(zip(self.keys, [c._build(leaves) for c in self.children], strict=True))
        return made

    def leaves_of(self, value: Any, path: str) -> list[Any]:
        if not isinstance(value, self.kind):
            raise Error(f"{path} must be a {self.kind.__name__}, not a {type(value).__name__}")
        return Tree(dict, self.keys, self.children).leaves_of(vars(value), path)


def flatten(value: Any, path: str, around: tuple[int, ...] = ()) -> tuple[dict[str, Any], Tree]:
    """The tensors, arrays and specs in a value, by path, and the structure that they lie in."""
    if is_tensor(value) or isinstance(value, np.ndarray | Spec):
        return {path: value}, LEAF
    is_container = isinstance(value, dict | list | tuple)
    if id(value) in around or not (is_container or _is_record(value)):
        return {}, Tree("static", (value, type(value)))
    entries = value if is_container else vars(value)
    items = entries if isinstance(entries, Mapping) else dict(enumerate(entries))
    parts = [
        flatten(item, f"{path}.{key}".lstrip("."), (*around, id(value)))
        for key, item in items.items()
    ]
    leaves = {name: leaf for found, _ in parts for name, leaf in found.items()}
    if len(leaves) < sum(len(found) for found, _ in parts):
        raise Error(f"Two tensors in {path or 'the result'} would have the same name: rename a key")
    children = tuple(tree for _, tree in parts)
    if is_container:
        return leaves, Tree(type(value), tuple(items), children)
    return leaves, _Object(type(value), tuple(items), children)


def _is_record(value: Any) -> bool:
    """Whether it is of a plain Python class, and so is nothing but its attributes."""
    kind: Any = type(value)
    is_plain = kind.__new__ is object.__new__ and hasattr(value, "__dict__")
    return is_plain and not is_module(value)
