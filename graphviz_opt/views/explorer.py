"""The explorer as a notebook widget: a canvas that the browser draws, and the controls above it."""

from __future__ import annotations

import json
import re
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from html import escape
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets
from IPython.display import display

from graphviz_opt.ir.errors import unknown_name
from graphviz_opt.measure.diff import diff
from graphviz_opt.measure.inputs import Subject
from graphviz_opt.rewrite import LEVELS, Refusal, Result

from . import assets
from .controls import Background, Options, Status, button, dropdown, row
from .display import Bundle, picture_bundle
from .labels import Json
from .model import ViewModel
from .panels import DIFF_PANELS, NUMERICS, OVERHEAD, PANELS, Findings, Panel
from .report import report_html

_STEPS_SENT_AT_ONCE = 24
_DEVICES = (("every device", "auto"), ("CPU", "cpu"), ("GPU", "cuda"))
_TIME_LIMIT = 120  # seconds: more than a script gets, since there is a Stop button


class Canvas(anywidget.AnyWidget):
    _esm = assets.script("widget.js")
    _css = assets.styles("widget.css")
    content = traitlets.Unicode().tag(sync=True)  # JSON: traitlets would walk a large dict slowly
    findings: Any = traitlets.Dict().tag(sync=True)
    still = traitlets.Unicode().tag(sync=True)  # the class of the picture that it replaces

    def __init__(
        self, on_request: Callable[[Json], None], on_failure: Callable[[Exception], None]
    ) -> None:
        super().__init__(still=f"gvo-still-{secrets.token_hex(4)}")
        self._on_request = on_request
        self._layout_work, self._slow_work = Background(on_failure), Background(on_failure)
        self._edition = 0  # so that a late answer about an earlier view is ignored
        self.on_msg(self._receive)

    def show(
        self, view: ViewModel, panels: Sequence[Panel], findings: Json, route: str = ""
    ) -> None:
        """A small graph's scenes go along, so stepping works even while the kernel is busy."""
        keys = [view.opening]
        if view.scenes.is_small:
            keys += [f"block/0/{run.start}/{run.stop}" for run in view.result.passes]
            keys += [f"step/{n + 1}" for n in range(min(view.timeline.end, _STEPS_SENT_AT_ONCE))]
        model = view.model | {"panels": [asdict(panel) for panel in panels]}
        content = {"model": model, "scenes": view.resources(keys), "route": route}
        self.shown, self._edition = view, self._edition + 1
        with self.hold_sync():
            self.content = json.dumps({"edition": self._edition, **content}, separators=(",", ":"))
            self.findings = findings

    def offer_file(self, name: str, data: bytes) -> None:
        self.send({"file": name}, [data])

    def _receive(self, widget: object, message: Json, buffers: object) -> None:
        if message["edition"] != self._edition:
            return
        if message["action"] != "fetch":
            return self._on_request(message)
        view, keys = self.shown, message["keys"]

        def answer() -> None:
            try:
                resources = view.resources(keys)
            except Exception as error:  # the browser would wait for ever
                resources = {key: {"error": f"{type(error).__name__}: {error}"} for key in keys}
            self.send({"edition": message["edition"], "resources": json.dumps(resources)})

        is_slow = keys[0].startswith(("code/", "figures"))  # pictures must not queue behind these
        (self._slow_work if is_slow else self._layout_work).submit(answer)


class Explorer(widgets.VBox):  # type: ignore[misc]
    """Shows an optimization, reruns it under other options, and measures it.

    `overhead` measures the eager executor's fast paths. Given one, the explorer has a tab for it.
    """

    def __init__(self, subject: Subject, overhead: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.add_class("gvo-widget")
        self._stop, self._has_still = threading.Event(), False
        self.status = Status(lambda: self._stop.set())
        self._work = Background(self.status.fail)
        self.canvas = Canvas(self._on_request, self.status.fail)
        self.export_button = button("Export", "Download this as one HTML file", self.export)
        self._subject, self._overhead = subject, overhead
        self._own_panels = (*PANELS, OVERHEAD) if overhead else PANELS
        self._pending: list[str] = []
        self._optimizing, self._request = Background(self.status.fail), 0
        self._show(ViewModel(subject), Findings(), self._own_panels)
        self.options = Options(subject.result, self._rerun)
        self.against = dropdown(
            "Compare with", [("the original", ""), *((f"level {n}", n) for n in LEVELS)]
        )
        self.against.observe(lambda _: self._rerun(), "value")
        self.device = dropdown("Time on", _DEVICES)
        self.device.observe(lambda _: self.measure("timing"), "value")
        menus = self.options.level, self.against, self.device, self.options.toggle
        bar = row(*menus, self.export_button, self.status.widget)
        self.children = [bar, self.options.drawer, self.canvas]

    @property
    def result(self) -> Result:
        """The optimization under the options now chosen."""
        self._optimizing.wait()
        return self._subject.result

    def wait(self) -> None:
        """Returns when all that was started in the background has ended."""
        self._optimizing.wait()
        self._work.wait()

    def measure(self, panel: str = "timing") -> None:
        """Starts to fill a panel, and returns at once."""
        panels = {item.id: item for item in self._own_panels}
        if panel not in panels:
            raise unknown_name("panel", panel, panels)
        if panel not in self._pending:
            self._pending.append(panel)
            self._send_findings()
            self._work.submit(partial(self._measure, panels[panel]))

    def _measure(self, panel: Panel) -> None:
        self._optimizing.wait()
        subject, findings, stop = self._subject, self._findings, threading.Event()
        self._stop, progress = stop, partial(self.status.progress, can_stop=True)
        try:
            if self._panels is DIFF_PANELS:
                return  # a comparison comes with its own measurements
            if panel is NUMERICS:
                self.status.progress(0.5, "Checking the results after each pass")
                findings.check(subject)
            elif panel is OVERHEAD and self._overhead:
                findings.add_overhead(self._overhead, progress=progress, stop=stop)
            else:
                findings.time(subject, [panel], self.device.value, progress, stop, _TIME_LIMIT)
            self.status.clear()
        finally:
            self._pending.remove(panel.id)
            self._send_findings()

    def _send_findings(self) -> None:
        self.canvas.findings = self._findings.as_json() | {"pending": list(self._pending)}

    def _on_request(self, message: Json) -> None:
        if message["action"] == "measure":
            self.measure(message["panel"])
        elif message["action"] == "allow":
            refusals = [item for run in self._view.result.passes for item in run.refusals]
            refusal = refusals[message["refusal"] - 1]
            self.options.allow(refusal.missing)
            self._rerun(lifted=refusal)
            self.measure(NUMERICS.id)

    def _rerun(self, lifted: Refusal | None = None) -> None:
        self._stop.set()  # what is being timed is out of date
        self._request += 1
        request, chosen, against = self._request, self.options.chosen, self.against.value

        def rerun() -> None:
            if request != self._request:
                return
            self.status.progress(0.5, "Optimizing")
            subject = self._subject = self._subject.reoptimized(*chosen)
            if not against:
                route = _route_to(lifted, subject.result) if lifted else ""
                self._show(ViewModel(subject), Findings(), self._own_panels, route)
            else:
                self._compare(subject.reoptimized(against, allow=()), subject)
            self.status.clear()

        self._optimizing.submit(rerun)

    def _compare(self, first: Subject, second: Subject) -> None:
        self.status.progress(0.7, "Comparing")
        found = diff(first.result.graph, second.result.graph, first.given, first.sizes)
        sides = f"level {first.result.level}", f"level {second.result.level}"
        self._show(ViewModel.of_diff(found, sides), Findings.of_diff(found, sides), DIFF_PANELS)

    def export(self) -> None:
        """Has the browser download a report, with whatever has been measured so far."""

        def write() -> None:
            say = partial(self.status.progress, 0.5)
            page = report_html(self._view, self._findings, self._panels, say)
            name = re.sub(r"[^\w.]+", "-", self._view.model["title"])
            self.canvas.offer_file(f"{name}.html", page.encode())
            self.status.clear()

        self._work.submit(write)

    def _show(
        self, view: ViewModel, findings: Findings, panels: Sequence[Panel], route: str = ""
    ) -> None:
        self.canvas.show(view, panels, findings.as_json(), route)
        self._view, self._findings, self._panels = view, findings, panels
        self._renew_still()

    def _still(self) -> Bundle:
        model = self._view.model
        figures = (
            f"{item['label']} {item['before']} → {item['after']}" for item in model["figures"]
        )
        heading = f"<p><b>{escape(model['title'])}</b>: {escape(', '.join(figures))}</p>"
        return picture_bundle(self._view.scenes, repr(self), heading)

    def _repr_mimebundle_(self, **options: Any) -> Bundle:
        return {**super()._repr_mimebundle_(**options), **self._still()}

    def _ipython_display_(self) -> None:
        self.display_within(self)

    def display_within(self, outer: widgets.Widget) -> None:
        """Displays a widget that holds this one, and then a picture, which the live one hides.

        Without its kernel a widget is a blank, and JupyterLab does not fall back on the other types
        in the same output. So the picture is an output of its own.
        """
        still = self._hidden_still()
        summary = {"text/plain": repr(outer).partition("\n")[0]}
        _publish(widgets.Widget._repr_mimebundle_(outer) | summary)
        if still:
            _publish(still, display_id=self.canvas.still)
            self._has_still = True

    def take_place_of(self, other: Explorer) -> None:
        """The still picture that was shown for the other is now this one's."""
        self.canvas.still = other.canvas.still
        self._has_still, other._has_still = other._has_still, False
        self._renew_still()

    def _hidden_still(self) -> Bundle:
        still = self._still()
        if "text/html" not in still:
            return {}
        return still | {"text/html": f'<div class="{self.canvas.still}">{still["text/html"]}</div>'}

    def _renew_still(self) -> None:
        """A saved notebook should hold a picture of what was last on show."""

        def renew() -> None:
            if (still := self._hidden_still()) and self._has_still:
                _publish(still, display_id=self.canvas.still, update=True)

        if self._has_still:
            self._work.submit(renew)

    def __repr__(self) -> str:
        return repr(self._view.result) if hasattr(self, "_view") else type(self).__name__


def _publish(bundle: Bundle, **options: Any) -> None:
    display(bundle, raw=True, **options)  # type: ignore[no-untyped-call]


def _route_to(lifted: Refusal, result: Result) -> str:
    """The step that a permission made possible."""
    steps = (step for step in result.steps if (step.rule, step.node) == (lifted.rule, lifted.node))
    return next((f"step={step.index + 1}" for step in steps), "")
