"""Our ops in terms of ONNX's."""

from . import arithmetic, functions, indexing, layers, reductions, shapes, windows  # noqa: F401 (they fill the table)
