"""Which code is the user's, and which names it mentions."""

import dis
import functools
import importlib.machinery
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from .location import EXAMPLES, PACKAGE, is_installed, is_standard

_COMPILED = tuple(importlib.machinery.EXTENSION_SUFFIXES)
# With any of these, code can reach an attribute or a global whose name it never spells.
_REACH_ANY_ATTRIBUTE = {
    "getattr", "setattr", "hasattr", "delattr", "vars", "dir", "__dict__", "__setattr__",
    "__getattribute__", "attrgetter", "methodcaller", "asdict", "astuple", "replace", "deepcopy",
    "dumps", "format", "eval", "exec",
}  # fmt: skip
_REACH_ANY_GLOBAL = {"globals", "eval", "exec"}


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether a module, given by its globals, is followed into.

    An installed package counts if it is written in Python over NumPy, as a model zoo is.
    """
    path, package = namespace.get("__file__"), str(namespace.get("__name__")).partition(".")[0]
    if not isinstance(path, str):
        return package not in sys.stdlib_module_names
    if path.startswith(PACKAGE):
        return path.startswith(EXAMPLES)
    return _is_plain_numpy(package) if is_installed(path) else not is_standard(path)


def is_users_class(kind: type) -> bool:
    is_mutable = not kind.__flags__ & (1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE
    module = sys.modules.get(kind.__module__)
    # A class that `exec` made claims to be from `builtins`, or from a module that is not loaded.
    return is_mutable and (
        module is None or kind.__module__ == "builtins" or is_users(vars(module))
    )


@functools.cache
def _is_plain_numpy(package: str) -> bool:
    modules = [
        getattr(module, "__dict__", {})
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
    ]
    is_compiled = any(str(names.get("__file__")).endswith(_COMPILED) for names in modules)
    return not is_compiled and any(item is np for names in modules for item in names.values())


@dataclass
class Mentions:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)  # with `is`, which a stand-in would fail

    def update(self, other: "Mentions") -> None:
        for kind, names in vars(other).items():
            getattr(self, kind).update(names)

    @property
    def any_attribute(self) -> bool:
        by_name = not _REACH_ANY_ATTRIBUTE.isdisjoint(self.globals | self.attributes)
        return by_name or "copy" in self.globals

    @property
    def any_global(self) -> bool:
        return not _REACH_ANY_GLOBAL.isdisjoint(self.globals)

    def may_replace(self, name: str) -> bool:
        """Whether a class of this name needs a stand-in, and can have one."""
        return name in self.called and name not in self.compared


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """What a function names, with the functions and classes that it defines."""
    found = Mentions()
    previous, starting_at = "", {}
    for instruction in dis.get_instructions(code):
        kind, name, span = instruction.opname, instruction.argval, instruction.positions
        start = span and (span.lineno, span.col_offset)
        if kind.endswith(("_GLOBAL", "_GLOBALS")) or kind == "LOAD_NAME":
            found.globals.add(name)
            starting_at[start] = name
        elif kind.endswith(("_ATTR", "_METHOD")) or kind == "IMPORT_FROM":
            found.attributes.add(name)
            starting_at[start] = name
        elif kind == "IMPORT_NAME":
            found.imports.add(name)
        elif kind.startswith("CALL") and start in starting_at:
            found.called.add(starting_at[start])  # a call starts where its function does
        elif kind == "IS_OP":
            found.compared.add(previous)
        elif kind == "MATCH_CLASS":
            found.attributes.add("__dict__")
        previous = name if kind.startswith("LOAD") and type(name) is str else ""
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found.update(mentions(inner))
    return found
