"""What the benchmark scripts share: options, a fair race with checked outputs, and the report."""

import argparse
import copy
import datetime
import importlib.metadata
import importlib.util
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphviz_opt.formats.files import check_target, write_whole
from graphviz_opt.ir.tree import flatten
from graphviz_opt.measure.numerics.tolerance import disagreement
from graphviz_opt.measure.results import aligned
from graphviz_opt.measure.timing.race import Contestant, Job, duration, race
from graphviz_opt.measure.timing.runs import cpu_description

OURS = "fused"
_TOLERANCE = 4e-4


@dataclass(frozen=True)
class Entry:
    """One contestant. Its first call is checked: what it returns, and then what it has written."""

    call: Callable[[], object]
    written: Callable[[], object] = tuple

    def first_results(self):
        found, _ = flatten((self.call(), self.written()), lambda item: hasattr(item, "shape"))
        # JAX sorts the keys of a dict.
        return [np.asarray(array).copy() for _, array in sorted(found, key=lambda pair: pair[0])]


def on_copies(function, arguments, writes=0):
    """A function of NumPy arrays, which overwrites its first `writes` arguments."""
    own = (*copy.deepcopy(arguments[:writes]), *arguments[writes:])
    return Entry(lambda: function(*own), lambda: own[:writes])


class Session:
    """One run of a script: its options, and the times and targets so far."""

    def __init__(self, description, names, peers):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument(
            "--only",
            nargs="+",
            choices=names,
            default=names,
            metavar="NAME",
            help=f"workloads to run, from: {', '.join(names)}",
        )
        parser.add_argument("--peers", nargs="*", choices=peers, help="default: those installed")
        parser.add_argument("--seconds", type=float, default=5, help="to time each workload for")
        parser.add_argument("--quick", action="store_true", help="one second for each workload")
        parser.add_argument("--json", metavar="FILE", help="also write the figures here")
        self.options = parser.parse_args()
        if self.options.json:
            check_target(self.options.json, [".json"])
        installed = [peer for peer in peers if importlib.util.find_spec(peer)]
        self.peers = installed if self.options.peers is None else self.options.peers
        if missing := [peer for peer in self.peers if peer not in installed]:
            parser.error(f"not installed: {', '.join(missing)}")
        self.names = [name for name in names if name in self.options.only]
        self.seconds = 1 if self.options.quick else self.options.seconds
        self.times, self.facts, self.targets = {}, {}, []
        print(f"{cpu_description()}; peers: {', '.join(self.peers) or 'none'}")

    def race(self, workload, entries):
        """Check each entry against the first, and time them all in shuffled, interleaved rounds."""
        reference, *others = entries
        expected = entries[reference].first_results()
        for name in others:
            for got, wanted in zip(entries[name].first_results(), expected, strict=True):
                if problem := disagreement(got, wanted, _TOLERANCE):
                    sys.exit(f"{workload}: {name} disagrees with {reference}: {problem}")
        contestants = [Contestant(entry.call, name) for name, entry in entries.items()]
        times = dict(zip(entries, race(contestants, Job(self.seconds)), strict=True))
        self.times[workload] = times
        shown = ", ".join(f"{name} {time}" for name, time in times.items())
        print(f"{workload}: {shown}", flush=True)

    def speedups(self, workloads, rivals, ours=OURS):
        """For each workload that has been timed with one of the rivals: the best of them / ours."""
        found = {}
        for workload in workloads:
            times = self.times.get(workload, {})
            if theirs := [times[rival].median for rival in rivals if rival in times]:
                found[workload] = min(theirs) / times[ours].median
        return found

    def at_least(self, what, value, goal):
        self._target(what, value, goal, value >= goal, f"{value:.2f}×", f"≥ {goal}×")

    def at_most(self, what, value, goal):
        self._target(what, value, goal, value <= goal, f"{value:.2f}×", f"≤ {goal}×")

    def within(self, what, seconds, goal):
        self._target(what, seconds, goal, seconds <= goal, duration(seconds), f"≤ {duration(goal)}")

    def _target(self, what, value, goal, met, *shown):
        record = {"what": what, "value": value, "goal": goal, "met": met}
        self.targets.append((record, [what, *shown, "met" if met else "MISSED"]))

    def finish(self):
        by_last_entry = {}
        for workload, times in self.times.items():
            by_last_entry.setdefault(list(times)[-1], {})[workload] = times
        for last, group in by_last_entry.items():
            print("", *self._table(group, last), sep="\n")
        print("\nIn brackets: how many times as long as the last column it takes.")
        for name, fact in self.facts.items():
            print(f"{name}: {fact}")
        rows = [row for _, row in self.targets]
        print("", *aligned(["target", "measured", "goal", ""], rows), sep="\n")
        if self.options.json:
            write_whole(self.options.json, json.dumps(self._figures(), indent=1))

    @staticmethod
    def _table(group, last):
        rivals = (name for times in group.values() for name in times if name != last)
        columns = [*dict.fromkeys(rivals), last]

        def cell(times, name):
            if name not in times:
                return ""
            seconds = times[name].median
            ratio = "" if name == last else f" ({seconds / times[last].median:.2f})"
            return duration(seconds) + ratio

        rows = [[key, *(cell(times, name) for name in columns)] for key, times in group.items()]
        return aligned(["workload", *columns], rows)

    def _figures(self):
        return {
            "format_version": 1,
            "date": datetime.date.today().isoformat(),
            "hardware": cpu_description(),
            "versions": {p: importlib.metadata.version(p) for p in ["numpy", *self.peers]},
            "seconds": {
                workload: {
                    name: {"median": t.median, "q1": t.low, "q3": t.high, "rounds": len(t.samples)}
                    for name, t in times.items()
                }
                for workload, times in self.times.items()
            },
            "facts": self.facts,
            "targets": [record for record, _ in self.targets],
        }
