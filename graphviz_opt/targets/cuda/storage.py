"""Which thread holds which elements of an array, and where threads must wait for one another."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphviz_opt.loops.dependence import Illegal
from graphviz_opt.loops.nest import (
    THREAD_AXES,
    Access,
    Local,
    Nest,
    Path,
    Statement,
    Store,
    access_of,
    with_paths,
)

from .grid import Grid


class _Use(NamedTuple):
    """A load or a store. Its digits are numbered, so that loops of other names can match."""

    access: Access
    writes: bool
    pattern: tuple[object, ...]  # from the digits to the element
    threads: frozenset[tuple[int, str]]  # the digits that are bound to threads, and their axes


def _uses(array: str, body: Iterable[Statement], nest: Nest) -> list[_Use]:
    found = []
    for item, path in with_paths(body):
        if (access := access_of(item)) and access.array == array:
            place = {variable: n for n, variable in enumerate(nest.digits(access))}
            pattern = tuple(
                (at.constant, *((place[v], step, nest.extents[v]) for v, step in at.terms))
                for at in map(nest.expanded, access.indices)
            )
            bound = (x for x in path if x.kind in THREAD_AXES and x.variable in place)
            threads = frozenset((place[x.variable], x.kind) for x in bound)
            found.append(_Use(access, isinstance(item, Store), pattern, threads))
    return found


def _foreign(array: str) -> Illegal:
    return Illegal(f"A thread would need elements of {array} that another writes")


def register_digits(nest: Nest) -> dict[Access, list[str]]:
    """For each access to a local that is always indexed alike, the digits within one thread.

    An element that one thread writes can be in its registers, if no other thread uses it.
    """
    found = {}
    for array in (array for array in nest.arrays.values() if not array.is_shared):
        uses = _uses(array.name, nest.body, nest)
        is_uniform = len({use.pattern for use in uses}) == 1
        writers = {thread for use in uses if use.writes for thread in use.threads}
        if writers and not (is_uniform and all(writers <= use.threads for use in uses)):
            raise _foreign(array.name)
        for use in uses if is_uniform and array not in nest.parameters else ():
            digits = enumerate(nest.digits(use.access))
            found[use.access] = [v for n, v in digits if n not in dict(writers)]
    return found


def barriers(body: Sequence[Statement], path: Path, nest: Nest, grid: Grid) -> dict[int, str]:
    """The statements of a body that must wait, each for one of its shared locals.

    The tiles that cooperative loops fill are not among those: their copies have barriers.
    """
    copies = (loop.written for loop in nest.loops if loop.kind == "cooperative")
    shared = {item.array.name for item in body if isinstance(item, Local) and item.array.is_shared}
    axes, found = {axis for axis, count in grid.axes.items() if count > 1}, {}
    for array in sorted(shared.difference(*copies)):
        if any(loop.kind in ("parallel", *THREAD_AXES) for loop in path):
            raise Illegal(f"All threads of a block share {array}, so it goes outside their loops")
        earlier = None  # how the elements are dealt, while each is one thread's alone
        for position, item in enumerate(body):
            if not (uses := _uses(array, [item], nest)):
                continue
            ways = {(use.pattern, use.threads) for use in uses}
            is_dealt = len(ways) == 1 and axes <= {axis for _, axis in uses[0].threads}
            if len(uses) > 1 and any(use.writes for use in uses) and not is_dealt:
                raise _foreign(array)
            if ways != earlier:
                found[position] = array
            earlier = ways if is_dealt else None
    return found
