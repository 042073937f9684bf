"""Turns a typed expression such as `tanh(x @ w) / 4` into a function, and arrays to call it on."""

import ast
import linecache
from collections.abc import Callable
from typing import Any

import numpy as np

from graphviz_opt.ir import Error
from graphviz_opt.ir.errors import unknown_name

_SHAPE = (512, 512)  # square, so that any variable can be multiplied by any other
_FILE = "<expression>"
_OTHER_FUNCTIONS = "sum mean max min prod var std where clip transpose zeros_like ones_like"
_FUNCTIONS: dict[str, Any] = {
    **{name: item for name, item in vars(np).items() if isinstance(item, np.ufunc)},
    **{name: getattr(np, name) for name in _OTHER_FUNCTIONS.split()},
}
_ATTRIBUTES = {*_FUNCTIONS, "T", "reshape", "pi"}
_SYNTAX = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Attribute),
    *(ast.Name, ast.Constant, ast.Tuple, ast.Subscript, ast.Slice, ast.Load),
    *(ast.operator, ast.unaryop, ast.cmpop),
)


def function_of(text: str) -> tuple[Callable[..., Any], list[Any]]:
    """Every name that is not a NumPy function is a float32 matrix of random numbers."""
    text = text.strip()
    try:
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError) as error:
        raise Error(f"{text!r} is not an expression: {error.args[0]}") from None
    known = {**_FUNCTIONS, "np": np, "pi": np.pi}
    for node in ast.walk(tree):
        if not isinstance(node, _SYNTAX):
            raise Error(
                f"Use numbers, names, operators and NumPy's functions, not {type(node).__name__}"
            )
        if isinstance(node, ast.Attribute) and node.attr not in _ATTRIBUTES:
            raise unknown_name("function", node.attr, sorted(_ATTRIBUTES))
        if (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Name)
            and node.func.id not in known
        ):
            raise unknown_name("function", node.func.id, sorted(_FUNCTIONS))
    names = sorted({n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - set(known))
    if not names:
        raise Error("The expression needs a variable, such as x")
    source = f"def expression({', '.join(names)}): return {ast.unparse(tree)}"
    linecache.cache[_FILE] = (len(source), None, [source], _FILE)  # for the nodes' origins
    exec(compile(source, _FILE, "exec"), known)
    generator = np.random.default_rng(0)
    return known["expression"], [generator.standard_normal(_SHAPE, np.float32) for _ in names]
