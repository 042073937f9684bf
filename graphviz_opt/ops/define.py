"""What the definitions of ops have in common."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from graphviz_opt.ir import Error, Op, Spec, Value, dims
from graphviz_opt.ir.scalar import Expr, apply
from graphviz_opt.ir.spec import DTYPES, FLOATS, INTEGERS, DType

NUMBERS = FLOATS | INTEGERS
# The ops that give the same bits with their operands swapped.
COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal", "NotEqual"})


def common_dtype(*specs: Spec, accepts: Collection[DType] = DTYPES) -> DType | None:
    """The dtype that all the operands have. Casts are explicit, so a mixture is an error."""
    found = list(dict.fromkeys(spec.dtype for spec in specs if spec.dtype is not None))
    if len(found) > 1:
        raise Error(f"the operands' dtypes differ: {' and '.join(map(str, found))}")
    if found and found[0] not in accepts:
        raise Error(f"it is not defined for {found[0]}")
    return found[0] if found else None


def same_type(x: Spec, *others: Spec, **attrs: Any) -> Spec:
    return Spec(x.shape, x.dtype)


def no_gradient(g: Value, out: Value, *operands: Value, **attrs: Any) -> Sequence[None]:
    """For a result that is constant almost everywhere."""
    return [None] * len(operands)


def primitive(name: str) -> Callable[..., Expr]:
    return lambda *operands: apply(name, *operands)


def elementwise(
    name: str,
    evaluate: str | Callable[..., Any],
    accepts: Collection[DType] = FLOATS,
    *,
    scalar: Callable[..., Expr] | None = None,
    gradient: Callable[..., Sequence[Value | None]] | None = None,
    returns: DType | None = None,
    **traits: Any,
) -> Op:
    """An op that broadcasts its operands and maps each element on its own.

    `evaluate` may be the name of a ufunc. Gradients have the output's shape: undoing the broadcast
    is left to the caller. Without `scalar` the op is never fused and runs in NumPy or CuPy.
    """

    def infer(*specs: Spec, **attrs: Any) -> Spec:
        dtype = common_dtype(*specs, accepts=accepts)
        shape = dims.broadcast(*(spec.shape for spec in specs))
        return Spec(shape, dtype if returns is None else returns)

    def call_ufunc(xp: Any, *arrays: Any) -> Any:
        return getattr(xp, str(evaluate))(*arrays)

    # Tracing finds the op of a ufunc by this, so a second op must not claim the same one.
    is_claimed = any(op.ufunc == evaluate and op != name for op in Op.registry.values())
    return Op(
        name,
        infer,
        call_ufunc if isinstance(evaluate, str) else evaluate,
        gradient=gradient,
        scalar=scalar,
        ufunc=evaluate if isinstance(evaluate, str) and not is_claimed else None,
        elementwise=True,
        **traits,
    )
