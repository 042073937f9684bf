"""Sums of products in Einstein's notation."""

import re
from collections import Counter

from graphviz_opt.ir import Error, Op, Spec, dims

from .define import NUMBERS, common_dtype

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def _infer_einsum(*operands: Spec, equation: str) -> Spec:
    dtype = common_dtype(*operands, accepts=NUMBERS)
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands) or not all(re.fullmatch(_TERM, t) for t in (*terms, result)):
        raise Error(f"{equation!r} is not an equation for {len(operands)} operands")
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    sizes: dict[str, list[dims.Shape]] = {".": [()]}  # "." stands for the ellipsis
    for term, spec in zip(terms, operands, strict=True):
        if spec.shape is None:
            return Spec(None, dtype)
        spare = len(spec.shape) - len(term.replace("...", ""))
        if spare < 0 or (spare and "..." not in term):
            raise Error(f"{term!r} does not name the axes of {spec}")
        rest = spec.shape
        for letter in term.replace("...", "."):
            width = spare if letter == "." else 1
            sizes.setdefault(letter, []).append(rest[:width])
            rest = rest[width:]
    joined = {letter: dims.broadcast(*shapes) or () for letter, shapes in sizes.items()}
    if not set(result) <= joined.keys():
        raise Error(f"the result of {equation!r} names an axis that no operand has")
    return Spec([size for letter in result.replace("...", ".") for size in joined[letter]], dtype)


# The copy is for equations that NumPy answers with a view, such as a transposition.
Einsum = Op(
    "Einsum",
    _infer_einsum,
    lambda xp, *operands, equation: xp.array(
        xp.einsum(equation.replace(" ", ""), *operands, optimize=True), operands[0].dtype, order="C"
    ),
    contracts=True,
)
