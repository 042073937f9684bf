"""The error that bad input causes, and help with wording it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class Error(Exception):
    """The base of every error that bad input causes."""


class InvalidNode(Error):
    """Operands or attributes that an op rejects. `cause` says why, without naming the node."""

    cause: str


def unknown_name(kind: str, name: object, choices: Iterable[str]) -> Error:
    """An error for a misspelt name, with the nearest match and the valid names."""
    names = list(choices)
    nearest = get_close_matches(str(name), names[:5000], n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return Error(f"Unknown {kind} {name!r}.{hint} Choose from: {listing(names, 20) or 'none'}.")


def listing(names: Iterable[object], most: int = 4) -> str:
    """Names as prose: 'a, b and c', or 'a, b and 7 more'."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def subject(names: Sequence[str]) -> str:
    """'a is', or 'a and b are'."""
    return f"{listing(names)} {'is' if len(names) == 1 else 'are'}"


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
