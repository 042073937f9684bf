"""To ONNX: `translating` drafts the nodes, `assembling` names them, and `saving` writes them."""

from . import attention, elementwise, layers, quantization, reductions  # noqa: F401 (they fill the table)
