"""The three bars: eager, compiled without fusion, and fused."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphviz_opt.ir import Graph
from graphviz_opt.measure.subject import Subject

from .devices import Device, Gpu
from .hardware import is_busy
from .job import Job
from .measurement import Record, Section, Table, counted, ratio_fields, time_fields
from .race import Ratio, Time, duration, race
from .runs import Reference, Run, forget_kernels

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
    is_noise = ratio.is_known and ratio.verdict == "within noise"
    return f"{ratio} {'of' if is_noise else 'than'} {other}"


def measure_speed(
    subject: Subject, unfused: Graph, reference: Reference, devices: Sequence[Device], job: Job
) -> Speed:
    result = subject.result
    variants = [
        ("eager", result.original, "eager"),
        ("unfused", unfused, "fused"),
        ("fused", result.graph, "fused"),
    ]
    runs: list[Run] = []
    for device in devices:
        for label, graph, mode in variants:
            job.report(0, f"Preparing: {LABELS[label]}")
            if mode == "fused":
                forget_kernels(device)
            runs.append(reference.variant(graph, mode, device, f"the {label} program"))
    times = race([run.contestant for run in runs], job)
    bars = [
        Bar(
            variants[index % 3][0],
            run.device.name,
            times[index],
            run.compile_seconds(times[index].median),
            times[index].speedup_over(times[index - index % 3]),
        )
        for index, run in enumerate(runs)
    ]
    hardware = " and ".join(device.description for device in devices)
    notes = [
        f"Medians of {counted(len(times[0].samples), 'interleaved round')} on {hardware}.",
        "The outputs agree with those of the original graph.",
    ]
    if is_busy():
        notes.append("Other programs are competing for this machine, which distorts the times.")
    transfers = None
    if isinstance(gpu := devices[-1], Gpu):
        transfers = _transfer_seconds(gpu, runs[-1], reference)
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
        return subject.result.graph_at(first)
    return subject.reoptimized(passes=[run.name for run in others]).result.graph


def _transfer_seconds(gpu: Gpu, run: Run, reference: Reference) -> float:
    results = [*run.call(), *(run.arrays[index] for index in run.written)]
    return float(sum(gpu.timing.transfer_seconds(list(reference.inputs.values()), results)))
