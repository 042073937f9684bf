"""From ONNX: `model` reads a file, with a reader from `table` for each node."""

from . import attention, control, elementwise, layers, quantization, shapes  # noqa: F401 (they fill the table)
