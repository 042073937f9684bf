"""Which function stands in for each of NumPy's while tracing."""

import re
from collections.abc import Callable
from typing import Any

from .location import untraceable
from .proxy import lowered

# What each NumPy function, and each of the few methods with no function, does to tracers.
HANDLERS: dict[Any, Callable[..., Any]] = {}


def handles(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(keys, handler))
        return handler

    return register


def dispatch(name: str, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return HANDLERS[key](*lowered(args), **lowered(kwargs))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = re.sub(r"^\S+\(\) ", "it ", str(error))
        raise untraceable(f"{name} cannot be traced with these arguments: {cause}") from error
