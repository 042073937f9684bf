"""Which float tensors are never negative, whatever the inputs. NaN counts as either."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from graphviz_opt.ir import Node, Tensor, constants

_MOST_ELEMENTS_READ = 2**14
_CLEAR_OF_ZERO = 1e-3  # a mere epsilon is no larger than the errors that it meets


class Sign(IntEnum):
    UNKNOWN = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


_ALWAYS = {
    **dict.fromkeys(("Abs", "Square", "Sqrt", "Relu", "Relu6", "Hypot"), Sign.NOT_NEGATIVE),
    **dict.fromkeys(("Exp", "Exp2", "Sigmoid", "Softmax", "Softplus", "Cosh"), Sign.POSITIVE),
}
_LIKE_THE_FIRST = {
    "Abs", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Cast", "Pow", "Sum", "Mean", "Prod", "Max",
    "Min", "Gather", "MaxPool", "AvgPool",
}  # fmt: skip


def signs(nodes: Iterable[Node], is_written: Callable[[Tensor], object]) -> dict[Tensor, Sign]:
    """The nodes are in execution order. A tensor that is left out has an unknown sign."""
    known: dict[Tensor, Sign] = {}
    for node in nodes:
        if sign := _sign(node, [known.get(tensor, Sign.UNKNOWN) for tensor in node.operands]):
            known |= {tensor: sign for tensor in node.outputs if not is_written(tensor)}
    return known


def _sign(node: Node, operands: Sequence[Sign]) -> Sign:
    op = node.op
    if op == "Const":
        value = node.attrs["value"]
        least = constants.fill_of(value)
        if least is None:
            least = value.min() if 0 < value.size <= _MOST_ELEMENTS_READ else -1
        return Sign(int(least >= 0) + int(least >= _CLEAR_OF_ZERO))
    if op in ("Mul", "Div", "Minimum", "Concat"):
        is_square = op == "Mul" and node.inputs[0] == node.inputs[1]
        return max(min(operands), Sign(is_square))
    if op == "Add":
        return min(operands) and max(operands)
    if op == "Maximum":
        return max(operands)
    if op == "Where":
        return min(operands[1:])
    is_copy = node.op.moves_data and len(operands) == 1
    first = operands[0] if is_copy or op in _LIKE_THE_FIRST else Sign.UNKNOWN
    return max(first, _ALWAYS.get(op, Sign.UNKNOWN))
