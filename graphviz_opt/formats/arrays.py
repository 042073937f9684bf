"""Reads .npz and .npy files, and writes .npz files."""

import io
import os
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import Array

from .files import write_whole

_HOW = "write one with numpy.savez(path, NAME=array)"


def read_arrays(
    paths: Iterable[str | os.PathLike[str]], names: Collection[str] = ()
) -> dict[str, Array]:
    """The files' arrays. That of `x.npy` is called x if `names` has it, and otherwise arr_N."""
    arrays: dict[str, Array] = {}
    for position, path in enumerate(paths):
        stem = Path(path).stem
        found = _read(path, stem if stem in names else f"arr_{position}")
        if twice := sorted(found.keys() & arrays.keys()):
            raise Error(f"Cannot read the inputs {path}: an earlier file holds {twice[0]!r} too")
        arrays |= found
    return arrays


def _read(path: str | os.PathLike[str], name: str) -> dict[str, Array]:
    try:
        with open(path, "rb") as file:
            return _arrays_in(file if file.seekable() else io.BytesIO(file.read()), name)
    except Error as error:
        cause = str(error)
    except FileNotFoundError:
        cause = "the file does not exist"
    except MemoryError:
        cause = "it declares an array that does not fit in memory"
    except Exception as error:  # zipfile, zlib and NumPy's header parser each raise their own
        cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
    raise Error(f"Cannot read the inputs {path}: {cause}")


def _arrays_in(file: IO[bytes], name: str) -> dict[str, Array]:
    start = file.read(len(np.lib.format.MAGIC_PREFIX))
    file.seek(0)
    if not start:
        raise Error("the file is empty")
    if start == np.lib.format.MAGIC_PREFIX:
        return {name: _array(file)}
    if not start.startswith(b"PK"):
        raise Error(f"it is not an .npz or .npy file: {_HOW}")
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for entry in archive.namelist():
            if not entry.endswith(".npy"):
                raise Error(f"it is a zip archive, but {entry!r} in it is not an array: {_HOW}")
            with archive.open(entry) as member:
                arrays[entry.removesuffix(".npy")] = _array(member)
    if not arrays:
        raise Error(f"it holds no arrays: {_HOW}")
    return arrays


def _array(file: IO[bytes]) -> Array:
    """Loading pickled objects would run their code, so an empty array stands in for them."""
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "Object arrays" not in str(error):
            raise
        return np.empty(0, object)
    if file.read(1):  # only reading to the end verifies an archive's checksum
        raise ValueError("an array is longer than its header says")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """Like numpy.savez, which would take a tensor called "file" for its own parameter."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    write_whole(path, [contents.getbuffer()])
