"""TensorFlow's ops in terms of ours: a table for each family."""

from collections.abc import Sequence
from functools import cache
from inspect import signature

from graphviz_opt.ir import Error, Value

from . import elementwise, layers, reductions, shapes, slicing, state
from .call import Call, Context, Converter, Unsupported

__all__ = ["CONVERTERS", "SHARE_MEMORY", "Call", "Context", "Unsupported", "convert"]

CONVERTERS: dict[str, Converter] = {
    **elementwise.TABLE,
    **layers.TABLE,
    **reductions.TABLE,
    **shapes.TABLE,
    **slicing.TABLE,
    **state.TABLE,
}
# The ops whose result is their input's memory in TensorFlow too.
SHARE_MEMORY = state.SHARE_MEMORY | {"Reshape", "ExpandDims", "Squeeze"}


def convert(call: Call, inputs: Sequence[Value]) -> Sequence[Value]:
    op = call.record.op
    if op not in CONVERTERS or not (call.has_supported_types or op in state.TAKE_ANY_TYPE):
        raise Unsupported
    if not _takes(op, len(inputs)):
        raise Error(f"the op does not take {len(inputs)} inputs")
    results = CONVERTERS[op](call, *inputs)
    return [results] if isinstance(results, Value) else results


@cache
def _takes(op: str, count: int) -> bool:
    try:
        signature(CONVERTERS[op]).bind(*range(1 + count))
    except TypeError:
        return False
    return True
