"""Notices what a traced function does to the dicts and lists that it was given."""

from typing import Any

from graphviz_opt.ir.tree import Update, containers

Contents = dict[Any, Any]


def _contents(container: Any) -> Contents:
    return dict(container if isinstance(container, dict) else enumerate(container))


class Watch:
    """Made before the function runs, and asked afterwards."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._before = [
            (path, item, _contents(item)) for path, item in containers(arguments) if path
        ]

    def changes(self) -> tuple[tuple[Update, ...], dict[str, Any]]:
        """The updates, and their new values in order, each under a name such as `params.w`."""
        updates = []
        values: dict[str, Any] = {}
        for path, container, before in self._before:
            after = _contents(container)
            new = tuple(key for key in after if key not in before or after[key] is not before[key])
            if new or list(after) != list(before):
                updates.append(Update(path, tuple(after), new))
                values |= {".".join(map(str, (*path, key))): after[key] for key in new}
        return tuple(updates), values
