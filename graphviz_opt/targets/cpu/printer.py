"""Prints a nest as an LLVM function. It makes no choices: the schedule has made them all.

Every value is a vector, with a lane for each iteration of the vector loops around it. A local whose
indices are known while printing lives in registers, and any other in the thread's scratch memory.
Where a split leaves a ragged edge, the loop is cut in two, so that only the edge is masked. Its
mask is a constant, unless the size is symbolic.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from graphviz_opt.ir.errors import byte_size
from graphviz_opt.ir.sizes import Size, ceil_div, typical
from graphviz_opt.ir.spec import INT32, INT64, DType
from graphviz_opt.loops.dependence import Illegal
from graphviz_opt.loops.nest import (
    Access,
    Affine,
    For,
    Let,
    Local,
    Nest,
    Operand,
    Path,
    Prefetch,
    Statement,
    Store,
    access_of,
    identity,
    row_major,
    with_paths,
)

from . import dot, vector
from .function import Carried, Function, Index, memory_type
from .mathlib import compute
from .native.threads import SCRATCH_BYTES
from .vector import Vector, lane_mask, primitive, where

CACHE_LINE = 64
MOST_LANES, MOST_COPIES, _MOST_LOCAL_BYTES = 256, 256, 2**30

Lanes = tuple[tuple[str, int], ...]  # the variable and the extent of each vector loop


class _Edge(NamedTuple):
    """A limit, as far as it is not yet decided: `position < extent`."""

    digits: frozenset[str]
    position: Affine
    extent: int


@dataclass(frozen=True)
class _Scope:
    """What is known at one point of the code."""

    edges: tuple[_Edge, ...]
    bound: frozenset[str] = frozenset()
    variables: Mapping[str, Index] = field(default_factory=dict)
    lanes: Lanes = ()
    pointers: Mapping[Access, str] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return math.prod(extent for _, extent in self.lanes)

    def known(self, index: Affine) -> int:
        """The part of an index that is a number already."""
        values = ((self.variables.get(variable), factor) for variable, factor in index.terms)
        return index.constant + sum(n * factor for n, factor in values if isinstance(n, int))

    def applying(self, but_for: frozenset[str] = frozenset()) -> list[_Edge]:
        """The limits whose digits all have loops here, and are not all in `but_for`."""
        return [e for e in self.edges if e.digits <= self.bound and not e.digits <= but_for]

    def in_use(self, lanes: Lanes, but_for: frozenset[str] = frozenset()) -> list[bool]:
        """For each lane, whether it is within the limits that are numbers."""
        used = [True] * math.prod(extent for _, extent in lanes)
        for edge in self.applying(but_for):
            if not isinstance(edge.extent, Size):
                room = edge.extent - self.known(edge.position)
                used = [
                    a and b < room for a, b in zip(used, _over(lanes, edge.position), strict=True)
                ]
        return used


class _Registers(NamedTuple):
    """A local as a vector for each value of its unrolled digits."""

    lanes: Lanes
    unrolled: list[str]
    own: frozenset[str]  # the variables that tell its elements apart
    slots: dict[tuple[int, ...], list[str]]


@functools.lru_cache(4096)
def _over(lanes: Lanes, index: Affine) -> Sequence[int]:
    """What the lanes add to an index."""
    offsets = [0]
    for variable, extent in lanes:
        step = index[variable]
        offsets = [offset + step * n for offset in offsets for n in range(extent)]
    return offsets


def _lane_number(lanes: Lanes) -> Affine:
    strides = row_major([extent for _, extent in lanes])
    return Affine(tuple(zip((variable for variable, _ in lanes), strides, strict=True)))


def _lanes_of(loops: Iterable[For]) -> Lanes:
    return tuple((x.variable, x.extent) for x in loops if x.kind == "vector" and x.extent != 1)


def require_printable(nest: Nest) -> None:
    """Raises `Illegal` for what a CPU cannot do."""
    chain = list(
        itertools.takewhile(lambda x: x.kind == "parallel" or x.extent == 1, nest.outer_loops)
    )
    for item, path in with_paths(nest.body):
        if isinstance(item, Local) and item.array.is_shared:
            raise Illegal("A CPU has no shared memory: cache without it")
        if not isinstance(item, For):
            continue
        if item.kind not in ("serial", "parallel", "vector", "unrolled"):
            raise Illegal(f"A CPU has no {item.kind} loops: parallelize or vectorize instead")
        if item.kind == "parallel" and item.extent != 1 and not any(item is x for x in chain):
            raise Illegal(
                f"Threads share only the outermost loops, and {item.variable} is not one of them:"
                " reorder it, or parallelize those around it first"
            )
        for kind, most, what in (
            ("vector", MOST_LANES, "lanes"),
            ("unrolled", MOST_COPIES, "copies"),
        ):
            if (count := math.prod(x.extent for x in (*path, item) if x.kind == kind)) > most:
                raise Illegal(f"That makes {count:,} {what}, and the most is {most}: split first")


def print_nest(nest: Nest) -> Function:
    require_printable(nest)
    printer = _Printer(nest)
    edges = tuple(_Edge(frozenset(at.variables), at, extent) for at, extent in nest.limits)
    printer.body(nest.body, _Scope(edges))
    return printer.function


class _Printer:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.function = nest, Function(len(nest.parameters))
        self.values: dict[str, Vector] = {}
        self.casts: dict[Operand, Operand] = {
            x.name: x.args[0] for x in nest.statements if isinstance(x, Let) and x.op == "Cast"
        }
        self.registers: dict[str, _Registers] = {}
        self.starts = {a.name: self.function.argument(n) for n, a in enumerate(nest.parameters)}
        self.addresses: dict[Access, Affine] = {}
        self.units = {x.variable: x.extent for x in nest.loops if x.kind == "parallel"}
        self.unit: dict[str, Index] = {}
        self.function.units = math.prod(self.units.values())
        uses: dict[str, list[tuple[Access, Path]]] = {name: [] for name in nest.arrays}
        for item, path in with_paths(nest.body):
            if access := access_of(item):
                uses[access.array].append((access, path))
                self.addresses[access] = self.addresses.get(access) or nest.address(access)
        for item, path in with_paths(nest.body):
            if isinstance(item, Local):
                self.place(item, path, uses[item.array.name])
        most = SCRATCH_BYTES if self.function.units != 1 else _MOST_LOCAL_BYTES
        if self.function.scratch_bytes > most:
            needed = byte_size(typical(self.function.scratch_bytes))
            raise Illegal(f"The locals would need {needed}, and a thread has {byte_size(most)}")

    def place(self, local: Local, path: Path, uses: Sequence[tuple[Access, Path]]) -> None:
        """Inside vector loops, each lane has a copy of its own."""
        array, copies = local.array, _lanes_of(path)
        digits = [v for v in self.nest.digits(uses[0][0]) if self.nest.extents[v] != 1]
        kinds = {(x.variable, x.kind) for _, at in uses for x in at if x.variable in digits}
        unrolled = [v for v in digits if (v, "unrolled") in kinds]
        lanes = tuple((v, self.nest.extents[v]) for v in digits if (v, "vector") in kinds)
        is_uniform = len({access for access, _ in uses}) == 1 and len(kinds) == len(digits)
        outer = frozenset(loop.variable for loop in path)
        if is_uniform and len(unrolled) + len(lanes) == len(digits) and outer.isdisjoint(digits):
            own = outer.union(self.nest.digits(uses[0][0]))
            self.registers[array.name] = _Registers(copies + lanes, unrolled, own, {})
            return
        count, function = math.prod(extent for _, extent in copies), self.function
        for access in {access for access, _ in uses}:
            self.addresses[access] = self.addresses[access] * count + _lane_number(copies)
        self.starts[array.name] = function.advance("%scratch", "i8", function.scratch_bytes)
        size = math.prod(array.shape) * count * array.dtype.itemsize
        function.scratch_bytes += ceil_div(size, 4 * CACHE_LINE) * 4 * CACHE_LINE

    def body(self, body: Sequence[Statement], scope: _Scope) -> None:
        for item in body:
            if isinstance(item, Let):
                self.values[item.name] = self.let(item, scope)
            elif isinstance(item, Store):
                self.store(item, scope)
            elif isinstance(item, For):
                self.loop(item, replace(scope, bound=scope.bound | {item.variable}))
            elif isinstance(item, Local):
                self.declare(item, scope)
            else:
                self.prefetch(item, scope)

    def loop(self, loop: For, scope: _Scope) -> None:
        if loop.kind == "vector" and loop.extent != 1:
            self.body(loop.body, replace(scope, lanes=(*scope.lanes, (loop.variable, loop.extent))))
        elif loop.is_static:
            for value in range(loop.extent):
                self.iteration(loop, scope, value)
        elif loop.kind == "parallel" and not self.unit:
            with self.function.loop("%begin", "%end") as unit:
                digits = self.function.unravel(unit, list(self.units.values()))
                self.unit = dict(zip(self.units, digits, strict=True))
                self.cut(loop, scope, 0, self.function.index(loop.extent), scope.edges)
        else:
            self.cut(loop, scope, 0, self.function.index(loop.extent), scope.edges)

    def cut(
        self,
        loop: For,
        scope: _Scope,
        start: Index,
        stop: Index,
        edges: Sequence[_Edge],
        once: bool = False,
    ) -> None:
        """Index-set splitting: a run of iterations for each amount of room that a limit leaves.

        A limit is decided at the last loop over its digits that is neither vector nor unrolled.
        """
        function, variable = self.function, loop.variable
        due = (
            e
            for e in edges
            if e.position[variable] and _is_static(loop.body, e.digits - scope.bound)
        )
        edge = next(due, None)
        if edge is None:
            self.run(loop, scope, start, stop, once)
            return
        factor, room = edge.position[variable], edge.extent - scope.known(edge.position)
        terms = [term for term in edge.position.terms if self.nest.extents[term[0]] != 1]
        outer = Affine(tuple(t for t in terms if isinstance(scope.variables.get(t[0]), str)))
        inner = Affine(tuple(t for t in terms if t[0] not in (*scope.variables, variable)))
        kept = tuple(other for other in scope.edges if other is not edge)
        others = [other for other in edges if other is not edge]
        for least, left, is_single in self.cases(edge, room, outer, variable, inner):
            values = [scope.variables[v] for v in outer.variables]
            end = function.dot(values, [-n for _, n in outer.terms], room - least + factor)
            end = (
                end // factor if isinstance(end, int) else function.let(f"sdiv i64 {end}, {factor}")
            )
            until, inside = function.extreme("min", stop, end), replace(scope, edges=(*kept, *left))
            self.cut(loop, inside, start, until, others, once or is_single)
            start = function.extreme("max", start, end)

    def cases(
        self, edge: _Edge, room: int, outer: Affine, variable: str, inner: Affine
    ) -> Iterator[tuple[int, list[_Edge], bool]]:
        """The least room of each run, what remains of the limit, and whether it is single."""
        factor, span = edge.position[variable], self.nest.span(inner)
        if isinstance(room, Size):
            yield span + 1, [], False
            yield from [(1, [edge], factor >= span)] if span else []
            return
        grain = math.gcd(*(n for _, n in inner.terms)) or 1
        whole, step = span // grain + 1, math.gcd(factor, *(n for _, n in outer.terms))
        passed = self.nest.span(outer + Affine.of(variable) * factor)
        rooms = range(max(room - passed, (room - 1) % step + 1), min(room, whole * grain) + 1, step)
        for grains in sorted(
            {min(ceil_div(n, grain), whole) for n in (*rooms, room)}, reverse=True
        ):
            left = [] if grains == whole else [_Edge(edge.digits, inner, grains * grain)]
            yield (grains - 1) * grain + 1, left, bool(left) and factor >= grain

    def run(self, loop: For, scope: _Scope, start: Index, stop: Index, once: bool) -> None:
        """The iterations from `start` up to `stop`, which are at most one if `once`."""
        function = self.function
        carried = self.carried(loop)
        count = stop - start if isinstance(start, int) and isinstance(stop, int) else None
        if count is not None and count <= 0:
            return
        with ExitStack() as stack:
            value = start
            if loop.kind == "parallel":
                unit = self.unit[loop.variable]
                if start != 0:
                    stack.enter_context(function.when_less(function.dot([start], [1], -1), unit))
                if stop != function.index(loop.extent):
                    stack.enter_context(function.when_less(unit, stop))
                value = start if count == 1 else unit
            elif count != 1:
                if count is None:
                    stack.enter_context(function.when_less(start, stop, carried))
                if not once:
                    value = stack.enter_context(function.loop(start, stop, carried))
            self.iteration(loop, scope, value)

    def carried(self, loop: For) -> Carried:
        changed = (self.registers.get(name) for name in sorted(loop.written - loop.locals))
        return [slot for local in changed if local for slot in local.slots.values()]

    def iteration(self, loop: For, scope: _Scope, value: Index) -> None:
        pointers = dict(scope.pointers)
        for access in loop.accesses if isinstance(value, str) else ():
            if (step := self.addresses[access][loop.variable]) and access.array in self.starts:
                element = memory_type(self.nest.arrays[access.array].dtype)
                offset = self.function.dot([value], [step])
                pointers[access] = self.function.advance(
                    self.pointer(access, scope), element, offset
                )
        variables = {**scope.variables, loop.variable: value}
        scope = _Scope(scope.edges, scope.bound, variables, scope.lanes, pointers)
        if any(type(e.extent) is int and scope.known(e.position) >= e.extent for e in scope.edges):
            return
        with ExitStack() as stack:
            for edge in scope.applying():
                if isinstance(edge.extent, Size) and not any(_over(scope.lanes, edge.position)):
                    # A branch is quicker than a mask for a limit that is the same in every lane.
                    scope = replace(scope, edges=tuple(e for e in scope.edges if e is not edge))
                    at, end = self.first(edge.position, scope), self.function.index(edge.extent)
                    stack.enter_context(self.function.when_less(at, end, self.carried(loop)))
            self.body(loop.body, scope)

    def mask(
        self, scope: _Scope, lanes: Lanes, but_for: frozenset[str] = frozenset()
    ) -> Vector | None:
        """For each lane, whether it is within the limits that are symbolic."""
        masks = []
        for edge in scope.applying(but_for):
            if isinstance(edge.extent, Size):
                room = self.first(edge.position * -1 + edge.extent, scope)
                room = self.function.extreme("min", room, 2**30)
                rooms = self.numbers([room], INT64).cast(INT32).shuffled([0] * _width(lanes))
                masks.append(self.numbers(_over(lanes, edge.position), INT32) < rooms)
        return functools.reduce(operator.and_, masks) if masks else None

    def whole_mask(
        self, scope: _Scope, lanes: Lanes, but_for: frozenset[str] = frozenset()
    ) -> Vector | None:
        used, mask = scope.in_use(lanes, but_for), self.mask(scope, lanes, but_for)
        if all(used):
            return mask
        return (
            lane_mask(self.function, used)
            if mask is None
            else lane_mask(self.function, used) & mask
        )

    def pointer(self, access: Access, scope: _Scope) -> str:
        return scope.pointers.get(access) or self.starts[access.array]

    def elements(self, access: Access, scope: _Scope, lanes: Lanes) -> tuple[str, list[int | None]]:
        """A pointer, and each lane's offset from it."""
        pointer, first = self.pointer(access, scope), scope.known(self.addresses[access])
        if isinstance(first, Size):
            element = memory_type(self.nest.arrays[access.array].dtype)
            pointer, first = self.function.advance(pointer, element, first), 0
        pairs = zip(_over(lanes, self.addresses[access]), scope.in_use(lanes), strict=True)
        return pointer, [first + offset if is_used else None for offset, is_used in pairs]

    def operand(self, operand: Operand, width: int) -> Vector:
        if not isinstance(operand, str):
            return Vector.full(self.function, operand.value, operand.dtype, width)
        value = self.values[operand]
        repeats = width // value.lanes
        return value if repeats == 1 else value.shuffled([n // repeats for n in range(width)])

    def let(self, let: Let, scope: _Scope) -> Vector:
        if let.position:
            return self.position(self.nest.expanded(let.position), scope)
        if let.access is None:
            return compute(let.op, let.dtype, *(self.operand(arg, scope.width) for arg in let.args))
        if local := self.registers.get(let.access.array):
            value = Vector(
                self.function, self.slot(local, scope)[1], let.dtype, _width(local.lanes)
            )
            return value.shuffled(_over(scope.lanes, _lane_number(local.lanes)))
        if let.access.is_padded:
            mask = self.whole_mask(scope, scope.lanes) or lane_mask(
                self.function, [True] * scope.width
            )
            shape = self.nest.arrays[let.access.array].shape
            for index, size in zip(map(self.nest.expanded, let.access.indices), shape, strict=True):
                mask &= (self.position(index, scope) >= 0) & (
                    self.position(index + -size, scope) < 0
                )
            at = self.position(self.addresses[let.access], scope)
            return vector.gather(self.starts[let.access.array], let.dtype, at, mask)
        pointer, offsets = self.elements(let.access, scope, scope.lanes)
        return vector.load(
            self.function, pointer, let.dtype, offsets, self.mask(scope, scope.lanes)
        )

    def first(self, index: Affine, scope: _Scope) -> Index:
        """An index in the first lane."""
        values = [scope.variables.get(variable, 0) for variable in index.variables]
        return self.function.dot(values, [factor for _, factor in index.terms], index.constant)

    def numbers(self, numbers: Sequence[Index], dtype: DType) -> Vector:
        kind = f"i{8 * dtype.itemsize}"
        text = ", ".join(f"{kind} {n if type(n) is int else 0}" for n in numbers)
        result = Vector(self.function, f"<{text}>", dtype, len(numbers))
        for lane, number in enumerate(numbers):
            if type(number) is not int:
                result = result.made(
                    f"insertelement {result}, {kind} {self.function.index(number)}, i32 {lane}"
                )
        return result

    def position(self, index: Affine, scope: _Scope) -> Vector:
        first = self.numbers([self.first(index, scope)], INT64).shuffled([0] * scope.width)
        return first + self.numbers(_over(scope.lanes, index), INT64)

    def slot(self, local: _Registers, scope: _Scope) -> list[str]:
        return local.slots[tuple(int(scope.variables[variable]) for variable in local.unrolled)]

    def declare(self, local: Local, scope: _Scope) -> None:
        array, function = local.array, self.function
        initial = local.initial.value if local.initial else 0
        if registers := self.registers.get(array.name):
            value = Vector.full(function, initial, array.dtype, _width(registers.lanes))
            for key in itertools.product(
                *(range(self.nest.extents[v]) for v in registers.unrolled)
            ):
                registers.slots[key] = [value.type, value.text]
        elif local.initial:
            lanes = CACHE_LINE // array.dtype.itemsize
            with function.loop(
                0, function.index(ceil_div(math.prod(array.shape) * scope.width, lanes))
            ) as line:
                at = function.advance(self.starts[array.name], f"[{CACHE_LINE} x i8]", line)
                vector.store(Vector.full(function, initial, array.dtype, lanes), at, range(lanes))

    def store(self, store: Store, scope: _Scope) -> None:
        function, access, combiner = self.function, store.access, store.combiner
        value, *factors = (self.operand(arg, scope.width) for arg in store.args)
        local = self.registers.get(access.array)
        lanes = (
            local.lanes if local else tuple(x for x in scope.lanes if self.addresses[access][x[0]])
        )
        meeting = tuple(lane for lane in scope.lanes if lane not in lanes)
        # A register's lane that is out of range is never read, unless other iterations share it.
        own = local.own if local else frozenset()
        mask = self.whole_mask(scope, scope.lanes, own) if local or meeting else None
        if local and factors and lanes + meeting == scope.lanes and self.dot(store, scope, mask):
            return
        if combiner and (meeting or mask):
            value, factors = value * factors[0] if factors else value, []
            value = where(mask, value, identity(combiner, value.dtype).value) if mask else value
        if lanes + meeting != scope.lanes:
            order = _over(lanes + meeting, _lane_number(scope.lanes))
            value, *factors = (item.shuffled(order) for item in (value, *factors))
        if combiner and meeting:
            value = vector.reduced(value, _width(meeting), combiner)
        if local:
            slot = self.slot(local, scope)
            old = Vector(function, slot[1], value.dtype, value.lanes)
            if not combiner and (mask := self.whole_mask(scope, lanes, own)):
                value = where(mask, value, old)
        else:
            (pointer, offsets), mask = self.elements(access, scope, lanes), self.mask(scope, lanes)
            old = vector.load(function, pointer, value.dtype, offsets, mask) if combiner else value
        if combiner:
            value = value.mul_add(factors[0], old) if factors else primitive(combiner, value, old)
        if local:
            slot[1] = value.text
        else:
            vector.store(value, pointer, offsets, mask)

    def dot(self, store: Store, scope: _Scope, mask: Vector | None) -> bool:
        """Adds products of widened integers to their sums in one instruction, if there is one."""
        local, narrow = self.registers[store.access.array], [self.casts.get(x) for x in store.args]
        if None in narrow or self.nest.arrays[store.access.array].dtype != INT32:
            return False
        a, b = (self.operand(operand, scope.width) for operand in narrow if operand)
        slot = self.slot(local, scope)
        sums = Vector(self.function, slot[1], INT32, _width(local.lanes))
        if total := dot.accumulated(sums, where(mask, a, 0) if mask else a, b):
            slot[1] = total.text
        return total is not None

    def prefetch(self, item: Prefetch, scope: _Scope) -> None:
        size = self.nest.arrays[item.access.array].dtype.itemsize
        pointer, elements = self.elements(item.access, scope, scope.lanes)
        offsets = [n * size for n in elements if type(n) is int]
        for line in sorted({(offset - offsets[0]) // CACHE_LINE for offset in offsets}):
            ahead = offsets[0] + line * CACHE_LINE
            vector.prefetch(self.function, pointer, ahead, item.level)


def _width(lanes: Lanes) -> int:
    return math.prod(extent for _, extent in lanes)


def _is_static(body: Sequence[Statement], digits: frozenset[str]) -> bool:
    """Whether some statement is inside loops over all of these digits, and all of them static."""
    return not digits or any(
        (loop.is_static or loop.variable not in digits)
        and _is_static(loop.body, digits - {loop.variable})
        for loop in body
        if isinstance(loop, For)
    )
