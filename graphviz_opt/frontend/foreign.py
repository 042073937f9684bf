"""Stand-ins for what tracing does not look into: logs, files and other libraries' objects."""

import copy
import hashlib
import io
import logging
import operator
import pickle
import types
from collections.abc import Callable
from typing import Any

from graphviz_opt.ir import Origin

from .dispatch import Args, Kwargs, ListProxy, Member, Proxy, leaves, lowered, mapped
from .location import untraceable, user_origin
from .namespaces import postpone
from .recording import Recording, current_recording
from .standins import outside
from .tracer import Tracer

_OUTPUT = {"debug", "info", "warning", "error", "critical", "log", "write", "writelines", "flush"}
_APPENDING = (Member("append"), Member("extend"), operator.iadd)


class Log(ListProxy):
    """A list that has not been read. What is appended to it needs no guard, however long it is."""

    def __init__(
        self, real: Any, recording: Recording, variable: str, path: str, on_read: Callable[[], None]
    ) -> None:
        self._recording, self._variable, self._path = recording, variable, path
        self._on_read: Callable[[], None] | None = on_read
        self._appended: list[Any] = []

    def _lower(self) -> Any:
        if self._on_read and current_recording.get() is self._recording:
            on_read, self._on_read = self._on_read, None
            on_read()
            self._real.extend(self._appended)
            self._appended = []
        return self._real

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        is_unread = self._on_read and current_recording.get() is self._recording
        if is_unread and args[0] is self and function in _APPENDING:
            self._appended += args[1:] if function == Member("append") else list(args[1])
            return self if function is operator.iadd else None
        is_last = function is operator.getitem and type(args[1]) is int and args[1] < 0
        if is_unread and is_last and args[0] is self:
            return self._from_the_end(args[1])
        # Only the list is unwrapped: what is put into it stays as it was given.
        adds_itself = function in (Member("append"), Member("insert"), operator.setitem)
        operands = [
            x._lower() if isinstance(x, Log) and (x is self or not adds_itself) else x for x in args
        ]
        result = function(*operands, **kwargs)
        return self if result is self._real else result

    def _from_the_end(self, index: int) -> Any:
        if -index <= len(self._appended):
            return self._appended[index]
        index += len(self._appended)
        item, variable = (
            self._real[index],
            self._recording.script.read(f"{self._variable}[{index}]"),
        )
        return self._recording.state.see(item, variable, f"{self._path}[{index}]")


class Sink(Proxy):
    """A logger or an open file. What is written to it is written on every call."""

    def __init__(self, real: Any, recording: Recording, path: str) -> None:
        self._recording, self._path = recording, path

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if current_recording.get() is self._recording and function not in (bool, repr):
            if isinstance(function, Member) and function.name in _OUTPUT:
                return postpone(self._recording, function, args, kwargs)
            if isinstance(self._real, io.IOBase):
                raise untraceable(
                    f"{self._path} is a file, which a traced function can only write to. Read it"
                    " outside the function."
                )
        return function(*outside(args), **outside(kwargs))


def is_sink(item: Any) -> bool:
    return isinstance(item, io.IOBase | logging.Logger | logging.LoggerAdapter)


class Foreign(Proxy):
    """Another library's object, such as a DataFrame or a masked array.

    The function works on a copy, which it must not change, and a guard compares the contents.
    """

    def __init__(self, real: Any, recording: Recording, variable: str, path: str) -> None:
        self._recording, self._variable, self._path = recording, variable, path
        self._use: tuple[Any, bytes, Origin] | None = None

    def _lower(self) -> Any:
        if current_recording.get() is not self._recording:
            return self._real
        if self._use is None:
            try:
                own, digest = copy.deepcopy(self._real), fingerprint(self._real)
                self._use = own, fingerprint(own), user_origin()
            except Exception:
                raise self._refusal("whose state cannot be followed", None) from None
            script = self._recording.script
            script.guard(
                f"{script.call(fingerprint, [self._variable])} == {script.constant(digest)}"
            )
        return self._use[0]

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if current_recording.get() is not self._recording:
            return function(*outside(args), **outside(kwargs))
        given = lowered((args, kwargs))
        if not all(part.may_fix for part in leaves(given) if isinstance(part, Tracer)):
            raise self._refusal("which cannot work on traced values", None)
        args, kwargs = mapped(lambda x: x.known() if isinstance(x, Tracer) else x, given)
        return function(*args, **kwargs)

    def _check_unchanged(self) -> None:
        if self._use is not None and fingerprint(self._use[0]) != self._use[1]:
            raise self._refusal(
                "which the function changes in a way that cannot be repeated", self._use[2]
            )

    def _refusal(self, reason: str, origin: Origin | None) -> Exception:
        return untraceable(
            f"{self._path} is a {type(self._real).__name__}, {reason}. Use it outside the"
            " function, and pass in plain arrays.",
            origin,
        )


class _Pickler(pickle.Pickler):
    def persistent_id(self, item: Any) -> int | None:
        return id(item) if isinstance(item, type | types.FunctionType | types.ModuleType) else None


def fingerprint(item: Any) -> bytes:
    _Pickler(written := io.BytesIO()).dump(item)
    return hashlib.sha256(written.getbuffer()).digest()
