"""Dependence analysis: whether the iterations of a loop may run in another order."""

from typing import NamedTuple

from graphviz_opt.ir import Error

from .nest import Access, For, Let, Nest, Store


class Illegal(Error):
    """A transform that would change what a nest computes, or that its target cannot print."""


class Dependence(NamedTuple):
    """Two iterations of a loop meet in one element of `array`, and at least one writes it."""

    variable: str
    array: str
    is_reduction: bool  # they only update it, so their order is free but they cannot overlap

    def __str__(self) -> str:
        if self.is_reduction:
            return f"every iteration of {self.variable} updates {self.array}"
        return f"one iteration of {self.variable} uses what another has written to {self.array}"


def carried_by(loop: For, nest: Nest) -> list[Dependence]:
    """The loop-carried dependences, those that are not reductions first."""
    found = []
    for array in sorted(loop.written - loop.locals):
        uses = [x for x in loop.inside if isinstance(x, Let | Store) and _touches(x, array)]
        if not separates(loop.variable, [use.access for use in uses if use.access], nest):
            combiners = {use.combiner if isinstance(use, Store) else None for use in uses}
            is_reduction = len(combiners) == 1 and None not in combiners
            found.append(Dependence(loop.variable, array, is_reduction))
    return sorted(found, key=lambda dependence: dependence.is_reduction)


def separates(variable: str, accesses: list[Access], nest: Nest) -> bool:
    """Whether each value of a loop variable has elements of its own, whatever the others' are.

    It has if one axis is always indexed alike, by that variable or by one that it is a digit of.
    """
    return any(
        len(set(axis)) == 1 and len(axis[0].terms) == 1 and nest.expanded(axis[0])[variable]
        for axis in zip(*(access.indices for access in accesses), strict=True)
    )


def order_is_fixed_by(loop: For, nest: Nest) -> Dependence | None:
    found = carried_by(loop, nest) if loop.extent != 1 else []
    return next((item for item in found if not item.is_reduction), None)


def _touches(item: Let | Store, array: str) -> bool:
    return item.access is not None and item.access.array == array
