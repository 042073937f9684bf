"""PyTorch's modules and exported programs. PyTorch is loaded only by whoever has made one."""

import sys


def is_a(item: object, home: str, name: str) -> bool:
    """`isinstance` without an import: a class that was never loaded has no instances."""
    return isinstance(item, getattr(sys.modules.get(home), name, ()))


def is_tensor(item: object) -> bool:
    return is_a(item, "torch", "Tensor")


def is_module(item: object) -> bool:
    return is_a(item, "torch.nn", "Module")


def is_program(item: object) -> bool:
    return is_a(item, "torch.export", "ExportedProgram") or is_a(item, "torch.onnx", "ONNXProgram")
