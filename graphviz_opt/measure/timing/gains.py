"""What each pass bought: the compiled program's run time after it."""

from dataclasses import dataclass

from graphviz_opt.ir.errors import counted, listing
from graphviz_opt.measure.subject import Subject

from .devices import Device
from .job import Job
from .measurement import Record, Section, Table, ratio_fields, time_fields
from .race import Ratio, Time, duration, race
from .runs import Reference


@dataclass(frozen=True)
class Stage:
    name: str  # of the pass, or "original"
    steps: int
    time: Time
    change: Ratio  # against the stage before

    @property
    def speedup(self) -> float:
        return self.change.value

    @property
    def verdict(self) -> str:
        return self.change.verdict


@dataclass(frozen=True, repr=False)
class PassGains(Section):
    title = "What each pass bought"
    stages: tuple[Stage, ...]

    @property
    def headline(self) -> str:
        if len(self.stages) == 1:
            return "No pass changed the graph."
        if not self.stages[-1].change.is_known:
            return "The budget allowed too few rounds to tell a gain from noise."
        best = max(self.stages, key=lambda stage: (stage.verdict == "faster", stage.speedup))
        gain = (
            f"The largest gain came from {best.name}: {best.change}."
            if best.verdict == "faster"
            else "No pass bought more than the noise."
        )
        slower = [stage.name for stage in self.stages if stage.verdict == "slower"]
        return gain + (f" The program got slower with {listing(slower)}." if slower else "")

    def table(self) -> Table:
        header = ["after", "steps", "median", "change", "speed-up, 95% interval"]
        first, *rest = self.stages
        return header, [
            [first.name, "", duration(first.time.median), "", ""],
            *(
                [s.name, str(s.steps), duration(s.time.median), str(s.change), s.change.interval]
                for s in rest
            ),
        ]

    def records(self) -> list[Record]:
        return [
            {"name": stage.name, "steps": stage.steps, **time_fields(stage.time)}
            | (ratio_fields(stage.change) if stage.steps else {})
            for stage in self.stages
        ]


def measure_gains(subject: Subject, reference: Reference, device: Device, job: Job) -> PassGains:
    result = subject.result
    active = [run for run in result.passes if run.stop > run.start]
    stages = [("original", 0, 0), *((run.name, run.stop - run.start, run.stop) for run in active)]
    contestants = []
    for name, steps, stop in stages:
        when = f"after {name}" if steps else "as written"
        job.prepare(f"Compiling the graph {when}")
        run = reference.variant(subject.graph_at(stop), "fused", device, f"the graph {when}")
        contestants.append(run.contestant)
    times = race(contestants, job)
    notes = [
        f"Each graph is compiled, one kernel for each node, and timed in"
        f" {counted(len(times[0].samples), 'interleaved round')} on {device.description}.",
        *times[0].warnings,
    ]
    changed = {run.name for run in active}
    if idle := dict.fromkeys(run.name for run in result.passes if run.name not in changed):
        notes.append(f"Changed nothing: {listing(idle, len(idle))}.")
    earlier = [times[0], *times[:-1]]
    measured = [
        Stage(name, steps, time, time.speedup_over(before))
        for (name, steps, _), time, before in zip(stages, times, earlier, strict=True)
    ]
    return PassGains(tuple(measured), notes=tuple(notes))
