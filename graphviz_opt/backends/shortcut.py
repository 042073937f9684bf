"""The short way through a call whose arguments are typed like those of an earlier one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import backend
from .backend import Runner


class Shortcut(NamedTuple):
    """`finish(run(*arguments))` is the call's result whenever `applies(*arguments)`."""

    applies: Callable[..., bool]
    run: Runner
    finish: Callable[[Sequence[Any]], Any]

    def guarded(self, examples: Sequence[Any], mode: str, device: str) -> "Shortcut":
        """The guard is native code only where LLVM is in use anyway."""
        if mode == "fused" and device != "cuda" and not any(map(backend.is_on_gpu, examples)):
            return self._replace(applies=backend.generator("cpu").guard_for(examples))
        kinds, expected = list(map(type, examples)), _signatures(examples)
        return self._replace(
            applies=lambda *given: (
                list(map(type, given)) == kinds and _signatures(given) == expected
            )
        )


def never(*arguments: Any) -> bool:
    return False


NO_SHORTCUT = Shortcut(never, list, list)


def can_guard(arguments: Sequence[Any]) -> bool:
    return all(type(item) in (np.ndarray, float) or backend.is_on_gpu(item) for item in arguments)


def _signatures(items: Sequence[Any]) -> list[Any]:
    return [(item.shape, item.strides, item.dtype) for item in items if type(item) is not float]
