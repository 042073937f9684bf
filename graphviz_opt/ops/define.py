"""What the definitions of ops have in common."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphviz_opt.ir import Error, Op, Spec, Value, dims
from graphviz_opt.ir.scalar import Arithmetic, Expr, NoScalarForm, apply, literal
from graphviz_opt.ir.spec import DTYPES, FLOATS, INTEGERS, DType, compute_dtype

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


def widened(formula: Callable[..., Any]) -> Callable[..., Any]:
    """The formula, or scalar form, worked out in the compute dtype and rounded once."""

    @wraps(formula)
    def computed(*operands: Any, **attrs: Any) -> Any:
        dtype = operands[0].dtype
        if (working := compute_dtype(dtype)) == dtype:
            return formula(*operands, **attrs)
        return formula(*(operand.cast(working) for operand in operands), **attrs).cast(dtype)

    return computed


def primitive(name: str) -> Callable[..., Expr]:
    return lambda *operands: apply(name, *operands)


def elementwise(
    name: str,
    evaluate: str | Callable[..., Any] | None = None,
    accepts: Collection[DType] = FLOATS,
    *,
    formula: Callable[..., Any] | None = None,
    scalar: Callable[..., Expr] | None = None,
    gradient: Callable[..., Sequence[Value | None]] | None = None,
    returns: DType | None = None,
    **traits: Any,
) -> Op:
    """An op that broadcasts its operands and maps each element on its own.

    A `formula` of operators, `.cast` and other elementwise ops is a whole definition: it is run on
    arrays, generated as scalar code, and expanded to be differentiated or saved. `evaluate`, which
    may be the name of a ufunc, `scalar` and `gradient` each take its place for their part.

    Gradients have the output's shape: undoing the broadcast is left to the caller. With no scalar
    form the op is never fused, and runs in NumPy or CuPy.
    """

    def infer(*specs: Spec, **attrs: Any) -> Spec:
        dtype = common_dtype(*specs, accepts=accepts)
        shape = dims.broadcast(*(spec.shape for spec in specs))
        return Spec(shape, dtype if returns is None else returns)

    def call_ufunc(xp: Any, *arrays: Any) -> Any:
        return getattr(xp, str(evaluate))(*arrays)

    expand = None
    if formula is not None:
        on_arrays, on_scalars, expand = _readings(name, formula, infer)
        evaluate, scalar = evaluate or on_arrays, scalar or on_scalars
    if evaluate is None:
        raise Error(f"The op {name} needs a formula, or a function that evaluates it")
    # Tracing finds the op of a ufunc by this, so a second op must not claim the same one.
    is_claimed = any(op.ufunc == evaluate and op != name for op in Op.registry.values())
    return Op(
        name,
        infer,
        call_ufunc if isinstance(evaluate, str) else evaluate,
        expand=expand,
        gradient=gradient,
        scalar=scalar,
        formula=formula,
        ufunc=evaluate if isinstance(evaluate, str) and not is_claimed else None,
        elementwise=True,
        **traits,
    )


@dataclass(frozen=True, eq=False)
class _Operand(Arithmetic):
    """What a formula computes with: an array of `xp`, or with no `xp` a scalar expression."""

    item: Any
    xp: Any = None

    @property
    def dtype(self) -> Any:
        return self.item.dtype

    def cast(self, dtype: DTypeLike) -> "_Operand":
        return self if self.dtype == dtype else self._apply("Cast", self, dtype=np.dtype(dtype))

    def _apply(self, op: str, *operands: Any, **attrs: Any) -> "_Operand":
        known = op if isinstance(op, Op) else Op.registry[op]
        if not known.elementwise or known.evaluate is None:
            raise Error(f"A formula is made of elementwise ops, and {op} is not one")
        dtype = [x.dtype for x in operands if isinstance(x, _Operand)][-1]
        items = [x.item if isinstance(x, _Operand) else self._number(x, dtype) for x in operands]
        if self.xp is not None:
            return _Operand(known.evaluate(self.xp, *items, **attrs), self.xp)
        if known.scalar is None:
            raise NoScalarForm
        return _Operand(known.scalar(*items, **attrs))

    def _number(self, value: Any, dtype: DType) -> Any:
        return literal(value, dtype) if self.xp is None else dtype.type(value)


def _readings(name: str, formula: Callable[..., Any], infer: Callable[..., Spec]) -> Any:
    """A formula as an op's `evaluate`, `scalar` and `expand`."""

    def run(xp: Any, items: Sequence[Any], attrs: Any) -> Any:
        result = formula(*(_Operand(item, xp) for item in items), **attrs)
        if not isinstance(result, _Operand):
            raise Error(f"The formula of {name} gives {result!r}, not a function of its operands")
        return result.item

    def require(given: Spec, operands: Iterable[Spec]) -> None:
        if given.contradicts(wanted := infer(*operands)):
            raise Error(f"The formula of {name} gives {given}, where the op gives {wanted}")

    def evaluate(xp: Any, *arrays: Any, **attrs: Any) -> Any:
        result = run(xp, arrays, attrs)
        if name not in Op.built_in:
            require(Spec.of(result), map(Spec.of, arrays))
        return result.copy() if any(result is array for array in arrays) else result

    def scalar(*operands: Expr, **attrs: Any) -> Any:
        result = run(None, operands, attrs)
        require(Spec((), result.dtype), (Spec((), item.dtype) for item in operands))
        return result

    def expand(*operands: Value, **attrs: Any) -> Any:
        result = formula(*operands, **attrs)
        require(result.spec, (operand.spec for operand in operands))
        return Op.registry["Snapshot"](result) if result in operands else result

    return evaluate, scalar, expand
