"""Prints a kernel in which a team of threads takes each row."""

import math

from graphviz_opt.kernel.lowering import identity

from .expressions import number, primitive, register_type
from .schedule import RowKernel, Schedule, index_type
from .stages import Body


def print_rows(kernel: RowKernel, name: str) -> str:
    form, schedule, threads = kernel.form, kernel.schedule, kernel.threads
    rows, launched = math.prod(form.outer), kernel.blocks * threads
    index = index_type(form, launched)
    body = Body(form, kernel.pointers, index)
    body.add(f"// {rows} x {form.elements // rows} elements. Threads to a row: {schedule.team}.")
    body.add(f"const {index} thread = ({index})blockIdx.x * {threads} + threadIdx.x;")
    row, member = _place(schedule)
    if launched > schedule.team or rows > 1:
        body.add(f"const {index} row = {row}, member = {member};")
    else:
        body.add(f"const {index} member = thread;")
    flat, may_store = "row", ""
    if launched > rows * schedule.team:
        if kernel.reduces and schedule.team > 1:
            body.add("// Spare threads repeat the last row: shuffles and barriers wait for them.")
            body.add(f"const {index} read_row = row < {rows} ? row : {rows - 1};")
            flat, may_store = "read_row", f"row < {rows}"
        else:
            body.add(f"if (row >= {rows}) return;")
    body.split_index(flat, form.outer, body.strides)
    _define_joiners(body)
    first = "member" + f" * {schedule.width}" * (schedule.width > 1)
    for stage in form.stages:
        body.add("")
        for reduction in stage.reductions:
            _, dtype, _, payload = form.instructions[reduction]
            start = number(identity(payload.combiner, dtype).literal, dtype)
            body.fixed[reduction] = body.fresh(f"v{reduction}")
            body.add(f"{register_type(dtype)} {body.fixed[reduction]} = {start};")
        body.stage(stage, schedule, first, may_store)
        for reduction in stage.reductions if schedule.team > 1 else ():
            total, team = body.fixed[reduction], f"{schedule.team}, {schedule.spacing}, {threads}"
            body.add(f"{total} = join_team<{team}>({total}, {body.joiner(reduction)});")
    return body.definition(name, threads)


def _place(schedule: Schedule) -> tuple[str, str]:
    """A thread's row, and its place in that row's team."""
    team, spacing, lanes = schedule.team, schedule.spacing, schedule.lanes
    if spacing == 1:
        return f"thread / {team}", f"thread % {team}"
    rows_before = f"thread / {team * spacing} * {spacing}"
    if lanes == 1:
        return f"{rows_before} + thread % {spacing}", f"thread / {spacing} % {team}"
    members_before = f"thread / {lanes * spacing} % {team // lanes} * {lanes}"
    return f"{rows_before} + thread / {lanes} % {spacing}", f"{members_before} + thread % {lanes}"


def _define_joiners(body: Body) -> None:
    items = enumerate(body.form.instructions)
    joiners = {body.joiner(index): item for index, item in items if item.op == "Reduce"}
    for name, (_, dtype, _, payload) in joiners.items():
        kind, joined = register_type(dtype), primitive(payload.combiner, dtype, "ab")
        body.add(f"const auto {name} = []({kind} a, {kind} b) -> {kind} {{ return {joined}; }};")
