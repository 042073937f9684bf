"""The stock widgets around the explorer, and the thread that keeps them responsive."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from html import escape

import ipywidgets as widgets

from graphviz_opt.passes import DEFAULT_PIPELINE, PASSES
from graphviz_opt.rewrite import LEVELS, PERMISSIONS, Result


def dropdown(label: str, options: Iterable[object], **settings: object) -> widgets.Dropdown:
    style, layout = {"description_width": "auto"}, {"width": "auto", "margin": "2px 10px 2px 2px"}
    return widgets.Dropdown(
        options=list(options), description=label, style=style, layout=layout, **settings
    )


def button(label: str, tooltip: str, action: Callable[[], object], **layout: str) -> widgets.Button:
    made = widgets.Button(description=label, tooltip=tooltip, layout={"width": "auto", **layout})
    made.on_click(lambda _: action())
    return made


def row(*children: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def set_visible(widget: widgets.Widget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


def _with_idle(ran: list[str]) -> list[str]:
    """The passes that ran, and each of the others where it would usually run."""
    usual = list(dict.fromkeys(DEFAULT_PIPELINE))
    after = usual.index("copy_elision") + 1  # force_identity must come before any fusion
    usual[after:after] = [name for name in PASSES if name not in usual]
    names, place = list(ran), 0
    for name in usual:
        if name not in names:
            names.insert(place, name)
        place = max(place, names.index(name) + 1)
    return names


class Options:
    """The level, the passes in their order, and the permissions beyond the level's."""

    def __init__(self, result: Result, on_change: Callable[[], None]) -> None:
        self._on_change, self._quiet = on_change, False
        self.level = dropdown("Level", LEVELS, value=result.level)
        self.level.observe(self._changed, "value")
        ran = [run.name for run in result.passes]
        every = (*PASSES.values(), *(run.definition for run in result.passes))
        tips = {item.name: item.summary for item in every}
        self.passes = [self._checkbox(name, name in ran, tips[name]) for name in _with_idle(ran)]
        extra = result.permissions - LEVELS[result.level]
        self.permissions = {
            name: self._checkbox(name, name in extra, meaning)
            for name, meaning in PERMISSIONS.items()
        }
        self._rows = {box: self._pass_row(box) for box in self.passes}
        grid = {
            "grid_auto_flow": "column",
            "grid_template_rows": f"repeat({math.ceil(len(self.passes) / 3)}, auto)",
            "grid_gap": "0 24px",
            "justify_content": "flex-start",
        }
        passes = widgets.GridBox(list(self._rows.values()), layout=grid)
        label = widgets.Label("Also allow", layout={"margin": "2px 12px 2px 2px"})
        allow = row(label, *self.permissions.values())
        self.drawer = widgets.VBox([passes, allow], layout={"display": "none"})
        self.drawer.add_class("gvo-drawer")
        self.toggle = widgets.ToggleButton(
            description="Passes…", tooltip="Switch and reorder the passes", layout={"width": "auto"}
        )
        self.toggle.observe(lambda change: set_visible(self.drawer, change["new"]), "value")

    @property
    def chosen(self) -> tuple[str, list[str], list[str]]:
        """The level, passes and permissions, as `Subject.reoptimized` takes them."""
        passes = [box.description for box in self.passes if box.value]
        allowed = [name for name, box in self.permissions.items() if box.value]
        return self.level.value, passes, allowed

    def allow(self, names: Iterable[str]) -> None:
        """Ticks these permissions without reporting a change."""
        self._quiet = True
        for name in names:
            self.permissions[name].value = True
        self._quiet = False

    def move(self, box: widgets.Checkbox, distance: int) -> None:
        old = self.passes.index(box)
        if 0 <= old + distance < len(self.passes):
            self.passes.insert(old + distance, self.passes.pop(old))
            for place, item in enumerate(self.passes):  # new children would lose the focus
                self._rows[item].layout.order = str(place)
            self._changed()

    def _changed(self, _: object = None) -> None:
        if not self._quiet:
            self._on_change()

    def _checkbox(self, name: str, value: bool, tooltip: str) -> widgets.Checkbox:
        layout = {"width": "auto", "margin": "2px 12px 2px 4px"}
        box = widgets.Checkbox(
            value, description=name, tooltip=tooltip, indent=False, layout=layout
        )
        box.observe(self._changed, "value")
        return box

    def _pass_row(self, box: widgets.Checkbox) -> widgets.HBox:
        def arrow(sign: str, when: str, distance: int) -> widgets.Button:
            move = partial(self.move, box, distance)
            return button(sign, f"Run {box.description} {when}", move, padding="0 7px")

        return widgets.HBox([arrow("↑", "earlier", -1), arrow("↓", "later", 1), box])


class Status:
    """A progress bar with a sentence and a stop button. It is out of sight while all is quiet."""

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self._bar = widgets.FloatProgress(max=1, layout={"width": "90px"})
        self._stop = button("Stop", "Stop measuring", on_stop)
        self.text = widgets.HTML()
        self.widget = row(self._bar, self._stop, self.text)
        self.clear()

    def progress(self, fraction: float, sentence: str, can_stop: bool = False) -> None:
        self._bar.value, self.text.value = fraction, f"{escape(sentence)}…"
        set_visible(self._bar, True)
        set_visible(self._stop, can_stop)

    def clear(self) -> None:
        self.text.value = ""
        set_visible(self._bar, False)
        set_visible(self._stop, False)

    def fail(self, error: Exception) -> None:
        self.clear()
        self.text.value = f'<b style="color:#d55e00">{escape(str(error) or repr(error))}</b>'


class Background:
    """Runs tasks one after the other, on a thread that lives only while there are some."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._tasks: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._tasks.append(task)
            if len(self._tasks) == 1:
                threading.Thread(target=self._work, daemon=True).start()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks)

    def _work(self) -> None:
        while True:
            try:
                self._tasks[0]()
            except Exception as error:  # a thread's traceback would land in some other cell
                self._on_failure(error)
            with self._changed:
                self._tasks.popleft()
                if not self._tasks:
                    return self._changed.notify_all()
