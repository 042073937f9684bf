"""A button that uploads a file in pieces.

The stock FileUpload sends one message, and Jupyter's server drops the connection at 10 MB.
"""

from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import traitlets

from . import assets
from .model import Json


class Upload(anywidget.AnyWidget):
    """As in FileUpload, `value` holds a dict for the file, with its `name` and `content`."""

    _esm = assets.script("upload.js")
    description = traitlets.Unicode().tag(sync=True)
    accept = traitlets.Unicode().tag(sync=True)
    value: Any = traitlets.Tuple()

    def __init__(self, on_progress: Callable[[float, str], None], **traits: str) -> None:
        super().__init__(**traits)
        self._on_progress, self._content = on_progress, bytearray()
        self.on_msg(self._receive)

    def _receive(self, widget: object, piece: Json, buffers: Sequence[memoryview]) -> None:
        name, size = piece["name"], piece["size"]
        if piece["start"] == 0:
            self._content = bytearray()
        self._content += b"".join(buffers)
        if len(self._content) < size:
            self._on_progress(len(self._content) / size, f"Uploading {name}")
            self.send({"upload": piece["upload"], "start": len(self._content)})
            return
        content, self._content = self._content, bytearray()
        self.value = ()  # so that the same file counts as a change
        self.value = ({"name": name, "size": size, "content": memoryview(content)},)
