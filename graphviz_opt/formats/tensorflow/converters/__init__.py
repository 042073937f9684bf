"""TensorFlow's ops in terms of ours: a table for each family."""

from collections.abc import Sequence

from graphviz_opt.formats.importing import accepts, require
from graphviz_opt.ir import Error, Value

from . import elementwise, layers, shapes, state
from .context import Context, Converter

CONVERTERS: dict[str, Converter] = elementwise.TABLE | layers.TABLE | shapes.TABLE | state.TABLE
# The ops whose result is their input's memory in TensorFlow too.
SHARE_MEMORY = state.SHARE_MEMORY | {"Reshape", "ExpandDims", "Squeeze"}


def convert(ctx: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    op = ctx.record.op
    require(op in CONVERTERS and (ctx.has_supported_types or op in state.TAKE_ANY_TYPE))
    if not accepts(CONVERTERS[op], len(inputs)):
        raise Error(f"the op does not take {len(inputs)} inputs")
    results = CONVERTERS[op](ctx, *inputs)
    return [results] if isinstance(results, Value) else results
