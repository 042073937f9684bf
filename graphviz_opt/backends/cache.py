"""A dict that forgets its oldest entries, so that ever-changing shapes cannot fill the memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")


class BoundedCache(dict[Any, Item]):
    """Reading is a plain dict look-up, because it is on the path of every call."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def keep(self, key: Any, item: Item) -> Item:
        self[key] = item
        for oldest in list(self)[: -self.most]:
            self.pop(oldest, None)
        return item

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Empty for a while, so that making the items can be timed. Then the old ones are back."""
        earlier = dict(self)
        self.clear()
        try:
            yield
        finally:
            newest = list((earlier | self).items())[-self.most :]
            self.clear()
            self.update(newest)
