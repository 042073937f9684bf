"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from graphviz_opt.ir import Error

Chunk = bytes | memoryview


def write_whole(path: str | os.PathLike[str], data: bytes | str | Iterable[Chunk]) -> Path:
    """A failure or an interrupt leaves whatever was at the path as it was."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        if target.exists() and not target.is_file():
            raise Error(f"Cannot write {path}: it is not a regular file")
        data = data.encode() if isinstance(data, str) else data
        with partial.open("xb") as file:
            file.writelines([data] if isinstance(data, bytes | bytearray) else data)
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()
    return Path(path)
