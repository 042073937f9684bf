"""How an example is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphviz_opt.ir.spec import Array


@dataclass(frozen=True)
class Example:
    """A NumPy function, and a function that makes new arguments for it."""

    function: Callable[..., Any]
    arguments: Callable[[], tuple[Any, ...]]

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or "").partition("\n")[0]


EXAMPLES: dict[str, Example] = {}


def example(arguments: Callable[[], tuple[Any, ...]]) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        EXAMPLES[function.__name__] = Example(function, arguments)
        return function

    return register


def normal(*shape: int, scale: float = 1, seed: int = 0) -> Array:
    return np.asarray(
        scale * np.random.default_rng([seed, *shape]).standard_normal(shape), "float32"
    )
