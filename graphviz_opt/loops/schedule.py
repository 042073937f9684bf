"""A nest with the history of its transforms: what a target, or a student, chains calls on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.sizes import Size, typical

from . import transforms
from .dependence import Illegal, carried_by
from .nest import THREAD_AXES, Nest, Store
from .text import nest_text


class Step(NamedTuple):
    """One transform, and the loops after it."""

    rule: str
    reason: str
    loops: Any

    def __repr__(self) -> str:
        return f"{self.rule}: {self.reason}"


class Refusal(NamedTuple):
    """A transform that was considered, and why it was not made."""

    rule: str
    reason: str

    def __repr__(self) -> str:
        return f"Refused {self.rule}: {self.reason}"


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """Each transform returns a new schedule, and takes `because=`, which ends its sentence."""

    nest: Nest
    previous: Self | None = None
    rule: str = "plain"
    reason: str = "The loops as the graph gives them"
    refusals: tuple[Refusal, ...] = ()
    title: str = "plain loops"  # the rule, and what it was applied to

    @property
    def steps(self) -> list[Step]:
        if self.previous is None:
            return []
        return [*self.previous.steps, Step(self.rule, self.reason, self)]

    @property
    def plain(self) -> Self:
        """The loops before any transform."""
        return self if self.previous is None else self.previous.plain

    def __repr__(self) -> str:
        return nest_text(self.nest)

    def _repr_markdown_(self) -> str:
        return f"```python\n{self!r}\n```"

    def split(self, variable: str, *sizes: int, because: str = "") -> Self:
        """`split("j", 16)` makes j0, and j1 of 16 iterations inside it. More sizes, more loops."""
        sizes = _counts(*sizes or [None])
        return self._then("split", because, transforms.split, variable, sizes)

    def reorder(self, *variables: str, because: str = "") -> Self:
        """Nest these loops in this order, outermost first. The others keep their places."""
        return self._then("reorder", because, transforms.reorder, variables)

    def vectorize(self, *variables: str, inside: str | None = None, because: str = "") -> Self:
        """Run these loops' iterations in the lanes of a vector."""
        return self._then("vectorize", because, transforms.mark, variables, "vector", inside)

    def unroll(self, *variables: str, inside: str | None = None, because: str = "") -> Self:
        """Print these loops' bodies once for each iteration, so that locals stay in registers."""
        return self._then("unroll", because, transforms.mark, variables, "unrolled", inside)

    def serialize(self, *variables: str, because: str = "") -> Self:
        """Make these plain loops again."""
        return self._then("serialize", because, transforms.mark, variables, "serial")

    def parallelize(self, *variables: str, because: str = "") -> Self:
        """Share the iterations of the outermost loops among threads."""
        return self._then("parallelize", because, transforms.mark, variables, "parallel")

    def bind(self, *variables: str, to: str, because: str = "") -> Self:
        """On a GPU, give each iteration to a "block", or to a thread along "thread.x", y or z."""
        if to not in ("block", *THREAD_AXES):
            raise unknown_name("axis", to, ("block", *THREAD_AXES))
        return self._then("bind", because, transforms.mark, variables, to)

    def split_reduction(self, variable: str, *, because: str = "") -> Self:
        """Give each iteration of a loop its own partial result."""
        return self._then("split_reduction", because, transforms.split_reduction, variable)

    def cache(self, array: str, at: str, shared: bool = False, because: str = "") -> Self:
        """Copy what each iteration of `at` reads of an array. `shared` is a GPU's shared memory."""
        return self._then("cache", because, transforms.cache, array, at, shared)

    def share(self, array: str, because: str = "") -> Self:
        """On a GPU, put a local in shared memory, so that it can pass between threads."""
        return self._then("share", because, transforms.share, array)

    def pack(self, array: str, width: int, because: str = "", interleave: int = 1) -> Self:
        """Lay out a constant matrix beforehand, in panels of `width` columns."""
        return self._then("pack", because, transforms.pack, array, *_counts(width, interleave))

    def hoist(self, *, because: str = "") -> Self:
        """Move each value out of the loops that it does not depend on."""
        return self._then("hoist", because, transforms.hoist)

    def keep(self, *ops: str, because: str = "") -> Self:
        """Store the results of these primitives, or of any, where a later loop repeats them."""
        return self._then("keep", because, transforms.keep, ops)

    def prefetch(self, variable: str, distance: int, level: int = 1, because: str = "") -> Self:
        """Fetch into the cache of this level what is needed `distance` iterations later."""
        distance, level = _counts(distance, level)
        return self._then("prefetch", because, transforms.prefetch, variable, distance, level)

    def attempt(self, rule: str, *arguments: Any, **options: Any) -> Self:
        """A transform by name. If it is illegal, that is recorded and nothing changes."""
        try:
            return getattr(self, rule)(*arguments, **options)  # type: ignore[no-any-return]
        except Illegal as error:
            return self.decline(rule, str(error))

    def decline(self, rule: str, reason: str) -> Self:
        return replace(self, refusals=(*self.refusals, Refusal(rule, reason)))

    def _then(
        self, rule: str, because: str, transform: Callable[..., transforms.Outcome], *arguments: Any
    ) -> Self:
        nest, sentence = transform(self.nest, *arguments)
        reason = f"{sentence}, since {because}" if because else sentence
        first = arguments[0] if arguments and rule != "keep" else ""
        title = f"{rule} {first if isinstance(first, str) else ', '.join(first)}".strip()
        return replace(self, nest=nest, previous=self, rule=rule, reason=reason, title=title)


class Rows:
    """What a target's schedule asks about a plain nest that is not a product."""

    def __init__(self, nest: Nest) -> None:
        chain = nest.outer_loops
        self.reduces = any(isinstance(item, Store) and item.combiner for item in nest.statements)
        outer = chain if self.reduces else chain[:-1]
        self.outer = [loop.variable for loop in outer]
        self.stages = [loop for loop in nest.loops if loop.variable not in self.outer]
        self.lengths: dict[str, int] = {loop.variable: loop.extent for loop in self.stages}
        self.is_fixed = not any(isinstance(n, Size) for n in self.lengths.values())
        self.reduced = {loop.variable for loop in self.stages if carried_by(loop, nest)}
        self.height = typical(outer[-1].extent) if outer else 1
        self.length = max(map(typical, self.lengths.values()), default=1)
        self.elements = typical(math.prod(loop.extent for loop in outer)) * self.length
        # The parameters that move along a row, each with its step there and between two rows.
        self.moving = {
            array: (at[loop.variable], at["i"])
            for loop in self.stages
            for access in loop.accesses
            if (array := nest.arrays[access.array]) in nest.parameters
            and (at := nest.address(access))[loop.variable]
        }
        steps = [
            (a.name, abs(typical(step)), abs(typical(down)))
            for a, (step, down) in self.moving.items()
        ]
        self.along = [name for name, step, down in steps if step == 1 and (down or not outer)]
        self.across = [name for name, step, down in steps if step > 1 and down == 1]


def _counts(*counts: Any) -> tuple[int, ...]:
    for count in counts:
        if not isinstance(count, int | np.integer) or not 1 <= count < 2**31:
            raise Illegal(f"A size must be a whole number from 1 to 2**31, not {count!r}")
    return tuple(map(int, counts))
