"""ONNX in and out. `readers/` and `writers/` map its ops onto ours, a file for each family."""
