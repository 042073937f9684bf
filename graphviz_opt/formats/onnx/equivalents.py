"""The ops that mean the same in ONNX as here, for both reading and writing."""

from graphviz_opt import ops
from graphviz_opt.ir import Op

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN"
    " Less Log Log1p Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh"
    " Where"
)
_RENAMED = {"GreaterOrEqual": "GreaterEqual", "LessOrEqual": "LessEqual"}

ELEMENTWISE: dict[str, Op] = {
    theirs: getattr(ops, ours)
    for theirs, ours in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items()
}
# ONNX has these for bool, and with "Bitwise" in front for integers.
LOGICAL: dict[str, Op] = {name: getattr(ops, name) for name in ("And", "Or", "Xor", "Not")}
REDUCTIONS: dict[str, Op] = {
    f"Reduce{name}": getattr(ops, name) for name in ("Sum", "Mean", "Prod", "Max", "Min")
}
