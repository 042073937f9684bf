"""What is explored, timed or checked: an optimization, and inputs to run it on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from graphviz_opt.ir import Graph
from graphviz_opt.ir.spec import Array
from graphviz_opt.passes import optimize
from graphviz_opt.rewrite import Result
from graphviz_opt.rewrite.levels import LEVELS

from .inputs import complete_inputs


@dataclass(frozen=True, eq=False)
class Subject:
    result: Result
    given: Mapping[str, Any] = field(default_factory=dict)  # arrays, by input name
    sizes: Mapping[str, int] = field(default_factory=dict)  # of symbolic dimensions

    @cached_property
    def _completed(self) -> tuple[dict[str, Array], list[str]]:
        return complete_inputs(self.result.original, self.given, self.sizes)

    def inputs(self) -> dict[str, Array]:
        """New copies, which a run may write to. An Error if an input cannot be generated."""
        return {name: array.copy(order="K") for name, array in self._completed[0].items()}

    @property
    def notes(self) -> list[str]:
        """Sentences that say which inputs and sizes were made up."""
        return self._completed[1]

    @cached_property
    def _graphs(self) -> dict[int, Graph]:
        return {0: self.result.original, len(self.result.steps): self.result.graph}

    def graph_at(self, count: int) -> Graph:
        """The same object each time it is asked for, so that what was compiled for it is found."""
        if count not in self._graphs:
            self._graphs[count] = self.result.graph_at(count)
        return self._graphs[count]

    def reoptimized(
        self,
        level: str | None = None,
        passes: Iterable[str] | None = None,
        allow: Iterable[str] | None = None,
    ) -> Subject:
        """The same graph and inputs under other options. Those left out stay as they were."""
        old = self.result
        names = [run.name for run in old.passes] if passes is None else list(passes)
        extra = old.permissions - LEVELS[old.level] if allow is None else allow
        rules = [rule for rule in old.user_rules if rule.pass_name in names]
        result = optimize(old.original, level or old.level, names, extra, rules)
        return replace(self, result=replace(result, user_rules=old.user_rules))
