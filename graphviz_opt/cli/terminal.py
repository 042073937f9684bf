"""Results go to stdout, so that they can be piped. Progress and errors go to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

NOT_OK, BAD_INPUT, CLOSED_PIPE = 1, 2, 141


def say(message: str) -> None:
    print(printable(" ".join(message.split())), file=sys.stderr, flush=True)


def show(text: object) -> None:
    print("\n".join(map(printable, str(text).split("\n"))))


def show_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def show_glossary(entries: Iterable[tuple[str, str]]) -> None:
    meanings = dict(entries)
    width = max(map(len, meanings), default=0)
    for name, meaning in meanings.items():
        print(f"{printable(name):{width}}  {printable(meaning)}")


def printable(line: str) -> str:
    """A name in a model may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
