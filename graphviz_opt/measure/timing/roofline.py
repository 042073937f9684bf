"""The roofline: how near each kernel comes to the machine's limits, before and after fusion."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from graphviz_opt.ir.cost import Cost
from graphviz_opt.ir.errors import byte_size

from .ceilings import Ceilings
from .kernel_times import KernelTime, KernelTimes, kernel_record
from .measurement import Record, Section, Table
from .race import duration

_CLEARLY_ABOVE = 1.05


@dataclass(frozen=True, repr=False)
class Roofline(Section):
    title = "Roofline"
    ceilings: Ceilings
    before: tuple[KernelTime, ...]
    after: tuple[KernelTime, ...]

    @property
    def sides(self) -> dict[str, tuple[KernelTime, ...]]:
        return {"before fusion": self.before, "after fusion": self.after}

    @property
    def headline(self) -> str:
        (before, _), (after, _) = total(self.before), total(self.after)
        if not after.flops:
            return "The program does no arithmetic, so only memory limits it."
        limit = "arithmetic" if intensity(after) > self.ceilings.ridge else "memory"
        return (
            f"The program does {intensity(before):.3g} flops per byte before fusion and"
            f" {intensity(after):.3g} after. The ridge is at {self.ceilings.ridge:.2g}, so as a"
            f" whole it is under the {limit} roof."
        )

    def table(self) -> Table:
        header = ["", "kernels", "time", "moves", "flops/byte", "GB/s", "GFLOP/s", "of the roof"]
        rows = []
        for name, kernels in self.sides.items():
            cost, seconds = total(kernels)
            if seconds:
                least = sum(self._least_seconds(kernel.cost) for kernel in kernels)
                rates = [f"{count / seconds / 1e9:.3g}" for count in (cost.bytes_moved, cost.flops)]
                rows.append(
                    [name, str(len(kernels)), duration(seconds), byte_size(cost.bytes_moved)]
                    + [f"{intensity(cost):.3g}", *rates, f"{least / seconds:.0%}"]
                )
        return header, rows

    def _least_seconds(self, cost: Cost) -> float:
        return max(self.ceilings.memory_seconds(cost), self.ceilings.compute_seconds(cost))

    def records(self) -> list[Record]:
        return [
            kernel_record(kernel) | {"graph": name}
            for name, kernels in self.sides.items()
            for kernel in kernels
        ]

    def details(self) -> Record:
        return {"ceilings": asdict(self.ceilings), **super().details()}


def total(kernels: Sequence[KernelTime]) -> tuple[Cost, float]:
    return sum((k.cost for k in kernels), Cost()), sum(k.seconds for k in kernels)


def intensity(cost: Cost) -> float:
    return cost.flops / max(cost.bytes_moved, 1)


def roofline(ceilings: Ceilings, before: KernelTimes, after: KernelTimes) -> Roofline:
    notes = [
        f"Measured ceilings: {ceilings}.",
        "A kernel whose data fits in a cache can pass the memory roof. An exp or a tanh counts as"
        " one flop, though it takes about twenty.",
        *after.notes[:1],  # how and where they were timed
    ]
    every = (*before.kernels, *after.kernels)
    if any(ceilings.compute_seconds(k.cost) > _CLEARLY_ABOVE * k.seconds for k in every):
        notes.append(
            "A kernel is above the arithmetic roof. The machine was slower while the roof was"
            " measured, or the kernel skips some counted work, as with uniform weights."
        )
    return Roofline(ceilings, before.kernels, after.kernels, notes=tuple(notes))
