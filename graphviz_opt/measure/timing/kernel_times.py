"""Time per kernel, traced back to the ops that the user wrote."""

from collections.abc import Mapping
from dataclasses import dataclass

from graphviz_opt.ir import Graph, Origin
from graphviz_opt.ir.cost import Cost, node_cost
from graphviz_opt.ir.errors import byte_size, counted, listing
from graphviz_opt.ir.spec import Array
from graphviz_opt.measure.results import Record, Section, Table, shortened
from graphviz_opt.run import inspection

from .race import Job, duration, wait_for_idle_threads
from .runs import cpu_description

_MOST_REPEATS, _MOST_ROWS = 200, 15
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "Attention")


@dataclass(frozen=True)
class KernelTime:
    name: str
    op: str
    seconds: float
    share: float
    cost: Cost
    origins: tuple[Origin, ...]

    @property
    def _computing(self) -> list[Origin]:
        """A model's products come first, since they take most of a kernel's time."""
        found = (item for item in self.origins if item.op not in ("Input", "Const", "Constant"))
        return sorted(found, key=lambda origin: not (origin.module and origin.op in _PRODUCTS))

    @property
    def module(self) -> str:
        """The PyTorch module that does most of its work, if it came from one."""
        return next((origin.module for origin in self._computing if origin.module), "")

    @property
    def label(self) -> str:
        return self.module or self.name

    @property
    def places(self) -> list[str]:
        """The source lines, such as "model.py:12"."""
        return list(dict.fromkeys(origin.place for origin in self._computing if origin.place))

    @property
    def source(self) -> str:
        """The original ops and where they were written."""
        where = f" ({listing(self.places, 2)})" if self.places else ""
        return (
            listing(dict.fromkeys(shortened(origin.name, 28) for origin in self._computing)) + where
        )


@dataclass(frozen=True, repr=False)
class KernelTimes(Section):
    title = "Time per kernel"
    kernels: tuple[KernelTime, ...]  # slowest first

    @property
    def heat(self) -> dict[str, float]:
        """Each node's share of the run, by name."""
        return {kernel.name: kernel.share for kernel in self.kernels}

    @property
    def headline(self) -> str:
        if not self.kernels:
            return "The program runs no kernel."
        top, total = self.kernels[0], duration(sum(kernel.seconds for kernel in self.kernels))
        if len(self.kernels) == 1:
            return f"The program is one kernel, {top.label!r}, which takes {total}."
        return (
            f"{len(self.kernels)} kernels take {total}. The slowest, {top.label!r}, has"
            f" {top.share:.0%} of that."
        )

    def table(self) -> Table:
        shown, rest = self.kernels[:_MOST_ROWS], self.kernels[_MOST_ROWS:]
        rows = [
            [shortened(k.label, 36), k.op, duration(k.seconds), f"{k.share:.1%}"]
            + [byte_size(k.cost.bytes_moved), k.source]
            for k in shown
        ]
        if rest:
            seconds, share = sum(k.seconds for k in rest), sum(k.share for k in rest)
            moved = byte_size(sum(k.cost.bytes_moved for k in rest))
            rows.append([f"{len(rest)} more", "", duration(seconds), f"{share:.1%}", moved, ""])
        return ["kernel", "op", "time", "share", "moves", "made from"], rows

    def records(self) -> list[Record]:
        return [kernel_record(kernel) for kernel in self.kernels]


def kernel_record(kernel: KernelTime) -> Record:
    return {
        "name": kernel.name,
        "op": kernel.op,
        "seconds": kernel.seconds,
        "share": kernel.share,
        "bytes": kernel.cost.bytes_moved,
        "flops": kernel.cost.flops,
        "origins": " ".join(origin.name for origin in kernel.origins),
    }


def measure_kernels(
    graph: Graph, inputs: Mapping[str, Array], call_seconds: float, job: Job
) -> KernelTimes:
    """`call_seconds` is roughly what one run takes, which decides how many fit in the job."""
    job.prepare(job.message)
    repeats = int(min(job.seconds, job.remaining) / (2 * call_seconds))
    repeats = max(1, min(repeats, _MOST_REPEATS))
    private = {name: array.copy(order="K") for name, array in inputs.items()}
    static = inspection.specialized(graph, private)
    wait_for_idle_threads()
    times = inspection.node_times(graph, private, mode="fused", repeats=repeats)
    total = sum(times.values())
    kernels = []
    for node in graph.unfolded:
        if seconds := times.get(node.id):
            cost = node_cost(static[node.name], static) if node.name in static else Cost()
            op = node.attrs.get("label", node.op)
            kernels.append(KernelTime(node.name, op, seconds, seconds / total, cost, node.origin))
    kernels.sort(key=lambda kernel: -kernel.seconds)
    note = f"Timed in place, in {counted(repeats, 'run')} of the program on {cpu_description()}."
    if any(node.op.repeats for node in graph.unfolded):
        note += " A loop's kernels count once."
    return KernelTimes(tuple(kernels), notes=(note, *_against_the_ops(kernels, graph, static)))


def _against_the_ops(kernels: list[KernelTime], graph: Graph, static: Graph) -> list[str]:
    """Says why there are more or fewer rows than the graph has ops to run, if there are."""
    to_run = [node.name for node in static.nodes if node_cost(node, static).kernels]
    timed = {kernel.name for kernel in kernels}
    reasons = []
    if shared := [name for name in to_run if name in graph and name not in timed]:
        reasons.append(f"other ops' kernels also do {listing(shared)}")
    if copies := [kernel.name for kernel in kernels if not kernel.cost.kernels]:
        reasons.append(f"a kernel has to copy {counted(len(copies), 'view')}: {listing(copies)}")
    count = counted(len(to_run), "op")
    return [f"The graph has {count} to run, but {', and '.join(reasons)}."] if reasons else []
