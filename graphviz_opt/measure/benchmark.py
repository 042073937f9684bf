"""Runs the timing lab on one optimization."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from graphviz_opt.ir import Error
from graphviz_opt.ir.errors import unknown_name

from .inputs import Subject
from .results import Measurement, Record, Section
from .timing.kernel_times import KernelTimes, measure_kernels
from .timing.memory import Memory, measure_memory
from .timing.race import DEFAULT_TIME_LIMIT, Interrupted, Job, Progress
from .timing.roofline import Ceilings, Roofline, measure_ceilings, place_on_roofline
from .timing.runs import CPU, Device, Reference, chosen, on_host
from .timing.schedule import USUAL_SECONDS, ScheduleGains, measure_schedule
from .timing.speed import PassGains, Speed, measure_gains, measure_speed, without_fusion
from .timing.sweep import Sweep, dimension_to_sweep, measure_sweep

# The seconds of timed calls that each part gets by default, and what it says meanwhile.
_PLAN = {
    "speed": (2.0, "Timing eager, unfused and fused"),
    "passes": (2.0, "Timing the graph after each pass"),
    "kernels": (0.5, "Timing each kernel"),
    "schedule": (USUAL_SECONDS, "Timing a kernel after each loop transform"),
    "memory": (0.2, "Tracing allocations"),
    "roofline": (1.5, "Placing the kernels on the roofline"),
    "sweep": (4.0, "Sweeping the size"),
}
PARTS = tuple(_PLAN)


@dataclass(frozen=True, repr=False)
class Benchmark(Measurement):
    """A part is None if it was not asked for, or if `skipped` says why it was left out."""

    title = "Benchmark"
    name: str
    skipped: Mapping[str, str]
    interrupted: bool
    speed: Speed
    passes: PassGains | None = None
    kernels: KernelTimes | None = None
    memory: Memory | None = None
    roofline: Roofline | None = None
    sweep: Sweep | None = None
    schedule: ScheduleGains | None = None

    @property
    def speedup(self) -> float:
        """The eager time divided by the fused time."""
        return self.speed.speedup

    @property
    def sections(self) -> dict[str, Section]:
        return {part: getattr(self, part) for part in PARTS if getattr(self, part) is not None}

    @property
    def headline(self) -> str:
        return self.speed.headline

    def records(self) -> list[Record]:
        sections = self.sections.items()
        return [{"part": part, **row} for part, section in sections for row in section.records()]

    def details(self) -> Record:
        return {
            "name": self.name,
            "hardware": self.speed.hardware,
            "speedup": self.speedup,
            "interrupted": self.interrupted,
            "skipped": dict(self.skipped),
            **{part: section.to_dict() for part, section in self.sections.items()},
        }

    def __repr__(self) -> str:
        return "\n\n".join(
            [f"Benchmark of {self.name}", *map(repr, self.sections.values()), *self.notes]
        )


def benchmark(
    subject: Subject,
    device: str = "auto",
    budget: float | None = None,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
    parts: str | Iterable[str] = "all",
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> Benchmark:
    """Time eager against fused, and measure the other `parts`, in about `budget` seconds.

    `progress` is called with a fraction and a message. Setting `stop` from any thread, or a
    KeyboardInterrupt, ends the call early with the parts that are finished. Without a budget,
    nothing new starts after `time_limit` seconds.
    """
    wanted = wanted_parts(parts)
    usual = sum(_PLAN[part][0] for part in wanted)
    targets = chosen(device)  # which may load CuPy, so the clock starts after it
    job = Job.start(budget, usual, progress, stop, time_limit)
    job.report(0, "Running the original graph")
    lab = _Lab(subject, targets)
    found: dict[str, Any] = {}
    skipped: dict[str, str] = {}
    done, interrupted = 0.0, False
    # A short budget goes first to the parts that need nothing more compiled.
    for part in sorted(wanted, key=lambda part: part in ("passes", "schedule", "sweep")):
        seconds, message = _PLAN[part]
        if interrupted:
            skipped[part] = "The measurement was stopped"
            continue
        try:
            found[part] = getattr(lab, part)(
                job.part(done / usual, (done + seconds) / usual, message)
            )
        except (Interrupted, KeyboardInterrupt):
            if not found:
                raise
            skipped[part], interrupted = "The measurement was stopped", True
        except Error as error:
            if not found:
                raise
            skipped[part] = str(error).removesuffix(".")
        done += seconds
    if progress is not None:
        progress(1.0, "Stopped" if interrupted else "Done")
    notes = tuple(f"Left out: {part}. {why}." for part, why in skipped.items())
    return Benchmark(subject.result.original.name, skipped, interrupted, **found, notes=notes)


def wanted_parts(parts: str | Iterable[str]) -> list[str]:
    names = list(parts) if isinstance(parts, Iterable) and not isinstance(parts, str) else [parts]
    for name in names:
        if name not in ("all", *PARTS):
            raise unknown_name("part", name, ("all", *PARTS))
    return [part for part in PARTS if part == "speed" or part in names or "all" in names]


class _Lab:
    """A method for each part, and what the parts share."""

    def __init__(self, subject: Subject, targets: list[Device]) -> None:
        self.subject, self.result, self.targets = subject, subject.result, targets
        self.inputs = {name: on_host(array) for name, array in subject.inputs().items()}
        self.reference = Reference(self.result.original, self.inputs)
        self.unfused = without_fusion(subject)
        self._kernels: KernelTimes | None = None
        self._ceilings: dict[Device, Ceilings] = {}

    def speed(self, job: Job) -> Speed:
        self._speed = measure_speed(self.subject, self.unfused, self.reference, self.targets, job)
        return self._speed

    def passes(self, job: Job) -> PassGains:
        return measure_gains(self.subject, self.reference, self.targets[-1], job)

    def kernels(self, job: Job) -> KernelTimes:
        if self._kernels is None:
            seconds = self._cpu_seconds("fused")
            self._kernels = measure_kernels(self.result.graph, self.inputs, seconds, job)
        return self._kernels

    def schedule(self, job: Job) -> ScheduleGains:
        return measure_schedule(self.result.graph, self.inputs, self.targets[0], job)

    def memory(self, job: Job) -> Memory:
        self._cpu_seconds("fused")
        return measure_memory(self.reference, self.result.graph, job)

    def roofline(self, job: Job) -> Roofline:
        after = self.kernels(job.part(0, 0.25))
        seconds = self._cpu_seconds("unfused")
        before = after
        if self.unfused is not self.result.graph:
            before = measure_kernels(self.unfused, self.inputs, seconds, job.part(0.25, 0.5))
        return place_on_roofline(self._ceilings_of(CPU, job.part(0.5, 1)), before, after)

    def sweep(self, job: Job) -> Sweep:
        device = self.targets[-1]
        dimension = dimension_to_sweep(self.result.original, self.inputs)
        ceilings = self._ceilings_of(device, job.part(0, 0.15))
        return measure_sweep(
            self.result, self.reference, self._speed, dimension, ceilings, device, job.part(0.15, 1)
        )

    def _ceilings_of(self, device: Device, job: Job) -> Ceilings:
        if device not in self._ceilings:
            self._ceilings[device] = measure_ceilings(device, job)
        return self._ceilings[device]

    def _cpu_seconds(self, label: str) -> float:
        for bar in self._speed.bars:
            if (bar.label, bar.device) == (label, "cpu"):
                return bar.time.median
        raise Error("It is measured on the CPU only, and the GPU was asked for")
