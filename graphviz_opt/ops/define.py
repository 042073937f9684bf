"""What the definitions of ops have in common."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphviz_opt.ir import Builder, Error, Op, Spec, Value, dims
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
        result = Spec(shape, dtype if returns is None else returns)
        if formula is not None and name not in Op.built_in:
            _check(formula, specs, result, attrs)
        return result

    def call_ufunc(xp: Any, *arrays: Any) -> Any:
        return getattr(xp, str(evaluate))(*arrays)

    if formula is not None:
        evaluate = evaluate or partial(_evaluate, formula)
        scalar = scalar or partial(_evaluate, formula, None)
    if evaluate is None:
        raise Error(f"The op {name} needs a formula, or a function that evaluates it")
    # Tracing finds the op of a ufunc by this, so a second op must not claim the same one.
    is_claimed = any(op.ufunc == evaluate and op != name for op in Op.registry.values())
    return Op(
        name,
        infer,
        call_ufunc if isinstance(evaluate, str) else evaluate,
        expand=None if formula is None else partial(_expand, formula),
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

    def __bool__(self) -> bool:
        raise Error("a formula cannot branch, or call max or min: use ops.Where or ops.Maximum")

    def __eq__(self, other: object) -> bool:
        raise Error("in a formula, write ops.Equal or ops.NotEqual in place of == or !=")

    def cast(self, dtype: DTypeLike) -> "_Operand":
        return self if self.dtype == dtype else self._apply("Cast", self, dtype=np.dtype(dtype))

    def _apply(self, op: str, *operands: Any, **attrs: Any) -> "_Operand":
        known: Any = op if isinstance(op, Op) else Op.registry[op]
        dtype = [x.dtype for x in operands if isinstance(x, _Operand)][-1]
        number = partial(literal, dtype=dtype) if self.xp is None else dtype.type
        items = [x.item if isinstance(x, _Operand) else number(x) for x in operands]
        if self.xp is not None:
            return _Operand(known.evaluate(self.xp, *items, **attrs), self.xp)
        if known.scalar is None:
            raise NoScalarForm
        return _Operand(known.scalar(*items, **attrs))


def _evaluate(formula: Callable[..., Any], xp: Any, *items: Any, **attrs: Any) -> Any:
    result = formula(*(_Operand(item, xp) for item in items), **attrs).item
    return result.copy() if xp and any(result is item for item in items) else result


def _expand(formula: Callable[..., Any], *operands: Value, **attrs: Any) -> Any:
    result = formula(*operands, **attrs)
    return Op.registry["Snapshot"](result) if result in operands else result


def _check(formula: Callable[..., Any], specs: Sequence[Spec], wanted: Spec, attrs: Any) -> None:
    """Building a formula's nodes checks their types, which its other readings rely on."""
    builder = Builder()
    try:
        result = formula(*(builder.input("operand", spec) for spec in specs), **attrs)
    except TypeError as error:
        raise Error(f"a formula has + - * / < > and ops such as ops.Pow ({error})") from None
    for node in builder.nodes.values():
        is_number = node.op == "Const" and node.outputs[0].spec.shape == ()
        if not (node.op.elementwise or node.op == "Input" or is_number):
            raise Error(f"a formula is made of numbers and elementwise ops, and it has a {node.op}")
    if not isinstance(result, Value) or result.spec.contradicts(wanted):
        found = (
            "a NumPy array" if isinstance(result, np.ndarray) else getattr(result, "spec", result)
        )
        raise Error(f"its formula gives {found}, and not {wanted}")
    if all(spec.dtype is not None for spec in specs):  # these operands refuse what values let pass
        with suppress(NoScalarForm):
            _evaluate(formula, None, *(Expr("Load", np.dtype(s.dtype)) for s in specs), **attrs)
