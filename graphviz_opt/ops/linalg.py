"""Matrix products, and Einsum."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from graphviz_opt.ir import Error, Op, Spec, Value, dims
from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.ir.spec import Array, accumulator_dtype

from .define import NUMBERS, common_dtype
from .indexing import Concat, Gather
from .nn import Gelu, LeakyRelu, Relu, Relu6, Sigmoid, Silu, Tanh
from .shape import ExpandDims, Reshape, Squeeze, shape_of

DEFAULT_LEAK = 0.2
# The op behind each activation's name, with the attributes that the name implies.
ACTIVATIONS: dict[str, tuple[Op | None, dict[str, Any]]] = {
    "linear": (None, {}),
    "relu": (Relu, {}),
    "relu6": (Relu6, {}),
    "leaky_relu": (LeakyRelu, {}),
    "sigmoid": (Sigmoid, {}),
    "silu": (Silu, {}),
    "tanh": (Tanh, {}),
    "gelu": (Gelu, {"approximate": False}),
    "gelu_tanh": (Gelu, {"approximate": True}),
}


def activate(x: Value, activation: str = "linear", alpha: float = DEFAULT_LEAK) -> Value:
    op, attrs = ACTIVATIONS[activation]
    if op is LeakyRelu:
        return LeakyRelu(x, alpha=alpha)
    return x if op is None else op(x, **attrs)


def _swapped(shape: Any, transpose: bool) -> Any:
    return (*shape[:-2], shape[-1], shape[-2]) if transpose and len(shape) > 1 else shape


def _infer_matmul(a: Spec, b: Spec, transpose_a: bool = False, transpose_b: bool = False) -> Spec:
    dtype = common_dtype(a, b, accepts=NUMBERS)
    if a.shape is None or b.shape is None:
        return Spec(None, dtype)
    left, right = _swapped(a.shape, transpose_a), _swapped(b.shape, transpose_b)
    if not left or not right or dims.differ(left[-1], right[-2:][0]):
        raise Error(f"cannot multiply matrices of shapes {dims.show(left)} and {dims.show(right)}")
    batch = dims.broadcast(left[:-2], right[:-2]) or ()
    return Spec((*batch, *left[-2:-1], *right[1:][-1:]), dtype)


def _matmul(
    xp: Any, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False
) -> Array:
    a = a.swapaxes(-1, -2) if transpose_a and a.ndim > 1 else a
    b = b.swapaxes(-1, -2) if transpose_b and b.ndim > 1 else b
    if a.ndim > 2 and b.ndim == 2 and a.size:  # one large product is faster than a batch of them
        return _matmul(xp, a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[-1])
    working = accumulator_dtype(a.dtype)
    if working != a.dtype and xp.__name__ == "numpy":  # BLAS has no float16
        return xp.matmul(a.astype(working), b.astype(working)).astype(a.dtype)
    return xp.matmul(a, b)


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return MatMul(a, b, **{name: True for name, flag in flags.items() if flag})


def _matmul_gradient(
    g: Value, out: Value, a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False
) -> Any:
    """Both gradients, with the product's batch axes still to be summed away."""
    a_is_vector, b_is_vector = a.spec.rank == 1, b.spec.rank == 1
    if b_is_vector:
        b, g, transpose_b = ExpandDims(b, axes=(-1,)), ExpandDims(g, axes=(-1,)), False
    if a_is_vector:
        a, g, transpose_a = ExpandDims(a, axes=(0,)), ExpandDims(g, axes=(-2,)), False
    da = matmul(b, g, transpose_b, True) if transpose_a else matmul(g, b, False, not transpose_b)
    if b.spec.rank == 2 and a.spec.rank != 2 and not transpose_a:
        a, g = _as_rows(a), _as_rows(g)  # lets the product itself sum over the batch
    db = matmul(g, a, True, transpose_a) if transpose_b else matmul(a, g, not transpose_a, False)
    return (
        Squeeze(da, axes=(-2,)) if a_is_vector else da,
        Squeeze(db, axes=(-1,)) if b_is_vector else db,
    )


def _as_rows(x: Value) -> Value:
    assert x.shape is not None
    if isinstance(x.shape[-1], int):
        rows = dims.product(x.shape[:-1])
        return Reshape(x, shape=(rows if isinstance(rows, int) else -1, x.shape[-1]))
    sizes = shape_of(x)
    last = sizes.lift([-1])
    return Reshape(x, shape=Concat(last, Gather(sizes, last, axis=0), axis=0))


def _flops(inputs: Sequence[Sequence[int]], output: Sequence[int], **attrs: Any) -> int:
    depth: int = _swapped(inputs[0], attrs.get("transpose_a", False))[-1]
    return 2 * depth * math.prod(output)


MatMul: Op = Op(
    "MatMul", _infer_matmul, _matmul, gradient=_matmul_gradient, flops=_flops, contracts=True
)


def enlarges(bias: dims.Shape, product: dims.Shape) -> bool:
    """Whether adding the bias is sure to give something larger than the product."""
    pairs = zip(reversed(bias), reversed(product), strict=False)
    return len(bias) > len(product) or any(a != 1 and dims.differ(a, b) for a, b in pairs)


def _infer_fused_matmul(
    a: Spec, b: Spec, *bias: Spec, activation: str = "linear", alpha: float = 0, **flags: bool
) -> Spec:
    if activation not in ACTIVATIONS:
        raise unknown_name("activation", activation, ACTIVATIONS)
    product = _infer_matmul(a, b, **flags)
    common_dtype(product, *bias)
    for shape in (spec.shape for spec in bias):
        if shape is not None and product.shape is not None and enlarges(shape, product.shape):
            raise Error(
                f"a bias of shape {dims.show(shape)} does not broadcast to the product's"
                f" shape {dims.show(product.shape)}"
            )
    return product


def _expand_fused_matmul(
    a: Value,
    b: Value,
    *bias: Value,
    activation: str = "linear",
    alpha: float = DEFAULT_LEAK,
    **flags: bool,
) -> Value:
    product = matmul(a, b, **flags)
    return activate(product + bias[0] if bias else product, activation, alpha)


# activation(a @ b + bias), where the bias is optional and broadcasts to the product.
FusedMatMul = Op(
    "FusedMatMul", _infer_fused_matmul, expand=_expand_fused_matmul, flops=_flops, contracts=True
)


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
