"""The table of writers, and what they share.

A writer takes the draft, then a wire for each operand, then the attributes as keywords. One that
is only known at run time is a wire too. A composite op with no writer is written as it expands.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphviz_opt.ir import Error, dims

from ..draft import WRITERS, Draft, Wire

Writer = TypeVar("Writer", bound=Callable[..., Any])


class Expand(Exception):
    """Raised by a writer that would rather have its op written as its decomposition."""


def writes(*names: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(names, writer))
        return writer

    return register


def fixed(value: Any, what: str) -> Any:
    if isinstance(value, Wire):
        raise Error(f"its {what} is computed at run time, where ONNX needs a fixed one")
    return value


def rank_of(x: Wire) -> int:
    if x.spec.rank is None:
        raise Error("the number of axes of its operand is not known")
    return x.spec.rank


def axes_for(out: Draft, axes: Sequence[int], rank: int | None) -> list[int]:
    """Axes cannot count from the end before opset 11."""
    if out.opset >= 11 or min(axes, default=0) >= 0:
        return list(axes)
    if rank is None:
        out.need(11)
    return list(dims.axes_in(rank or 0, axes))


def axis_for(out: Draft, axis: Any, x: Wire) -> int:
    return axes_for(out, [fixed(axis, "axis")], x.spec.rank)[0]


def with_axes(
    out: Draft, op: str, x: Wire, axes: Any, since: int, rank: int | None, **attrs: Any
) -> Wire:
    """An op whose axes are an attribute before the opset `since`, and an input from then on."""
    if out.opset >= since or isinstance(axes, Wire):
        out.need(since)
        return out.add(op, x, out.ints(axes), **attrs)
    return out.add(op, x, axes=axes_for(out, axes, rank), **attrs)


def shape_of(x: Wire) -> Wire:
    return x.draft.ints(x.spec.sizes) if dims.all_ints(x.spec.shape) else x.draft.add("Shape", x)


def where(condition: Wire, if_true: Any, if_false: Any) -> Wire:
    return condition.draft.add("Where", condition, if_true, if_false)


def equal(x: Wire, y: Any) -> Wire:
    return x.draft.add("Equal", x, y)
