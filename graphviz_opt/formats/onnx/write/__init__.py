"""To ONNX: `translating` drafts the nodes, `assembling` names them, and `saving` writes them."""
