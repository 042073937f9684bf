"""Writes the text of one LLVM function, a line at a time."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphviz_opt.ir.spec import DType

# Where CPython and NumPy keep what native code reads: an array's data pointer follows its header.
ARRAY_DATA = object.__basicsize__


def register_type(dtype: DType) -> str:
    """float16 is held as a float that is rounded after each operation."""
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    return {"float16": "half", "bool": "i8"}.get(dtype.name) or register_type(dtype)


def number(value: Any, dtype: DType) -> str:
    if dtype.kind == "f":
        rounded = float(dtype.type(value))
        return f"0x{struct.unpack('<Q', struct.pack('<d', rounded))[0]:016X}"
    return str(bool(value)).lower() if dtype.kind == "b" else str(int(value))


class Function:
    """`void kernel(ptr arguments, ptr arrays, i64 begin, i64 end, ptr scratch)`

    It computes the units of work from `begin` up to `end`. Each argument is a pair of integers: a
    position in `arrays`, which holds NumPy arrays, and a byte offset from that array's data. With a
    position of -1 the offset is an address. `scratch` belongs to the calling thread.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self.scratch_bytes = 0
        self._count = 0

    def name(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        result = f"%{self.name()}"
        self.lines.append(f"  {result} = {instruction}")
        return result

    def comment(self, text: str) -> None:
        self.do(f"; {text}")

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def call(self, returns: str, name: str, *arguments: tuple[str, str]) -> str:
        """Call an intrinsic with (type, value) arguments."""
        self.declarations[f"declare {returns} @{name}({', '.join(t for t, _ in arguments)})"] = None
        call = f"call {returns} @{name}({', '.join(f'{t} {value}' for t, value in arguments)})"
        if returns != "void":
            return self.let(call)
        self.do(call)
        return ""

    def argument(self, index: int) -> str:
        position, offset = (
            self.let(f"load i64, ptr {self.advance('%arguments', 'i64', 2 * index + part)}")
            for part in (0, 1)
        )
        is_address = self.let(f"icmp slt i64 {position}, 0")
        position = self.let(f"select i1 {is_address}, i64 0, i64 {position}")
        array = self.let(f"load ptr, ptr {self.advance('%arrays', 'ptr', position)}")
        data = self.let(f"load i64, ptr {self.advance(array, 'i8', ARRAY_DATA)}")
        base = self.let(f"select i1 {is_address}, i64 0, i64 {data}")
        return self.let(f"inttoptr i64 {self.let(f'add i64 {base}, {offset}')} to ptr")

    def advance(self, pointer: str, element: str, count: str | int) -> str:
        return (
            pointer
            if count == 0
            else self.let(f"getelementptr {element}, ptr {pointer}, i64 {count}")
        )

    def dot(
        self, indices: Sequence[str | int], strides: Sequence[int], start: str | int = 0
    ) -> str | int:
        total = start
        for index, stride in zip(indices, strides, strict=True):
            if stride and index != 0:
                term = index if stride == 1 else self.let(f"mul i64 {index}, {stride}")
                total = term if total == 0 else self.let(f"add i64 {total}, {term}")
        return total

    def unravel(self, flat: str, sizes: Sequence[int]) -> list[str | int]:
        indices: list[str | int] = []
        for axis in reversed(range(len(sizes))):
            if sizes[axis] == 1 or all(size == 1 for size in sizes[:axis]):
                indices.append(0 if sizes[axis] == 1 else flat)
            else:
                indices.append(self.let(f"urem i64 {flat}, {sizes[axis]}"))
                flat = self.let(f"udiv i64 {flat}, {sizes[axis]}")
        return indices[::-1]

    def least(self, a: str | int, b: str | int) -> str:
        return self.call("i64", "llvm.smin.i64", ("i64", str(a)), ("i64", str(b)))

    @contextmanager
    def loop(
        self, start: str | int, stop: str | int, step: int = 1, carried: Sequence[list[str]] = ()
    ) -> Iterator[str]:
        """A loop that runs at least once, and yields its counter.

        Each of `carried` is a [type, value] pair. The body finds the current value in it, and
        leaves the next one there.
        """
        body, after, before = self.name("loop"), self.name("done"), self.block
        self.do(f"br label %{body}")
        self.start(body)
        counter, header = f"%{self.name('i')}", len(self.lines)
        entering = [(f"%{self.name()}", pair[1]) for pair in carried]
        for pair, (name, _) in zip(carried, entering, strict=True):
            pair[1] = name
        yield counter
        following = self.let(f"add nsw i64 {counter}, {step}")
        self.do(
            f"br i1 {self.let(f'icmp slt i64 {following}, {stop}')}, label %{body}, label %{after}"
        )
        phis = [(counter, "i64", start, following)]
        phis += [
            (name, t, first, last)
            for (name, first), (t, last) in zip(entering, carried, strict=True)
        ]
        self.lines[header:header] = [
            f"  {name} = phi {kind} [{first}, %{before}], [{last}, %{self.block}]"
            for name, kind, first, last in phis
        ]
        self.start(after)

    @contextmanager
    def when(self, predicate: str, a: str | int, b: str | int) -> Iterator[None]:
        """Code that runs only if an integer comparison holds."""
        then, after = self.name("then"), self.name("endif")
        self.do(
            f"br i1 {self.let(f'icmp {predicate} i64 {a}, {b}')}, label %{then}, label %{after}"
        )
        self.start(then)
        yield
        self.do(f"br label %{after}")
        self.start(after)

    def definition(self, name: str) -> str:
        signature = "ptr %arguments, ptr %arrays, i64 %begin, i64 %end, ptr %scratch"
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        head = f"define void @{name}({signature}) {attributes} {{"
        return "\n".join([head, "entry:", *self.lines, "  ret void", "}"])
