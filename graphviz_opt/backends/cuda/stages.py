"""Prints the stages of a kernel, for a thread that knows its row."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from graphviz_opt.kernel.form import Access, Kernel, Stage
from graphviz_opt.kernel.layout import parts

from .expressions import cast, memory_type, number, primitive, register_type
from .schedule import Pointer, Schedule


def offset(strides: Iterable[int]) -> str:
    """The terms to add to a pointer, where the outer indices are called i0, i1 and so on."""
    terms = (f" + i{axis}" + f" * {n}" * (n != 1) for axis, n in enumerate(strides) if n)
    return "".join(terms)


class Body:
    """The lines of one `__global__` function."""

    def __init__(self, form: Kernel, pointers: Sequence[Pointer], index: str) -> None:
        self.form, self.pointers, self.index = form, pointers, index
        self.lines: list[str] = []
        self._depth = 1
        # Values that are the same all along a row, and arrays that earlier stages still hold.
        self.fixed: dict[int, str] = {}
        self._held: dict[int, dict[int, str]] = {}
        self._names: Counter[str] = Counter()

    def add(self, line: str) -> None:
        self.lines.append(line if line[:1] in ("", "#") else "  " * self._depth + line)

    @contextmanager
    def block(self, head: str, pragma: str = "") -> Iterator[None]:
        if pragma:
            self.add(f"#pragma {pragma}")
        self.add(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def definition(self, name: str, threads: int) -> str:
        parameters = [
            f"const {memory_type(dtype)}* __restrict__ p{n}"
            if read_only
            else f"{memory_type(dtype)}* p{n}"
            for n, (dtype, _, read_only) in enumerate(self.pointers)
        ]
        # Without the 1, ptxas spills a few registers in order to fit more blocks.
        head = f'extern "C" __global__ void __launch_bounds__({threads}, 1) {name}('
        return "\n".join([head, "    " + ",\n    ".join(parameters) + ") {", *self.lines, "}"])

    def split_index(self, flat: str, sizes: Sequence[int], used: Sequence[Sequence[int]]) -> None:
        """Name the index along each outer axis that some of these strides move along."""
        below = 1
        for axis in reversed(range(len(sizes))):
            if any(strides[axis] for strides in used):
                quotient = flat + f" / {below}" * (below > 1)
                self.add(
                    f"const {self.index} i{axis} = {quotient}{f' % {sizes[axis]}' * (axis > 0)};"
                )
            below *= sizes[axis]

    @property
    def strides(self) -> list[Sequence[int]]:
        counters = [item.payload for item in self.form.instructions if item.op == "Index"]
        return [access.strides for access in (*self.form.accesses, *counters)]

    def fresh(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"

    def stage(self, stage: Stage, schedule: Schedule, first: str, may_store: str = "") -> None:
        """`first` is the thread's first position in the row, and `may_store` a condition.

        A reduction is left as each thread's part of it, in the variable that `fixed` names.
        """
        width = schedule.width
        runs = parts(stage.length, width)
        passes = min(schedule.passes, parts(runs, schedule.team))
        held = self._held.setdefault(stage.length, {})
        known = self.fixed.keys() - stage.reductions | held.keys()
        needed = self.form.needed_by(stage, known)
        for index in needed:
            if not self.form.varies[index]:
                self.fixed[index] = self._scalar(index, self.fixed, "")
        varying = [index for index in needed if self.form.varies[index]]
        kind = f"Share<{self.index}, {width}, {passes}, {schedule.team}, {stage.length}>"
        share, size = self.fresh("share"), width * passes
        if runs <= passes * schedule.team:
            self.add(f"const {kind} {share}{{{first}}};")
            kept = self._wanted_later(stage, {*known, *needed})
            self._sweep(stage, varying, held, kept, share, width, size, may_store)
            return
        # The row does not fit in registers, so each stage reads it anew.
        loop = f"for ({self.index} done = 0; done < {stage.length}; done += {schedule.team * size})"
        with self.block(loop, "unroll 1"):
            self.add(f"const {kind} {share}{{done + {first}}};")
            self._sweep(stage, varying, {}, set(), share, width, size, may_store)

    def _wanted_later(self, stage: Stage, known: set[int]) -> set[int]:
        form, wanted = self.form, set()
        for later in form.stages[form.stages.index(stage) + 1 :]:
            if later.length == stage.length:
                users = [*form.needed_by(later, known), *later.reductions]
                wanted |= {arg for user in users for arg in form.instructions[user].args}
                wanted |= {store.value for store in later.stores}
        return wanted

    def _sweep(
        self,
        stage: Stage,
        varying: Sequence[int],
        held: dict[int, str],
        kept: set[int],
        share: str,
        width: int,
        size: int,
        may_store: str,
    ) -> None:
        """Every load, then the arithmetic, then every store, so that the loads overlap."""
        instructions = self.form.instructions
        computed = [index for index in varying if instructions[index].op != "Load"]
        for index in varying:
            if index in kept or index not in computed:
                array = self.fresh(f"v{index}")
                held[index] = f"{array}[k]"
                self.add(f"{register_type(instructions[index].dtype)} {array}[{size}];")
            if index not in computed:
                self.add(self._move("load", array, instructions[index].payload, share, width))
        results = [self.fresh(f"result{self.form.stores.index(store)}") for store in stage.stores]
        for result, store in zip(results, stage.stores, strict=True):
            self.add(f"{register_type(instructions[store.value].dtype)} {result}[{size}];")
        names = self.fixed | held
        with self.block(f"for (int k = 0; k < {size}; k++)", "unroll"):
            for index in computed:
                if index in held:
                    self.add(f"{held[index]} = {self._expression(index, names, share)};")
                else:
                    names[index] = self._scalar(index, names, share)
            for index in stage.reductions:
                total, term = names[index], names[instructions[index].args[0]]
                self.add(f"if ({share}.has(k)) {total} = {self.joiner(index)}({total}, {term});")
            for result, store in zip(results, stage.stores, strict=True):
                self.add(f"{result}[k] = {names[store.value]};")
        for result, store in zip(results, stage.stores, strict=True):
            guard = f"if ({may_store}) " if may_store else ""
            self.add(guard + self._move("store", result, store.access, share, width))

    def joiner(self, reduction: int) -> str:
        _, dtype, _, payload = self.form.instructions[reduction]
        return f"{payload.combiner.lower()}_{dtype}"

    def _move(self, verb: str, array: str, access: Access, share: str, width: int) -> str:
        row = f"p{access.parameter}{offset(access.strides)}"
        if width > 1 and self.pointers[access.parameter].allows_runs(access, width):
            return f"{share}.{verb}_runs({array}, {row});"
        return f"{share}.{verb}({array}, {row}, {access.step});"

    def _scalar(self, index: int, names: dict[int, str], share: str) -> str:
        instruction = self.form.instructions[index]
        if instruction.op == "Literal":
            return number(instruction.literal, instruction.dtype)
        name, kind = self.fresh(f"v{index}"), register_type(instruction.dtype)
        self.add(f"const {kind} {name} = {self._expression(index, names, share)};")
        return name

    def _expression(self, index: int, names: dict[int, str], share: str) -> str:
        op, dtype, args, payload = self.form.instructions[index]
        if op == "Product":
            return "sums[i][k]"
        if op == "Load":
            return f"p{payload.parameter}[{offset(payload.strides).removeprefix(' + ') or 0}]"
        if op == "Index":
            along = f" + {share}.position(k) * {payload.step}LL" if payload.step else ""
            return f"{payload.parameter}LL{offset(payload.strides)}{along}"
        given = self.form.instructions[args[-1]].dtype
        if op == "Cast":
            return cast(names[args[0]], given, dtype)
        return primitive(op, given, [names[arg] for arg in args])
