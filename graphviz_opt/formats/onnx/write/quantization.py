"""Quantization and integer products."""
