"""Reads and writes .npz files."""

import io
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from graphviz_opt.formats.files import write_whole
from graphviz_opt.ir import Error
from graphviz_opt.ir.spec import Array

_HOW = "write one with numpy.savez(path, NAME=array)"


def read_arrays(path: str) -> dict[str, Array]:
    """The arrays by name. Pickled objects are refused, because loading them runs their code."""
    try:
        with open(path, "rb") as file:
            return _arrays_in(file if file.seekable() else io.BytesIO(file.read()))
    except Error as error:
        raise Error(f"Cannot read the inputs {path}: {error}") from None
    except FileNotFoundError:
        raise Error(f"Cannot read the inputs {path}: the file does not exist") from None
    except OSError as error:
        raise Error(f"Cannot read the inputs {path}: {error.strerror}") from None


def _arrays_in(file: IO[bytes]) -> dict[str, Array]:
    start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if not start:
        raise Error("the file is empty")
    if not start.startswith(b"PK"):
        is_npy = start == np.lib.format.MAGIC_PREFIX
        kind = "holds one array, without an input's name" if is_npy else "is not an .npz file"
        raise Error(f"it {kind}: {_HOW}")
    try:
        with zipfile.ZipFile(file) as archive:
            arrays = {
                name.removesuffix(".npy"): _array(archive, name) for name in archive.namelist()
            }
    except Error:
        raise
    except MemoryError:
        raise Error("it declares an array that does not fit in memory") from None
    except Exception as error:  # zipfile, zlib and NumPy's header parser each raise their own
        raise Error(f"it is truncated or damaged ({error})") from None
    if not arrays:
        raise Error(f"it holds no arrays: {_HOW}")
    return arrays


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    if not name.endswith(".npy"):
        raise Error(f"it is a zip archive, but {name!r} in it is not an array: {_HOW}")
    with archive.open(name) as member:
        try:
            array = np.lib.format.read_array(member, allow_pickle=False)
        except ValueError as error:
            if "Object arrays" not in str(error):
                raise
            raise Error(
                f"{name.removesuffix('.npy')!r} holds pickled Python objects, which are never"
                " loaded: save arrays of numbers"
            ) from None
        if member.read(1):  # only reading to the end verifies the checksum
            raise ValueError(f"{name} is longer than its header says")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """Like numpy.savez, which would take a tensor called "file" for its own parameter."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    write_whole(path, [contents.getbuffer()])
