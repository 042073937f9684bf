"""From ONNX: `model` reads a file, with a reader from `table` for each node."""

from . import (  # noqa: F401 (they fill the table)
    attention,
    control,
    defined,
    definitions,
    elementwise,
    layers,
    quantization,
    randomness,
    recurrent,
    shapes,
)
