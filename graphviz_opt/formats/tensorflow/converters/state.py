"""Inputs, constants, variables and random draws, and the ops that alias, copy or overwrite them.

A reference variable is its memory, so an Identity of it sees later writes. A resource variable is
reached through a handle, which is the same thing here, and reading it takes a Snapshot.
"""

import zlib
from collections.abc import Callable

from graphviz_opt import ops
from graphviz_opt.formats.importing import Unsupported, check_tensor_size, require
from graphviz_opt.ir import Error, Op, Spec, Value, constants
from graphviz_opt.ir.spec import FLOATS

from ..records import array_of, dtype_of, repeated_bytes, shape_of
from . import sizes
from .context import Context, Converter

# Up to this version of the format, a placeholder of unknown shape was written like a scalar.
_LAST_AMBIGUOUS_VERSION = 21
_MOST_REPEATED_BYTES = 2**31  # what a file could hold if they were written out
# The `shared_name` with which TensorFlow 2 marks a variable that is not shared.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def _declared_type(ctx: Context, scalar_means_unknown: bool = False) -> Spec:
    dtype = dtype_of(ctx.field("dtype", "type"))
    shape = shape_of(ctx.field("shape", "shape")) if "shape" in ctx.record.attrs else None
    if shape:
        itemsize = 1 if dtype is None else dtype.itemsize
        check_tensor_size(ctx.record.name, shape, itemsize)
    return Spec(None if scalar_means_unknown and not shape else shape, dtype)


def _placeholder(ctx: Context) -> Value:
    is_old = ctx.record.op == "Placeholder" and ctx.state.producer <= _LAST_AMBIGUOUS_VERSION
    return ctx.builder.input("Input", _declared_type(ctx, is_old))


def _placeholder_with_default(ctx: Context, default: Value) -> Value:
    """A default that has to be computed from other inputs cannot be overridden."""
    array = sizes.known(default)
    if array is None:
        return default
    return ctx.builder.input("Input", _declared_type(ctx), default=constants.freeze(array))


def _constant(ctx: Context) -> Value:
    tensor = ctx.field("value", "tensor")
    require(dtype_of(tensor.dtype) is not None)
    ctx.state.repeated_bytes += repeated_bytes(tensor)
    if ctx.state.repeated_bytes > _MOST_REPEATED_BYTES:
        raise Error(f"abbreviated constants exceed the limit of {_MOST_REPEATED_BYTES >> 30} GiB")
    return ctx.builder.constant(array_of(tensor, ctx.record.name))


def _random(op: Op, **parameters: float) -> Converter:
    def convert(ctx: Context, shape: Value) -> Value:
        require((dtype := ctx.dtype("dtype")) in FLOATS)
        seeds = ctx.attr("seed", 0), ctx.attr("seed2", 0)
        # One number that a float32 holds, which is what ONNX has for a seed.
        seed = float(zlib.crc32(repr(seeds).encode()) >> 8) if any(seeds) else None
        attrs = {"shape": sizes.flat(shape), "dtype": dtype, **parameters}
        return ops.draw(ctx.builder, op, seed=seed, **attrs)

    return convert


def _variable(ctx: Context) -> Value:
    """Nodes with the same `shared_name` are one variable."""
    name = ctx.attr("shared_name", "")
    key = ctx.attr("container", ""), ctx.record.name if name in ("", _ANONYMOUS) else name
    shared = ctx.state.shared_variables
    if key not in shared:
        attrs = {"spec": _declared_type(ctx), "unavailable": ctx.state.why_no_value}
        shared[key] = ctx.builder.emit(ops.Variable, (), attrs)[0].tensor.node
    return Value(ctx.builder, ctx.builder.node(shared[key]).outputs[0])


def _storage(ctx: Context, variable: Value) -> Value:
    if variable.tensor not in ctx.builder.mutable:
        raise Unsupported  # it comes from an op that is opaque itself, or from the caller
    return variable


def _assign(ctx: Context, variable: Value, value: Value) -> Value:
    """Our Assign broadcasts and keeps the variable's shape. TensorFlow's does neither."""
    target, new = _storage(ctx, variable).shape, value.shape
    is_validated = ctx.attr("validate_shape", ctx.record.op == "Assign")
    if Spec(target, None).contradicts(Spec(new, None)):
        if is_validated:
            raise Error(f"{variable.name} is {variable.spec}, so it cannot hold {value.spec}")
        raise Unsupported
    if target != new and variable.spec.is_static:  # fails at run time, rather than broadcast
        value = ops.Reshape(value, shape=variable.spec.sizes)
    return ops.Assign(variable, value)


def _update(combine: Callable[[Value, Value], Value]) -> Converter:
    return lambda ctx, variable, x: ops.Assign(_storage(ctx, variable), combine(variable, x))


def _descend(ctx: Context, variable: Value, rate: Value, gradient: Value) -> Value:
    return ops.Assign(_storage(ctx, variable), variable - gradient * rate)


_ALIASING: dict[str, Converter] = {
    "Variable": _variable,
    "VariableV2": _variable,
    "VarHandleOp": _variable,
    "Identity": lambda ctx, x: x,
    "RefIdentity": lambda ctx, x: x,
    "IdentityN": lambda ctx, first, *rest: [first, *rest],
    "StopGradient": lambda ctx, x: x,
    "PreventGradient": lambda ctx, x: x,
    "PlaceholderWithDefault": _placeholder_with_default,
    "Assign": _assign,
    "AssignVariableOp": _assign,
    "AssignAdd": _update(ops.Add),
    "AssignAddVariableOp": _update(ops.Add),
    "AssignSub": _update(ops.Sub),
    "AssignSubVariableOp": _update(ops.Sub),
    "ApplyGradientDescent": _descend,
    "ResourceApplyGradientDescent": _descend,
}
_FRESH: dict[str, Converter] = {
    "Placeholder": _placeholder,
    "PlaceholderV2": _placeholder,
    "Const": _constant,
    "HostConst": _constant,
    "Snapshot": lambda ctx, x: ops.Snapshot(x),
    "ReadVariableOp": lambda ctx, handle: ops.Snapshot(_storage(ctx, handle)),
    "RandomUniform": _random(ops.RandomUniform, low=0.0, high=1.0),
    "RandomStandardNormal": _random(ops.RandomNormal, mean=0.0, scale=1.0),
    "NoOp": lambda ctx: ctx.builder.emit(ops.NoOp, (), {}),
}
TABLE = _ALIASING | _FRESH
SHARE_MEMORY = frozenset(_ALIASING)
# An input of strings, say, is still an input. Its dtype is unknown, and its readers are opaque.
TAKE_ANY_TYPE = frozenset({"Placeholder", "PlaceholderV2"})
