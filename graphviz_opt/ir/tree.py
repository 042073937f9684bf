"""Nested tuples, lists and dicts of arrays, as a flat list of leaves and a structure."""

from __future__ import annotations

import inspect
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from .errors import Error

_DEEPEST = 64


class Tree(NamedTuple):
    """A container type with its keys and children; a leaf; or a static value held in `keys`."""

    kind: Any
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()
    factory: Any = None  # a defaultdict's

    def with_static(self, leaves: Iterator[tuple[bool, Any]]) -> Tree:
        """Given whether each leaf stays one, and its value, the tree that holds the others."""
        if self.kind == "leaf":
            stays, value = next(leaves)
            return self if stays else Tree("static", (value, type(value)))
        return self._replace(children=tuple(child.with_static(leaves) for child in self.children))

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        if self.kind == "static":
            return self.keys[0]
        items = [child._build(leaves) for child in self.children]
        if issubclass(self.kind, dict):
            entries = dict(zip(self.keys, items, strict=True))
            return defaultdict(self.factory, entries) if self.factory else _as(self.kind, entries)
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def leaves_of(self, value: Any, path: str) -> list[Any]:
        """The leaves of a value that must have this structure."""
        if self.kind == "leaf":
            return [value]
        if self.kind == "static":
            expected = self.keys[0]
            if value is not expected and (type(value) is not type(expected) or value != expected):
                raise Error(f"{path} was {expected!r} when traced, and is fixed in the graph")
            return []
        if issubclass(self.kind, dict):
            if not isinstance(value, dict) or set(value) != set(self.keys):
                raise Error(f"{path} must be a dict with the keys {list(self.keys)}")
        elif not isinstance(value, tuple | list) or len(value) != len(self.keys):
            raise Error(f"{path} must be a {self.kind.__name__} of {len(self.keys)} items")
        pairs = zip(self.keys, self.children, strict=True)
        return [leaf for key, tree in pairs for leaf in tree.leaves_of(value[key], f"{path}.{key}")]


LEAF = Tree("leaf")


def _as(kind: Any, entries: dict[Any, Any]) -> Any:
    """A subclass of dict keeps its methods, if it can be made from a dict."""
    try:
        made = kind(entries)
    except TypeError:
        return entries
    return made if list(made) == list(entries) else entries


def flatten(
    value: Any, is_leaf: Callable[[Any], bool], path: str = "", depth: int = 0
) -> tuple[list[tuple[str, Any]], Tree]:
    """The leaves, each with a path such as `params.w`, and the structure around them."""
    if is_leaf(value):
        return [(path, value)], LEAF
    if depth > _DEEPEST:
        raise Error(f"{path.split('.')[0]} is nested more than {_DEEPEST} deep, or contains itself")
    kind: type = value.__class__
    if isinstance(value, dict):
        keys = tuple(value)
    elif isinstance(value, tuple | list):
        keys = tuple(range(len(value)))
    else:
        return [], Tree("static", (value, kind))
    parts = [flatten(value[key], is_leaf, f"{path}.{key}", depth + 1) for key in keys]
    leaves = [leaf for found, _ in parts for leaf in found]
    factory = value.default_factory if isinstance(value, defaultdict) else None
    return leaves, Tree(kind, keys, tuple(tree for _, tree in parts), factory)


def containers(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each dict, list and tuple in a value, with the keys that lead to it."""
    if isinstance(value, dict | list | tuple):
        yield path, value
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from containers(item, (*path, key))


class Update(NamedTuple):
    """A dict or list among the arguments that the function changes, as in `state["t"] += 1`."""

    path: tuple[Any, ...]  # the parameter's name, and the keys that lead to it
    keys: tuple[Any, ...]  # afterwards
    new: tuple[Any, ...]  # those with a new value


@dataclass(frozen=True)
class Signature:
    """How a traced function takes its arguments and returns its results."""

    parameters: inspect.Signature
    arguments: dict[str, Tree]  # by parameter; their leaves are the graph's inputs, in order
    finish: Callable[[Sequence[Any]], Any]  # from the graph's outputs to the function's result
    returned: int  # how many outputs that takes. The rest are what the function stored or printed.
    updates: tuple[Update, ...] = ()  # with any, `finish` gives a pair: the result, and new values

    def write_back(
        self, run: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run, change the caller's dicts and lists as the function did, and return its result."""
        given = self.parameters.bind_partial(*args, **kwargs).arguments
        targets: list[Any] = [reduce(operator.getitem, item.path, given) for item in self.updates]
        changed = {id(target) for target in targets}
        places = [id(item) for _, item in containers(given) if id(item) in changed]
        if len(places) > len(changed):
            raise Error("The function changes a dict or list that is passed twice: pass a copy")
        result, new_values = run()
        values = iter(new_values)
        for target, update in zip(targets, self.updates, strict=True):
            items = [next(values) if key in update.new else target[key] for key in update.keys]
            target.clear()
            if isinstance(target, dict):
                target.update(zip(update.keys, items, strict=True))
            else:
                target.extend(items)
        return result

    def leaves_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The inputs in a call. A static argument may be left out, since the graph holds it."""
        try:
            given = self.parameters.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise Error(f"The program takes {self.parameters}: {error}") from None
        leaves = []
        for name in {**self.arguments, **given}:
            default = self.parameters.parameters[name].default
            tree = self.arguments.get(name, Tree("static", (default,)))
            if name in given:
                leaves += tree.leaves_of(given[name], name)
            elif tree.kind != "static":
                raise Error(f"The argument {name!r} is missing")
        return leaves
