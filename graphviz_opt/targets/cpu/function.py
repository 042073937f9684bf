"""Writes the text of one LLVM function, a line at a time."""

from __future__ import annotations

import ast
import functools
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from graphviz_opt.ir.sizes import Size
from graphviz_opt.ir.spec import DType, is_bfloat16

from .native.builtin import ARRAY_DATA

Index = str | int  # a register's name, or a number that is known already
# Variables, as [type, value] pairs. Code in a loop or a branch finds the current value there and
# leaves the next one, and gets phi nodes for it.
Carried = Sequence[list[str]]
_USUAL_TRIPS = 128  # of a loop whose bounds are only known at run time
_ARITHMETIC: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}


@functools.cache
def register_type(dtype: DType) -> str:
    """float16 is held as a float that is rounded after each operation, and bfloat16 as bits."""
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@functools.cache
def memory_type(dtype: DType) -> str:
    return {"float16": "half", "bool": "i8"}.get(dtype.name) or register_type(dtype)


def number(value: Any, dtype: DType) -> str:
    if is_bfloat16(dtype):
        return str(int.from_bytes(dtype.type(value).tobytes(), sys.byteorder))
    if dtype.kind == "f":
        rounded = float(dtype.type(value))
        return f"0x{struct.unpack('<Q', struct.pack('<d', rounded))[0]:016X}"
    return str(bool(value)).lower() if dtype.kind == "b" else str(int(value))


class Function:
    """`void kernel(ptr arguments, ptr arrays, i64 begin, i64 end, ptr scratch)`

    It computes the units of work from `begin` up to `end`. Each argument is a pair of integers: a
    position in `arrays`, which holds NumPy arrays, and a byte offset from that array's data. With a
    position of -1 the offset is an address. The values of `symbols` come after the pairs.
    `scratch` belongs to the calling thread.
    """

    def __init__(self, pointers: int) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self.scratch_bytes = 0
        self.units = 1
        self.symbols: list[str] = []  # whose values follow the pointers among the arguments
        self._sizes: dict[str, str] = {}
        self._pointers, self._prologue = pointers, list[str]()
        self._count = 0
        self._computed: dict[str, str] = {}  # in this block, since the last store

    def name(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")
        self._computed.clear()

    def let(self, instruction: str) -> str:
        """Local value numbering: an unrolled loop repeats many loads, and LLVM is slow to read."""
        if instruction not in self._computed:
            self._computed[instruction] = f"%{self.name()}"
            self.lines.append(f"  {self._computed[instruction]} = {instruction}")
        return self._computed[instruction]

    def comment(self, text: str) -> None:
        self.lines.append(f"  ; {text}")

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

    def advance(self, pointer: str, element: str, count: Index) -> str:
        if count == 0:
            return pointer
        return self.let(f"getelementptr {element}, ptr {pointer}, i64 {self.index(count)}")

    def index(self, size: Index) -> Index:
        """A symbolic size is worked out once, at the start of the function."""
        return (
            self._size(ast.parse(size.text, mode="eval").body) if isinstance(size, Size) else size
        )

    def _size(self, formula: Any) -> Index:
        def let(instruction: str) -> str:
            if instruction not in self._sizes:
                self._sizes[instruction] = f"%{self.name('size')}"
                self._prologue.append(f"  {self._sizes[instruction]} = {instruction}")
            return self._sizes[instruction]

        if isinstance(formula, ast.Name):
            self.symbols += [formula.id] * (formula.id not in self.symbols)
            word = 2 * self._pointers + self.symbols.index(formula.id)
            return let(f"load i64, ptr {let(f'getelementptr i64, ptr %arguments, i64 {word}')}")
        if not isinstance(formula, ast.BinOp):
            return int(ast.literal_eval(formula))
        a, b = self._size(formula.left), self._size(formula.right)
        if not isinstance(formula.op, ast.FloorDiv):
            return let(f"{_ARITHMETIC[type(formula.op)]} i64 {a}, {b}")
        below = let(f"ashr i64 {let(f'srem i64 {a}, {b}')}, 63")  # sdiv rounds towards zero
        return let(f"add i64 {let(f'sdiv i64 {a}, {b}')}, {below}")

    def dot(self, indices: Sequence[Index], strides: Sequence[int], start: int = 0) -> Index:
        pairs = list(zip(indices, strides, strict=True))
        total = self.index(start + sum(n * stride for n, stride in pairs if isinstance(n, int)))
        for index, stride in pairs:
            if isinstance(index, str):
                term = index if stride == 1 else self.let(f"mul i64 {index}, {self.index(stride)}")
                total = term if total == 0 else self.let(f"add i64 {total}, {term}")
        return total

    def unravel(self, flat: str, sizes: Sequence[int]) -> list[Index]:
        indices: list[Index] = []
        for axis in reversed(range(len(sizes))):
            if sizes[axis] == 1 or all(size == 1 for size in sizes[:axis]):
                indices.append(0 if sizes[axis] == 1 else flat)
            else:
                indices.append(self.let(f"urem i64 {flat}, {self.index(sizes[axis])}"))
                flat = self.let(f"udiv i64 {flat}, {self.index(sizes[axis])}")
        return indices[::-1]

    def extreme(self, which: str, a: Index, b: Index) -> Index:
        """The "min" or the "max"."""
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b) if which == "min" else max(a, b)
        return self.call("i64", f"llvm.s{which}.i64", ("i64", str(a)), ("i64", str(b)))

    @contextmanager
    def loop(self, start: Index, stop: Index, carried: Carried = ()) -> Iterator[str]:
        """A loop that runs at least once, and yields its counter."""
        body, after, before = self.name("loop"), self.name("done"), self.block
        self.do(f"br label %{body}")
        self.start(body)
        counter, header = f"%{self.name('i')}", len(self.lines)
        entering = [(f"%{self.name()}", pair[1]) for pair in carried]
        for pair, (name, _) in zip(carried, entering, strict=True):
            pair[1] = name
        yield counter
        following = self.let(f"add nsw i64 {counter}, 1")
        goes_on = self.let(f"icmp slt i64 {following}, {stop}")
        # LLVM takes the deepest loop for the hottest, and would give its values the registers.
        trips = min(stop - start, 2**16) if type(start) is type(stop) is int else _USUAL_TRIPS
        weights = f', !prof !{{!"branch_weights", i32 {trips - 1}, i32 1}}' * (trips > 1)
        self.do(f"br i1 {goes_on}, label %{body}, label %{after}{weights}")
        pairs = zip([(counter, start), *entering], [["i64", following], *carried], strict=True)
        self.lines[header:header] = [
            f"  {name} = phi {kind} [{first}, %{before}], [{last}, %{self.block}]"
            for (name, first), (kind, last) in pairs
        ]
        self.start(after)

    @contextmanager
    def when_less(self, a: Index, b: Index, carried: Carried = ()) -> Iterator[None]:
        """Code that runs only if a < b."""
        then, after, before = self.name("then"), self.name("endif"), self.block
        self.do(f"br i1 {self.let(f'icmp slt i64 {a}, {b}')}, label %{then}, label %{after}")
        self.start(then)
        entering = [value for _, value in carried]
        yield
        self.do(f"br label %{after}")
        inside = self.block
        self.start(after)
        for pair, old in zip(carried, entering, strict=True):
            pair[1] = self.let(f"phi {pair[0]} [{old}, %{before}], [{pair[1]}, %{inside}]")

    def definition(self, name: str) -> str:
        signature = "ptr %arguments, ptr %arrays, i64 %begin, i64 %end, ptr %scratch"
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        head = f"define void @{name}({signature}) {attributes} {{"
        return "\n".join([head, "entry:", *self._prologue, *self.lines, "  ret void", "}"])


def module_text(functions: Mapping[str, Function]) -> str:
    declarations = {line: None for item in functions.values() for line in item.declarations}
    definitions = [item.definition(name) for name, item in functions.items()]
    return "\n\n".join([*definitions, "\n".join(declarations)]).strip() + "\n"
