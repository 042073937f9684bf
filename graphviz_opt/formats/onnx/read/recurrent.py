"""LSTM, GRU and RNN, which differ from our ops only in their names for things."""

from collections.abc import Sequence
from typing import Any

from graphviz_opt import ops
from graphviz_opt.formats.importing import require, static_rank
from graphviz_opt.ir import Value

from ..schemas import RECURRENT_ATTRIBUTES
from .table import Context, reads


@reads("LSTM", "GRU", "RNN")
def _recurrent(
    ctx: Context, x: Value, w: Value, r: Value, *others: Value | None, **theirs: Any
) -> Sequence[Value]:
    require(theirs.keys() <= RECURRENT_ATTRIBUTES.keys())
    attrs = {RECURRENT_ATTRIBUTES[key]: value for key, value in theirs.items() if value}
    if "size" not in attrs:
        require(static_rank(r) and isinstance(size := (r.shape or ())[-1], int))
        attrs["size"] = size
    if "activations" in attrs:
        attrs["activations"] = tuple(name.decode(errors="replace") for name in attrs["activations"])
    given = {name: item for name, item in zip(ops.RECURRENT_OPERANDS, others, strict=False) if item}
    attrs |= {"given": tuple(given)} if given else {}
    results = getattr(ops, ctx.node.op_type).many(x, w, r, *given.values(), **attrs)
    return results[: len(ctx.node.output)]  # type: ignore[no-any-return]
