"""Lets a forked child compile. It inherits every lock, but not the threads that hold them."""

# Its hooks, and those of logging, must be registered before ours, and so run after them.
import concurrent.futures.thread  # noqa: F401
import os
import sys
import threading
from contextlib import ExitStack
from functools import cached_property

LOADING = threading.RLock()  # held while a back end is imported
_held = ExitStack()


def _wait_for_others() -> None:
    """A fork must not fall in the middle of an import, or of a call into LLVM."""
    LOADING.acquire()
    _held.callback(LOADING.release)
    if llvm := sys.modules.get("llvmlite.binding"):
        _held.enter_context(llvm.ffi.lib._lock)


def _let_go() -> None:
    _held.pop_all().close()


def _renew_property_locks() -> None:
    """Before Python 3.12, a cached property has one lock for all instances of its class."""
    modules = [item for name, item in sys.modules.items() if name.startswith("graphviz_opt.")]
    classes = {c for module in modules for c in vars(module).values() if isinstance(c, type)}
    for member in (item for owner in classes for item in vars(owner).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_others, after_in_parent=_let_go, after_in_child=_let_go)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
