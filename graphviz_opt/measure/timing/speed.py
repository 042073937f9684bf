"""The three bars: eager, compiled without fusion, and fused."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphviz_opt.ir import Graph
from graphviz_opt.ir.errors import counted
from graphviz_opt.measure.subject import Subject

from .devices import Device, Gpu
from .job import Job
from .measurement import Record, Section, Table, ratio_fields, time_fields
from .race import Ratio, Time, duration, race
from .runs import Reference, Run

LABELS = {"eager": "eager", "unfused": "compiled, no fusion", "fused": "compiled and fused"}
# Recognising a softmax or a GELU joins several ops into one kernel, just as fusing them does.
_FUSING = ("_fusion", "_recognition")


@dataclass(frozen=True)
class Bar:
    label: str
    device: str
    time: Time
    compile_seconds: float
    speedup: Ratio  # over eager on the same device


@dataclass(frozen=True, repr=False)
class Speed(Section):
    """The properties speak of the last device, which is the GPU if one was timed."""

    title = "Speed"
    bars: tuple[Bar, ...]
    hardware: str
    transfer_seconds: float | None = None  # to the GPU and back, which no bar includes

    def bar(self, label: str) -> Bar:
        return {bar.label: bar for bar in self.bars}[label]

    @property
    def speedup(self) -> float:
        """Fused against eager."""
        return self.bar("fused").speedup.value

    @property
    def fusion_speedup(self) -> float:
        """Fused against compiled without fusion."""
        return self._fusion.value

    @property
    def _fusion(self) -> Ratio:
        return self.bar("fused").time.speedup_over(self.bar("unfused").time)

    @property
    def headline(self) -> str:
        fused = self.bar("fused")
        return (
            f"{'On the GPU, fused' if fused.device == 'cuda' else 'Fused'} takes"
            f" {duration(fused.time.median)}: {_against(fused.speedup, 'eager')}, and"
            f" {_against(self._fusion, 'the same code without fusion')}."
        )

    def table(self) -> Table:
        header = ["program", "device", "median", "quartiles", "against eager", "compiling"]
        return header, [
            [
                LABELS[bar.label],
                bar.device,
                duration(bar.time.median),
                f"{duration(bar.time.low)} to {duration(bar.time.high)}",
                "" if bar.label == "eager" else str(bar.speedup),
                duration(bar.compile_seconds),
            ]
            for bar in self.bars
        ]

    def records(self) -> list[Record]:
        return [
            {
                "name": bar.label,
                "device": bar.device,
                **time_fields(bar.time),
                **ratio_fields(bar.speedup),
                "rounds": len(bar.time.samples),
                "compile_seconds": bar.compile_seconds,
            }
            for bar in self.bars
        ]

    def details(self) -> Record:
        own = {"hardware": self.hardware, "transfer_seconds": self.transfer_seconds}
        return own | super().details()


def _against(ratio: Ratio, other: str) -> str:
    return f"{ratio} {'of' if ratio.is_noise else 'than'} {other}"


def measure_speed(
    subject: Subject, unfused: Graph, reference: Reference, devices: Sequence[Device], job: Job
) -> Speed:
    result = subject.result
    variants = [
        ("eager", result.original, "eager"),
        ("unfused", unfused, "fused"),
        ("fused", result.graph, "fused"),
    ]
    runs: dict[tuple[str, str], Run] = {}
    for device in devices:
        for label, graph, mode in variants:
            job.report(0, f"Preparing: {LABELS[label]}")
            who = f"the {label} program"
            runs[label, device.name] = reference.variant(graph, mode, device, who, cold=True)
    times = dict(zip(runs, race([run.contestant for run in runs.values()], job), strict=True))
    bars = [
        Bar(
            label,
            where,
            time,
            runs[label, where].compile_seconds(time.median),
            time.speedup_over(times["eager", where]),
        )
        for (label, where), time in times.items()
    ]
    first = bars[0].time
    hardware = " and ".join(device.description for device in devices)
    notes = [
        f"Medians of {counted(len(first.samples), 'interleaved round')} on {hardware}.",
        "The outputs agree with those of the original graph.",
        *first.warnings,
    ]
    transfers = None
    if isinstance(gpu := devices[-1], Gpu):
        transfers = _transfer_seconds(gpu, runs["fused", gpu.name], reference)
        notes.append(f"Copying to the GPU and back takes another {duration(transfers)}.")
    return Speed(tuple(bars), hardware, transfers, notes=(*notes, *subject.notes))


def without_fusion(subject: Subject) -> Graph:
    """The graph after every pass but those that fuse."""
    runs = subject.result.passes
    fusing = [run for run in runs if run.name.endswith(_FUSING)]
    others = [run for run in runs if not run.name.endswith(_FUSING)]
    first = min((run.start for run in fusing if run.stop > run.start), default=None)
    if first is None:
        return subject.result.graph
    if all(run.stop <= first or run.start == run.stop for run in others):
        return subject.graph_at(first)
    return subject.reoptimized(passes=[run.name for run in others]).result.graph


def _transfer_seconds(gpu: Gpu, run: Run, reference: Reference) -> float:
    results = [*run.call(), *(run.arrays[index] for index in run.written)]
    return float(sum(gpu.timing.transfer_seconds(list(reference.inputs.values()), results)))
