"""Results as plain data that strict JSON can hold."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from graphviz_opt.rewrite import Step

FORMAT_VERSION = 1
_MOST_ELEMENTS = 1024


def document(kind: str, **content: Any) -> dict[str, Any]:
    return {"format": kind, "format_version": FORMAT_VERSION, **plain(content)}


def plain(value: Any) -> Any:
    """NaN and the infinities become "nan", "inf" and "-inf". A large array is cut short."""
    if isinstance(value, Step):
        keys = ("index", "rule", "pass_name", "node", "reason")
        return {key: getattr(value, key) for key in keys}
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return {
            "dtype": value.dtype.name,
            "shape": list(value.shape),
            "values": plain(value.flat[:_MOST_ELEMENTS].tolist()),
            "complete": value.size <= _MOST_ELEMENTS,
        }
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
