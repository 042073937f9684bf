"""ONNX in and out: `read/`, `write/`, and what both need to know about the format."""
