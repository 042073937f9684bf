"""A function for each command. Each finds every mistake that it can before it does long work."""

import signal
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphviz_opt import workbench
from graphviz_opt.backends.backend import check_choice
from graphviz_opt.backends.executable import Executable
from graphviz_opt.backends.program import Program
from graphviz_opt.examples import EXAMPLES
from graphviz_opt.formats.arrays import write_arrays
from graphviz_opt.formats.files import HTML, PICTURES, check_target, write_whole
from graphviz_opt.ir import Error, Graph, Spec
from graphviz_opt.ir.errors import byte_size, counted
from graphviz_opt.ir.spec import Array
from graphviz_opt.measure.results import document
from graphviz_opt.passes import DEFAULT_PIPELINE, PASSES

from .arguments import Model, Rewrites, open_model
from .lab import lab
from .op_table import op_counts, op_table
from .terminal import NOT_OK, say, show, show_glossary, show_json


def report(options: Namespace) -> None:
    rewrites = Rewrites.of(options)
    _check_output(options, HTML, options.model)
    model = Model.of(options.model, options)
    say(f"Optimizing {model.graph.name}: {counted(len(model.graph.nodes), 'node')}")
    subject = model.optimized(rewrites)
    if not options.no_timing:
        with suppress(Error):  # the report itself says why it has no timings
            for note in subject.notes:
                say(note)

    from graphviz_opt.views.report import write_report

    write_report(subject, options.output, not options.no_timing, say)
    show(f"{_wrote(options.output)} Open it in a browser.")


def optimize(options: Namespace) -> None:
    rewrites = Rewrites.of(options)
    saves_onnx = _check_output(options, (".onnx", *PICTURES), options.model) == ".onnx"
    _check_opset(options.opset, saves_onnx)
    summary = _optimize_and_save(options, rewrites)
    if saves_onnx:
        _count_in_files(summary, options)
    if options.json:
        totals = {f"nodes_{side}": sum(summary[side].values()) for side in ("before", "after")}
        show_json(document("optimize", **summary, **totals))
        return
    steps = counted(sum(summary["steps"].values()), "step")
    show(op_table(summary["before"], summary["after"]))
    show(f"\n{steps} at level {options.level}, and {summary['refusals']:,} refused.")
    if saves_onnx and summary["nodes_saved"] != summary["after"].total():
        show(f"Spelt out in ONNX's own ops, that is {counted(summary['nodes_saved'], 'node')}.")
    show(_wrote(options.output) if options.output else "Nothing was saved: add -o FILE.")


def _check_opset(opset: int | None, saves_onnx: bool) -> None:
    if opset is None:
        return
    if not saves_onnx:
        raise Error("--opset applies only to an output that ends in .onnx")
    from graphviz_opt.formats.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET

    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise Error(f"The opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset}")


def _optimize_and_save(options: Namespace, rewrites: Rewrites) -> dict[str, Any]:
    """Returns only figures, so that the weights are freed before the files are read again."""
    result = rewrites.applied_to(open_model(options.model, options.outputs)[0])
    if options.output:
        workbench.save(result.graph, options.output, options.opset)
    return {
        "model": options.model,
        "output": options.output,
        "level": options.level,
        "steps": Counter(step.pass_name for step in result.steps),
        "refusals": len(result.refusals),
        "counted_in": "graph",
        "before": op_counts(result.original),
        "after": op_counts(result.graph),
    }


def _count_in_files(summary: dict[str, Any], options: Namespace) -> None:
    """From ONNX to ONNX, the user wants to know what the two files hold."""
    from graphviz_opt.formats.onnx.read.model import file_op_counts

    before, after = file_op_counts(options.model), file_op_counts(options.output)
    summary["nodes_saved"] = (after or Counter()).total()
    if before is not None and after is not None:
        summary.update(counted_in="files", before=before, after=after)


def run(options: Namespace) -> None:
    rewrites = Rewrites.of(options)
    _check_device(options.device, options.mode)
    _check_output(options, (".npz",), options.model)
    subject = Model.of(options.model, options).optimized(rewrites)
    # Beside the user's own arrays, a random one would be a silent mistake.
    generates = not options.inputs or subject.result.original.signature is not None
    feeds = subject.inputs() if generates else dict(subject.given)
    graph = subject.result.graph
    results = Program(graph, options.mode, options.device).run(feeds, options.outputs)
    results = {name: feeds[name] for name in _written_inputs(graph) if name in feeds} | results
    if options.output:
        write_arrays(options.output, results)
    for note in subject.notes if generates else ():
        say(note)
    show_glossary((name, _described(array)) for name, array in results.items())
    if options.output:
        show(_wrote(options.output))


def _written_inputs(graph: Graph) -> list[str]:
    if graph.signature is None:  # only a traced function writes to its arguments
        return []
    whole = Executable(graph, graph.outputs, graph.effects, "eager", "cpu")
    return [node.name for index in whole.written if (node := whole.sources[index]).op == "Input"]


def _described(array: Array) -> str:
    first = ", ".join(map(str, np.asarray(array).flat[:4]))
    return f"{Spec(array.shape, array.dtype)}  {first}{', ...' * (array.size > 4)}"


def check(options: Namespace) -> int:
    from graphviz_opt.measure.check import check

    rewrites = Rewrites.of(options)
    subject = Model.of(options.model, options, feeds_variables=True).optimized(rewrites)
    found = check(subject.result, subject.given, subject.sizes)
    _show_result(found, options)
    return 0 if found.ok else NOT_OK


def diff(options: Namespace) -> int:
    from graphviz_opt.measure.diff import diff

    _check_output(options, HTML, options.a, options.b)
    first = Model.of(options.a, options, feeds_variables=True)
    second, _ = open_model(options.b, options.outputs)
    found = diff(first.graph, second, first.given, first.sizes, timed=not options.no_timing)
    if options.output:
        from graphviz_opt.views.report import write_diff_report

        say("Laying out the pictures")
        write_diff_report(found, options.output)
        say(_wrote(options.output))
    _show_result(found, options)
    return NOT_OK if found.ok is False else 0


def bench(options: Namespace) -> int:
    from graphviz_opt.measure.benchmark import benchmark, wanted_parts

    rewrites = Rewrites.of(options)
    parts = wanted_parts(options.parts or "all")
    _check_device(options.device)
    suffix = _check_output(options, (".json", ".csv", ".txt"), options.model)
    subject = Model.of(options.model, options).optimized(rewrites)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Ctrl-C keeps the finished parts
    found = benchmark(subject, options.device, options.budget, _progress(), parts=parts)
    texts = {".json": f"{found.to_json()}\n", ".csv": found.to_csv(), ".txt": f"{found}\n"}
    if suffix:
        write_whole(options.output, texts[suffix])
        say(_wrote(options.output))
    table = ".csv" if options.csv else ".txt"
    show(texts[".json" if options.json else table].rstrip("\n"))
    return 128 + signal.SIGINT if found.interrupted else 0


def _progress() -> Callable[[float, str], None]:
    """Says each message once, and nothing until the model has shown that it runs."""
    said = {"Done"}

    def tell(fraction: float, message: str) -> None:
        if fraction > 0 and message not in said:
            said.add(message)
            say(f"[{fraction:.0%}] {message}")

    return tell


def examples(_: Namespace) -> None:
    show_glossary((name, example.summary) for name, example in EXAMPLES.items())


def passes(_: Namespace) -> None:
    show_glossary((name, PASSES[name].summary) for name in (*DEFAULT_PIPELINE, *PASSES))


def _show_result(found: Any, options: Namespace) -> None:
    if options.json:
        show_json(found.to_json())
    else:
        show(found)


def _check_output(options: Namespace, suffixes: Sequence[str], *models: str) -> str | None:
    """The suffix of the file that `-o` names, if it names one."""
    if options.output is None:
        return None
    return check_target(options.output, suffixes, (*models, *getattr(options, "inputs", ())))


def _check_device(device: str, mode: str = "fused") -> None:
    check_choice(mode, device)
    if device == "cuda":
        from graphviz_opt.backends import cuda

        cuda.require()


def _wrote(path: str) -> str:
    return f"Wrote {path} ({byte_size(Path(path).stat().st_size)})."


COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    command.__name__: command
    for command in (report, lab, optimize, run, check, diff, bench, examples, passes)
}
