"""The op protocol: everything that the project knows about one kind of node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from .errors import Error
from .scalar import Arithmetic, Expr
from .spec import Spec

if TYPE_CHECKING:
    from .builder import Value
    from .graph import Node


def _writes_nothing(node: Node) -> Sequence[int]:
    return ()


@dataclass(frozen=True, eq=False, repr=False)
class Op(str):
    """A kind of node. Calling it on values adds a node: `ops.Sum(x, axes=(0,))`.

    An op is also its own name, so it compares, sorts, prints and is saved as that string.

    Each function below also receives the node's attributes as keywords. An attribute that is only
    known at run time reaches `infer` as what is known of it: a tuple that may hold symbols and
    None, or just None.
    """

    name: str  # as a plain string
    # (*specs) -> a Spec, or a sequence of them
    infer: Callable[..., Spec | Sequence[Spec]]
    # (xp, *arrays) -> an array, or a list of them; xp is NumPy or CuPy
    evaluate: Callable[..., Any] | None = None
    # (*values) -> the same result from simpler ops, which an op with no `evaluate` is run as
    expand: Callable[..., Value | Sequence[Value]] | None = None
    # The VJP: (upstream gradient, output, *values) -> a gradient or None for each operand,
    # or NotImplemented for a form of the op that is differentiated as it expands
    gradient: Callable[..., Sequence[Value | None]] | None = None
    # (*expressions) -> one element of the result, for generated kernels
    scalar: Callable[..., Expr] | None = None
    # (*operands) -> the result, from other elementwise ops: see `ops.define.elementwise`
    formula: Callable[..., Any] | None = None
    # (input shapes, output shape) -> arithmetic operations; by default one for each element
    flops: Callable[..., int] | None = None
    # (node) -> the positions of the inputs that it overwrites
    writes: Callable[[Node], Sequence[int]] = _writes_nothing
    ufunc: str | None = None  # the NumPy ufunc that `evaluate` amounts to

    # Traits, which are all that passes, executors and formats need to know of most ops.
    is_source: bool = False  # its value is there before the graph runs
    elementwise: bool = False  # broadcasts its operands, and maps each element on its own
    epilogue: bool = False  # a product or a convolution can apply it to its own result
    reduces: bool = False  # combines the elements along `axes` into one
    rowwise: bool = False  # expands to elementwise ops, and reductions along `axis` if it has one
    normalizes: bool = False  # scales each channel by its statistics
    scans: bool = False  # goes along an axis in order, as a sort or a running sum does
    contracts: bool = False  # sums products, as a matrix product does
    spatial: bool = False  # works on (batch, channels, *positions)
    needs_sizes: bool = False  # `expand` works only on static shapes
    is_library: bool = False  # calls a function whose loops are not ours
    # Where a last-bit change in an operand can become a whole one: a step, or a domain's edge.
    jumps: Literal["at zero", "to integers", "anywhere"] | None = None
    aliases: bool = False  # outputs may share the first input's memory
    moves_data: bool = False  # each output element is a copy of an input element
    shape_only: bool = False  # reads its first input's shape, never its elements
    pure: bool = True  # may be folded, and merged with an equal node
    regions: tuple[str, ...] = ()  # the attributes that are closed graphs: see `Node.regions`
    inlines: bool = False  # is just its one region, run once. Rules leave that region as it is
    repeats: bool = False  # its region's results become that region's inputs

    registry: ClassVar[dict[str, Op]] = {}
    built_in: ClassVar[frozenset[str]] = frozenset()  # set once `ops` has defined them all

    def __new__(cls, name: str, *args: Any, **fields: Any) -> Self:
        return super().__new__(cls, name)

    def __post_init__(self) -> None:
        """Rules and formats find ops by name, so only a user's own op may be defined again."""
        import_module("graphviz_opt.ops")  # the built-in ops take their names first
        if self.name in Op.built_in:
            raise Error(f"{self.name!r} is the name of a built-in op: give yours another")
        Op.registry[self.name] = self

    @property
    def is_view(self) -> bool:
        return self.aliases and self.pure

    @property
    def combines_elements(self) -> bool:
        """Whether an element of the result is computed from many elements of an operand."""
        along_axes = self.reduces or self.rowwise or self.normalizes or self.scans
        return along_axes or self.contracts or self.spatial

    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        """Adds a node. In a formula it computes with whatever stands for the operands."""
        last: Any = next((x for x in reversed(operands) if isinstance(x, Arithmetic)), None)
        if last is not None and not hasattr(last, "builder"):
            result: Value = last._apply(self, *operands, **attrs)
            return result
        return self.many(*operands, **attrs)[0]

    def many(self, *operands: Any, **attrs: Any) -> tuple[Value, ...]:
        """Add a node and return all of its outputs. A number takes the last operand's dtype."""
        values = [item for item in (*attrs.values(), *operands) if hasattr(item, "builder")]
        if not values:
            raise Error(
                f"{self.name} needs a tensor among its operands. For a constant, write the number"
                " or the array itself. In a traced function, use frontend.tracer.record"
            )
        last: Value = values[-1]
        return last.builder.emit(self, map(last.lift, operands), attrs)

    def __eq__(self, other: object) -> bool:
        """An op that is defined again is another op, which no cache may take for the first."""
        return self is other if isinstance(other, Op) else self.name == other

    def __ne__(self, other: object) -> bool:
        return self is not other if isinstance(other, Op) else self.name != other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or a pickle, is the op of that name."""
        return _named, (self.name,)


def _named(name: str) -> Op | str:
    return Op.registry.get(name, name)
