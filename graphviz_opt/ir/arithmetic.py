"""Python's operators, for the classes that stand for a computation."""

from typing import Any, Self


class Arithmetic:
    """Maps each operator to an op's name. Comparisons build nodes; `==` is left alone."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `array * value` defer to us

    def _apply(self, op: str, *operands: Any) -> Self:
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return self._apply("Add", self, other)

    def __radd__(self, other: Any) -> Self:
        return self._apply("Add", other, self)

    def __sub__(self, other: Any) -> Self:
        return self._apply("Sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._apply("Sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self._apply("Mul", self, other)

    def __rmul__(self, other: Any) -> Self:
        return self._apply("Mul", other, self)

    def __truediv__(self, other: Any) -> Self:
        return self._apply("Div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._apply("Div", other, self)

    def __and__(self, other: Any) -> Self:
        return self._apply("And", self, other)

    def __or__(self, other: Any) -> Self:
        return self._apply("Or", self, other)

    def __xor__(self, other: Any) -> Self:
        return self._apply("Xor", self, other)

    def __lshift__(self, other: Any) -> Self:
        return self._apply("ShiftLeft", self, other)

    def __rshift__(self, other: Any) -> Self:
        return self._apply("ShiftRight", self, other)

    def __lt__(self, other: Any) -> Self:
        return self._apply("Less", self, other)

    def __le__(self, other: Any) -> Self:
        return self._apply("LessEqual", self, other)

    def __gt__(self, other: Any) -> Self:
        return self._apply("Greater", self, other)

    def __ge__(self, other: Any) -> Self:
        return self._apply("GreaterEqual", self, other)

    def __neg__(self) -> Self:
        return self._apply("Neg", self)

    def __invert__(self) -> Self:
        return self._apply("Not", self)

    def __abs__(self) -> Self:
        return self._apply("Abs", self)
