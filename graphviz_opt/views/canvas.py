"""The part of the explorer that the browser draws, and its messages to and from Python."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import anywidget
import traitlets

from . import assets
from .background import Background
from .exhibit import Exhibit
from .model import Json
from .panels import Panel

_STEPS_SENT_AT_ONCE = 24


class Canvas(anywidget.AnyWidget):
    _esm = assets.script("widget.js")
    _css = assets.styles("widget.css")
    exhibit = traitlets.Unicode().tag(sync=True)  # JSON: traitlets would walk a large dict slowly
    findings: Any = traitlets.Dict().tag(sync=True)
    still = traitlets.Unicode().tag(sync=True)  # the class of the picture that it replaces

    def __init__(
        self, on_request: Callable[[Json], None], on_failure: Callable[[Exception], None]
    ) -> None:
        super().__init__(still=f"gvo-still-{secrets.token_hex(4)}")
        self._on_request = on_request
        self._layout_work, self._slow_work = Background(on_failure), Background(on_failure)
        self._edition = 0  # so that a late answer about an earlier exhibit is ignored
        self.on_msg(self._receive)

    def show(
        self, exhibit: Exhibit, panels: Sequence[Panel], findings: Json, route: str = ""
    ) -> None:
        """A small graph's scenes go along, so stepping works even while the kernel is busy."""
        keys = [exhibit.opening]
        if exhibit.scenes.is_small:
            keys += [f"block/0/{run.start}/{run.stop}" for run in exhibit.result.passes]
            keys += [f"step/{n + 1}" for n in range(min(exhibit.timeline.end, _STEPS_SENT_AT_ONCE))]
        model = exhibit.model | {"panels": [asdict(panel) for panel in panels]}
        content = {"model": model, "scenes": exhibit.resources(keys), "route": route}
        self.shown, self._edition = exhibit, self._edition + 1
        with self.hold_sync():
            self.exhibit = json.dumps({"edition": self._edition, **content}, separators=(",", ":"))
            self.findings = findings

    def offer_file(self, name: str, data: bytes) -> None:
        self.send({"file": name}, [data])

    def _receive(self, widget: object, message: Json, buffers: object) -> None:
        if message["edition"] != self._edition:
            return
        if message["action"] != "fetch":
            return self._on_request(message)
        exhibit, keys = self.shown, message["keys"]

        def answer() -> None:
            try:
                resources = exhibit.resources(keys)
            except Exception as error:  # the browser would wait for ever
                resources = {key: {"error": f"{type(error).__name__}: {error}"} for key in keys}
            self.send({"edition": message["edition"], "resources": json.dumps(resources)})

        is_slow = keys[0].startswith(("code/", "figures"))  # pictures must not queue behind these
        (self._slow_work if is_slow else self._layout_work).submit(answer)
