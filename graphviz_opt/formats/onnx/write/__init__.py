"""To ONNX: `translating` drafts the nodes, `assembling` names them, and `saving` writes them."""

from . import (  # noqa: F401 (they fill the table)
    attention,
    elementwise,
    layers,
    quantization,
    randomness,
    reductions,
)
