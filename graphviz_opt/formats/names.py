"""Hands out names that nothing else has."""

from collections import Counter
from collections.abc import Iterable


class Names:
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
