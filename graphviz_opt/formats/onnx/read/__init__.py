"""From ONNX: `model` reads a file, with a reader from `table` for each node."""
