"""Model files: ONNX and TensorFlow."""
