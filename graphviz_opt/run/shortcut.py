"""The short way through a call whose arguments are typed like those of an earlier one.

Walking nested arguments and building a cache key takes longer than a small kernel. So a repeated
call gets a function of its own, which unpacks and checks its arguments in a straight line.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphviz_opt.ir.spec import Array, is_on_gpu, is_run_time_value
from graphviz_opt.targets import generator

from .executable import Runners

MISSED = object()


def no_shortcut(*args: Any) -> Any:
    return MISSED


@dataclass(frozen=True)
class Prepared:
    """A program for one signature of its flat inputs."""

    runners: Runners
    written: Sequence[int]
    finish: Callable[[Sequence[Array]], Any]
    write_back: Callable[..., Any] | None  # for a function that changes the caller's containers
    is_native: bool  # it runs on the CPU back end, so LLVM is loaded anyway

    def call(self, arrays: Sequence[Array], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The long way, for arguments that hold these arrays."""

        def run() -> Any:
            return self.finish(self.runners.checked(*arrays))

        return self.write_back(run, args, kwargs) if self.write_back else run()


def shortcut(args: Sequence[Any], prepared: Prepared) -> Any:
    """A function that gives the result for arguments like these, and MISSED for any others."""
    if prepared.write_back:
        return no_shortcut
    names: dict[str, Any] = {"MISSED": MISSED, "asarray": np.asarray, "finish": prepared.finish}
    lines: list[str] = []
    inputs: list[str] = []
    arrays: dict[str, Array] = {}

    def known(value: Any) -> str:
        names[name := f"known{len(names)}"] = value
        return name

    def unpack(source: str, items: Sequence[Any], stem: str) -> None:
        variables = [f"{stem}_{index}" for index in range(len(items))]
        lines.append(f"[{', '.join(variables)}] = {source}")
        for variable, item in zip(variables, items, strict=True):
            visit(variable, item)

    def visit(name: str, item: Any) -> None:
        tests = [f"type({name}) is {known(type(item))}"]
        if isinstance(item, dict):
            tests.append(f"[*{name}] == {known(list(item))}")
        elif isinstance(item, list | tuple):
            tests.append(f"len({name}) == {len(item)}")
        elif not is_run_time_value(item):
            tests.append(f"{name} == {known(item)}")
        elif isinstance(item, np.ndarray) or is_on_gpu(item):
            arrays[name] = item
        lines.append(f"if not ({' and '.join(tests)}): return MISSED")
        if isinstance(item, dict):
            unpack(f"{name}.values()", list(item.values()), name)
        elif isinstance(item, list | tuple):
            unpack(name, item, name)
        elif is_run_time_value(item):
            inputs.append(
                name if type(item) is np.ndarray or is_on_gpu(item) else f"asarray({name})"
            )

    lines.append(f"if len(args) != {len(args)}: return MISSED")
    unpack("args", args, "arg")
    lines += run_lines(inputs, arrays, prepared, known)
    lines.append("return finish(results)")
    exec(compile("\n    ".join(["def call(*args):", *lines]), "<shortcut>", "exec"), names)
    return names["call"]


def are_alike(arrays: Mapping[str, Array], known: Callable[[Any], str]) -> str:
    """A test that these variables hold arrays of the same types and strides."""
    return " and ".join(
        f"{name}.shape == {array.shape} and {name}.strides == {array.strides}"
        f" and {name}.dtype == {known(array.dtype)}"
        for name, array in arrays.items()
    )


def run_lines(
    inputs: Sequence[str],
    arrays: Mapping[str, Array],
    prepared: Prepared,
    known: Callable[[Any], str],
) -> list[str]:
    """Lines that set `results`, or return MISSED unless the variables `arrays` hold such arrays."""
    on_host = [name for name, array in arrays.items() if not is_on_gpu(array)]
    alike = are_alike(arrays, known)
    if arrays and prepared.is_native:
        guard = generator("cpu").guard_for(list(arrays.values()))
        alike = f"{known(guard)}({', '.join(arrays)}) or {alike}"
    lines = [f"if not ({alike or True}): return MISSED"]
    run, written = known(prepared.runners.checked), [inputs[index] for index in prepared.written]
    distinct = f"len({{{', '.join(f'id({name})' for name in arrays)}}}) == {len(arrays)}"
    if written and len(arrays) > 1:
        lines.append(f"if not {distinct}: return MISSED")
    if not written or not set(written) <= set(on_host):
        return [*lines, f"results = {run}({', '.join(inputs)})"]
    # Distinct arrays that own their memory cannot overlap.
    unchecked, separate = known(prepared.runners.unchecked), [f"{x}.base is None" for x in on_host]
    separate += [f"{name}.flags.writeable" for name in written]
    lines.append(f"run = {unchecked} if {' and '.join(separate)} else {run}")
    if prepared.is_native:
        positions = [list(arrays).index(name) for name in written]
        guard = known(generator("cpu").guard_for(list(arrays.values()), positions))
        quick = f"if {guard}({', '.join(arrays)}) and {distinct}: run = {unchecked}"
        lines = [quick, "else:", *(f"    {line}" for line in lines)]
    return [*lines, f"results = run({', '.join(inputs)})"]
